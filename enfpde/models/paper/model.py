"""MetaEncoder, dynamics and decoder, put together."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree
from pydantic import Field, model_serializer

from enfpde.configuration.settings import Settings, Tree
from enfpde.geometry.base import AbstractGeometry, Constellation, Motion, Profile, all_pairs
from enfpde.geometry.grid import Coordinates
from enfpde.inference.forecast import Forecast
from enfpde.inference.forecaster import AbstractPointModel
from enfpde.inference.model import Drivers, Sample, Sizes, TimedSample, frames_spanned
from enfpde.inference.study_area import StudyArea
from enfpde.models.paper.autodecoder import Autodecoder, AutodecoderSettings
from enfpde.models.paper.decoder import DecoderSettings, EquivariantField
from enfpde.models.paper.dynamics import LatentOde, OdeSettings
from enfpde.models.paper.encoder import EncoderSettings, MetaEncoder
from enfpde.models.paper.latents import Latents
from enfpde.models.paper.prior import LatentPrior
from enfpde.models.paper.quadrature import shares_of_domain
from enfpde.models.paper.refinement import refine

DECODED_AT_ONCE = 512  # points, whose features then stay in the processor's cache
LARGEST_SHARE = 2  # of the domain that a reading stands for, against that of one value of the contexts


class PaperArchitecture(Settings):
    latents: int = Field(4, ge=1, le=1024)
    context: int = Field(16, ge=2, le=1024)
    decoder: DecoderSettings = DecoderSettings()
    encoder: EncoderSettings = EncoderSettings()
    autodecoding: AutodecoderSettings = AutodecoderSettings()
    ode: OdeSettings = OdeSettings()

    @model_serializer(mode="wrap")
    def _as_read(self, dump: Callable[[Self], Tree]) -> Tree:
        """Leave out the settings that a run does not read, so that it does not record them."""
        return {key: value for key, value in dump(self).items() if key != "autodecoding" or key == self.encoder.kind}


class PaperModel(AbstractPointModel):
    quadrature: bool = eqx.field(static=True)
    context: int = eqx.field(static=True)
    constellation: Constellation
    decoder: EquivariantField
    encoder: MetaEncoder | Autodecoder
    dynamics: LatentOde
    prior: LatentPrior | None  # which is measured once the encoder has learned

    def __init__(
        self,
        geometry: AbstractGeometry,
        settings: PaperArchitecture,
        sizes: Sizes,
        variance: Profile | None = None,
        *,
        key: PRNGKeyArray,
    ) -> None:
        decoder_key, dynamics_key = jax.random.split(key)
        self.quadrature = settings.encoder.quadrature
        self.context = settings.context
        self.prior = None
        self.constellation = geometry.constellation(settings.latents, variance)
        context = settings.context
        spacing = self.constellation.spacing
        drivers = sizes.scalars + sizes.static
        self.decoder = EquivariantField(
            geometry,
            context,
            sizes.channels,
            float(spacing.mean()),
            key=decoder_key,
            vectors=sizes.vectors,
            **dict(settings.decoder),
        )
        if settings.encoder.kind == "autodecoding":
            self.encoder = Autodecoder(settings.autodecoding, context)
        else:
            self.encoder = MetaEncoder(geometry, len(spacing), context, **dict(settings.encoder))
        self.dynamics = LatentOde(geometry, context, drivers, key=dynamics_key, **dict(settings.ode))

    @property
    def geometry(self) -> AbstractGeometry:
        return self.decoder.geometry

    @property
    def motions(self) -> Motion:
        return self.constellation.motions

    @property
    def learned(self) -> PyTree:
        return self.decoder.network, self.encoder, self.dynamics.network

    def facing(self, motion: Motion) -> "PaperModel":
        """Return a model that sees static fields as this one would after the motion had moved them."""
        poses = jax.vmap(motion.inverse().move_pose)(self.constellation.poses)
        return eqx.tree_at(lambda model: model.constellation.poses, self, poses)

    def weighted(self, observed: Sample, coordinates: Coordinates, study_area: StudyArea) -> Sample:
        if not self.quadrature or isinstance(self.encoder, Autodecoder):
            return observed
        known = np.asarray(observed.weights) > 0
        most = LARGEST_SHARE * known.shape[1] / (len(self.constellation.spacing) * self.context)
        return observed._replace(weights=shares_of_domain(study_area, coordinates, known, most).astype(np.float32))

    @eqx.filter_jit
    def summarise(self, static: Sample) -> Float[Array, "latents static"]:
        """Means about the initial poses."""
        poses, spacing, _ = self.constellation
        distances = all_pairs(self.geometry.domain.squared_distance, poses.position, jnp.asarray(static.points))
        windows = jnp.exp(-4 * distances / spacing[:, None] ** 2)
        return windows @ (static.weights * static.values) / (windows @ static.weights + 1e-12)

    @eqx.filter_jit
    def encode(self, observed: Sample) -> Latents:
        poses = self.constellation.poses
        if self.prior is None or jnp.shape(observed.points)[0] >= self.prior.fewer_than:
            return self.encoder(self.decoder, poses, observed)
        assert isinstance(self.encoder, MetaEncoder)
        return self.prior.most_likely(self.decoder, self.encoder.start(poses), observed)

    def with_prior(self, prior: LatentPrior | None) -> "PaperModel":
        return eqx.tree_at(lambda model: model.prior, self, prior, is_leaf=lambda part: part is None)

    @eqx.filter_jit
    def code_of(self, observed: Sample) -> Float[Array, "latents code"]:
        assert isinstance(self.encoder, Autodecoder)
        return self.encoder.code_of(self.decoder, self.constellation.poses, observed)

    @eqx.filter_jit
    def latents_of(self, codes: Float[Array, "codes latents code"]) -> Latents:
        assert isinstance(self.encoder, Autodecoder)
        return jax.vmap(partial(self.encoder.latents, self.decoder, self.constellation.poses))(codes)

    @eqx.filter_jit
    def decode_codes(
        self, codes: Float[Array, "codes latents code"], points: Float[ArrayLike, "points dim"]
    ) -> Float[Array, "codes points channels"]:
        return jax.vmap(self.decoder, (0, None))(self.latents_of(codes), jnp.asarray(points))

    @eqx.filter_jit
    def evolve(self, start: Latents, drivers: Drivers, times: Float[Array, " times"], frames: int) -> Latents:
        return self.dynamics.solve(start, times, frames, drivers)

    @eqx.filter_jit
    def decode(self, states: Latents, points: Float[Array, "points dim"]) -> Float[Array, "times points channels"]:
        return jax.lax.map(lambda latents: self.decoder(latents, points), states)

    def assimilate(self, snapshots: Sequence[TimedSample], drivers: Drivers) -> list[Latents]:
        start = self.encode(snapshots[0].observed)
        if len(snapshots) == 1:
            return [start]
        times = np.array([snapshot.time for snapshot in snapshots], np.float32)
        onward = partial(self.evolve, drivers=drivers, times=jnp.asarray(times), frames=frames_spanned(times))
        states = onward(refine(self.decoder, onward, start, [snapshot.observed for snapshot in snapshots]))
        return [jax.tree.map(itemgetter(index), states) for index in range(len(snapshots))]

    def predict(
        self,
        state: Latents,
        drivers: Drivers,
        times: Float[np.ndarray, " times"],
        points: Float[np.ndarray, "points dim"],
    ) -> Forecast:
        states = self.evolve(state, drivers, jnp.asarray(times, jnp.float32), frames_spanned(times))
        chunks = np.array_split(points, -(-len(points) // DECODED_AT_ONCE))
        return Forecast(np.concatenate([self.decode(states, jnp.asarray(chunk)) for chunk in chunks], axis=1))
