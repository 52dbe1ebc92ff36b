"""Learning the ODE with no decoding: it follows the encoded frames, and errors count as the decoder would see them."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from enfpde.models.midpoint import midpoint_step
from enfpde.models.paper.latents import LatentChange, Latents, advance, flatten_latents
from enfpde.models.paper.model import PaperModel
from enfpde.models.paper.training.encoded import EncodedData, Paths
from enfpde.models.paper.training.metric import Metric
from enfpde.models.paper.training.settings import PathSettings
from enfpde.training.feed import gather_rows, load
from enfpde.training.phase import AbstractPhase, Loss, PhaseData

Batch = tuple[Paths, Float[Array, "batch latents context"], Metric]  # with noise for the starts


@dataclass
class LatentPaths(AbstractPhase[PaperModel]):
    name: str
    settings: PathSettings
    encoded: EncodedData

    batch_axes = (0, 0, None)

    def __post_init__(self) -> None:
        self.settings = self.settings.capped(len(self.encoded.data.windows("train", self.settings.frames + 1)))

    def trainable(self, model: PaperModel) -> PyTree:
        return model.dynamics.network

    def prepare(self) -> PhaseData:
        encoded = self.encoded
        train = encoded.paths("train", encoded.settings.placements)
        val = load(encoded.paths("val"))
        return PhaseData(train, encoded.metric, (val, encoded.metric))

    def batch(self, windows: Paths, metric: Metric, key: PRNGKeyArray) -> Batch:
        """Return a random stretch of each window."""
        count, length = jnp.shape(windows.times)
        first_key, noise_key = jax.random.split(key)
        frames = min(self.settings.frames + 1, length)
        chosen = jax.random.randint(first_key, (count, 1), 0, length - frames + 1) + jnp.arange(frames)
        numbers, times = (jnp.take_along_axis(part, chosen, 1) for part in (windows.states.numbers, windows.times))
        shape = count, len(self.encoded.model.constellation.spacing), self.encoded.settings.context
        noise = self.settings.noise * jax.random.normal(noise_key, shape)
        return Paths(windows.states.rows[numbers], times, windows.drivers), noise, metric

    def loss(self, model: PaperModel, batch: Batch) -> Loss:
        paths, noise, metric = batch
        errors = metric(jax.vmap(partial(self._misses, model))(paths, noise))
        # The root lets calm stretches, whose errors are small, still teach.
        return jnp.mean(jnp.sqrt(errors + 1e-14)), jnp.mean(errors)

    def validate(self, model: PaperModel, val: tuple[Paths, Metric]) -> Float[Array, ""]:
        return jnp.mean(val[1](jax.vmap(partial(self._misses, model, noise=0.0))(gather_rows(val[0]))))

    def _misses(self, model: PaperModel, path: Paths, noise: Array | float) -> Float[Array, "leads size"]:
        """Zero where a frame is missing."""
        states = jnp.nan_to_num(path.states)
        times = jnp.asarray(path.times)
        move = partial(advance, model.geometry)
        steps = model.dynamics.settings.steps_per_frame

        def velocity(time: Array, latents: Latents) -> LatentChange:
            return model.dynamics(latents, path.drivers.at(time))

        def step(latents: Latents, span: tuple[Array, Array]) -> tuple[Latents, Float[Array, " size"]]:
            latents = midpoint_step(velocity, move, span[0], latents, span[1])[0]
            return latents, flatten_latents(latents)

        known = jnp.isfinite(path.states[:, :1])
        start = self.encoded.latents(jnp.where(known[0], states[0], flatten_latents(self.encoded.blank)))
        start = start._replace(contexts=start.contexts + noise * model.dynamics.scales.spread)
        sizes = jnp.repeat(jnp.diff(times) / steps, steps)
        forecast = jax.lax.scan(step, start, (times[0] + jnp.cumsum(sizes) - sizes, sizes))[1]
        return known[0] * known[1:] * (forecast[steps - 1 :: steps] - states[1:])
