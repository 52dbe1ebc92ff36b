"""The data as latents. A frame is encoded once, when it is first needed, and anew for each placement of the data."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Float, Int

from enfpde.data.windows import MISSING
from enfpde.geometry.base import Motion
from enfpde.inference.model import Drivers
from enfpde.models.data import TrainingData, TrainingPoints, WindowTable
from enfpde.models.paper.latents import Latents, flatten_latents
from enfpde.models.paper.model import PaperModel
from enfpde.models.paper.training.metric import Metric
from enfpde.models.paper.training.settings import PaperSettings
from enfpde.training.feed import SharedRows, gather_rows, load

VAL_WINDOWS = 32  # few, so that scoring on val stays cheap
MEASURED_WINDOWS = 16  # from which the scales of the latents are taken
FRAMES_AT_ONCE = 64  # which bounds the memory


class Paths(NamedTuple):
    """Windows, one in each row."""

    states: Any  # `SharedRows` of flat latents, which are NaN for a frame with no values
    times: Float[ArrayLike, "windows frames"]
    drivers: Drivers


@dataclass
class EncodedData:
    model: PaperModel  # whose decoder and encoder have learned
    settings: PaperSettings
    data: TrainingData
    seed: int
    _known: dict[tuple[str, int, int], np.ndarray] = field(default_factory=dict)  # by split, placement and frame

    def table(self, split: str) -> WindowTable:
        return self.data.table(split, self.data.horizon, VAL_WINDOWS if split == "val" else self.settings.windows)

    def paths(self, split: str, placements: int = 1) -> Paths:
        """Return the windows of `table`, placement after placement."""
        table = self.table(split)
        motions = self._motions[:placements]
        frames = np.concatenate([index * self._stride(split) + table.frames - MISSING for index in range(len(motions))])
        parts = [self.data.drivers(self.model.facing(motion), table) for motion in motions]
        drivers = jax.tree.map(lambda *columns: np.concatenate(columns), *map(gather_rows, map(load, parts)))
        return Paths(SharedRows(partial(self._read, split), frames), np.tile(table.times, (len(motions), 1)), drivers)

    def pairs(self) -> tuple[Latents, Latents]:
        """Return the latents of some successive training frames."""
        before = self._measured[:, :-1]
        after = self._measured[:, 1:]
        both = np.isfinite(before + after).all(axis=-1)
        return jax.vmap(self.latents)(before[both]), jax.vmap(self.latents)(after[both])

    @cached_property
    def metric(self) -> Metric:
        known = self._measured[np.isfinite(self._measured).all(axis=-1)]
        return Metric.of(self.model.decoder, jax.vmap(self.latents)(known), self.data.weighted_points)

    def keep(self, frames: Int[np.ndarray, " frames"], states: Latents) -> None:
        """Use these latents for training frames."""
        flat = np.asarray(jax.vmap(flatten_latents)(states))
        filled = np.concatenate([np.isfinite(block).any(axis=(1, 2)) for block in self.data.stream("train")])
        kept = (frames != MISSING) & filled[frames]
        for frame, state in zip(frames[kept].tolist(), flat[kept], strict=True):
            self._known["train", 0, frame] = state

    def latents(self, flat: Float[Array, " size"]) -> Latents:
        return ravel_pytree(self.blank)[1](flat)

    @cached_property
    def blank(self) -> Latents:
        """Latents that stand in for those of a missing frame."""
        poses = self.model.constellation.poses
        return Latents(poses, jax.device_put(np.ones((len(poses.position), self.settings.context), np.float32)))

    @cached_property
    def _measured(self) -> Float[np.ndarray, "windows frames size"]:
        states = self.paths("train").states
        return load(states, slice(None, None, max(len(states.numbers) // MEASURED_WINDOWS, 1))).whole()

    @cached_property
    def _motions(self) -> list[Motion]:
        """The first leaves the data where it is."""
        geometry = self.data.geometry
        spacing = float(self.model.constellation.spacing.min())
        keys = jax.random.split(jax.random.key(self.seed), self.settings.placements - 1 if geometry.equivariant else 0)
        at_home = jax.tree.map(lambda part: part[0], self.model.motions)
        return [at_home, *(geometry.random_placement(key, spacing) for key in keys)]

    def _stride(self, split: str) -> int:
        return self.data.frame_count(split) - MISSING

    def _read(self, split: str, numbers: Int[np.ndarray, " rows"]) -> Float[np.ndarray, "rows size"]:
        placements, frames = np.divmod(numbers, self._stride(split))
        wanted = [(split, *pair) for pair in zip(placements.tolist(), (frames + MISSING).tolist(), strict=True)]
        new = sorted(set(wanted) - self._known.keys(), key=lambda key: key[::-1])
        points = self.data.weighted_points
        for start in range(0, len(new), FRAMES_AT_ONCE):
            distinct, order = np.unique([key[2] for key in new[start : start + FRAMES_AT_ONCE]], return_inverse=True)
            for key, frame in zip(new[start:], self.data.read(split, distinct)[order], strict=False):
                motion = self._motions[key[1]]
                self._known[key] = np.asarray(_encode(self.model, points, frame, motion, self.settings.encoded_points))
        return np.stack([self._known[key] for key in wanted])


@eqx.filter_jit
def _encode(
    model: PaperModel, points: TrainingPoints, frame: Array, motion: Motion, count: int
) -> Float[Array, " size"]:
    """Encode a moved frame.

    All frames are read at the same points, or the luck of the draw would look like dynamics.
    """
    observed = points.sample(frame, count, jax.random.key(0))
    latents = model.encode(observed._replace(points=jax.vmap(motion.move_point)(jnp.asarray(observed.points))))
    return jnp.where(jnp.isfinite(frame).any(), flatten_latents(latents), np.nan)
