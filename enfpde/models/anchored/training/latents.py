"""The data as states. Each placement of the anchors sees it anew, which multiplies it.

States live in files among the checkpoints, so memory does not grow with the dataset and a resumed fit finds them.
"""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float

from enfpde.data.observations import Frames
from enfpde.inference.ensemble.assimilation import Assimilator
from enfpde.inference.ensemble.constraints import Constraints
from enfpde.inference.model import Sample
from enfpde.messages.console import progress
from enfpde.models.anchored.anchors.algebra import States
from enfpde.models.anchored.anchors.basis import Basis
from enfpde.models.anchored.anchors.design import DesignMatrix
from enfpde.models.anchored.anchors.model import AnchoredModel, blank_model
from enfpde.models.anchored.anchors.space import Encoder
from enfpde.models.anchored.training.priors import PriorFit
from enfpde.models.anchored.training.survey import TrainingSummary
from enfpde.models.data import TrainingData
from enfpde.training.loop import Trainer
from enfpde.workspace.staging import staged

STATES_AT_ONCE = 256  # which bounds the memory
EXAMPLES = 16  # windows, that show the correlation of a large model's errors


class EncodedSplit(NamedTuple):
    """A split under one placement."""

    states: States  # trajectory after trajectory; NaN for a frame with no values at all
    static: Float[np.ndarray, "#trajectories anchors static"]
    forcing: Float[np.ndarray, "frames anchors features"] | None  # the fields among them


@dataclass
class EncodedFrames:
    basis: Basis
    data: TrainingData
    trainer: Trainer
    ridge: float
    placements: int
    with_mean: bool  # whether the training mean is a static field
    local: bool

    @cached_property
    def home(self) -> Encoder:
        """The encoder at placement 0, where the anchors stand when they forecast."""
        return self._encoder(self.basis, symmetric=not self.with_mean)

    @cached_property
    def val(self) -> EncodedSplit:
        states = self._stored("val", map(self._encode_at_home, self.data.stream("val")))
        return self._placed(states, "val", 0, self.basis)

    @cached_property
    def train(self) -> list[EncodedSplit]:
        placed = [self._placed(self._at_home, "train", 0, self.basis)]
        with progress("placements", self.placements, done=1) as update:
            for index in range(1, self.placements):
                placed.append(self._encode_elsewhere(index))
                update(index + 1)
        return placed

    @cached_property
    def shape_gain(self) -> float:
        """A field of size one is then about that, to the basis functions that it resembles most."""
        return float(np.sqrt(len(self.basis.anchors) / self.home.mean_square))

    @property
    def priors(self) -> PriorFit:
        # With a static field, only the anchors at home see the data where it really lies.
        return self._prior_fit([self._at_home] if self.with_mean else [each.states for each in self.train])

    @cached_property
    def blank(self) -> AnchoredModel:
        normaliser = self.data.normaliser
        model = blank_model(self.home.space, self.mean_shapes(self.basis), self.shape_gain, normaliser)
        if not self.local:
            return model
        frames = np.nan_to_num(self.data.spread("train", EXAMPLES, 1)[:, 0, self.data.support])
        return model.with_local_errors(frames.swapaxes(0, 1), normaliser)

    def residuals(self) -> Float[np.ndarray, "windows 2 support channels"]:
        """Return what the basis leaves of some pairs of training frames."""
        frames = self.data.spread("train", EXAMPLES, 2)
        numbers = self.data.table("train", 2, EXAMPLES).frames
        shown = self.home.decode(self._at_home[numbers.ravel()]).reshape(frames.shape)
        return (frames - shown)[:, :, self.data.support]

    def constraints(self, survey: TrainingSummary) -> Constraints:
        """Return the conserved integrals and the training range, in terms of states. Bounds hold only once decoded."""
        states = self._at_home
        anchors = len(self.basis.anchors)
        blocks = (states[first : first + STATES_AT_ONCE] for first in range(0, len(states), STATES_AT_ONCE))
        norms = (np.linalg.norm(np.nan_to_num(block).reshape(len(block), anchors, -1), axis=-1) for block in blocks)
        extent = survey.growth * max(1.0, *(each.max() for each in norms))
        constraints = Constraints.none()._replace(extent=np.full(1, extent, np.float32))
        if not survey.conserved.combinations.size:
            return constraints
        weights = np.zeros((*self.data.observed.shape, survey.conserved.combinations.shape[1]), np.float32)
        weights[self.data.support] = survey.conserved.fields()
        return constraints._replace(integrals=self.home.on_states(weights).astype(np.float32))

    def mean_shapes(self, basis: Basis) -> Float[np.ndarray, "anchors features"]:
        columns = slice(None if self.with_mean else 0)
        points, values, weights = map(np.asarray, self.data.mean_map)
        return DesignMatrix(basis.for_scalars(), points).local_shapes(
            Sample(points, values[:, columns], weights[:, columns])
        )

    def _prior_fit(self, states: list[States]) -> PriorFit:
        return PriorFit(self.blank, states, self.data)

    @cached_property
    def _at_home(self) -> States:
        return self._stored("train-0", map(self._encode_at_home, self.data.stream("train")))

    def _encode_at_home(self, frames: Frames) -> States:
        states = self.home(frames)
        gaps = self._gaps(frames)
        for index in np.flatnonzero(gaps.any(axis=(1, 2))):
            sensors = np.flatnonzero(np.isfinite(frames[index]).any(axis=1))
            states[index] = (
                self._rough.first(self.data.readings(frames[index], sensors)).state if len(sensors) else np.nan
            )
        return states

    @cached_property
    def _rough(self) -> Assimilator:
        """A rough filter to fill gaps with. Its prior comes from frames whose gaps hold the background."""
        prior = self._prior_fit([self._stored("rough", map(self.home, self.data.stream("train")))]).plain()
        return replace(self.blank, prior=prior).forecaster(self.data.normaliser.plain()).assimilator

    def _encode_elsewhere(self, index: int) -> EncodedSplit:
        anchors = self.basis.anchors
        key = jax.random.fold_in(jax.random.key(self.trainer.seed), index)
        motion = self.data.geometry.random_placement(key, float(anchors.constellation.spacing.min()))
        basis = self.basis.on(anchors.moved(motion))

        def encode() -> Iterator[States]:
            done = 0
            encoder = self._encoder(basis, symmetric=False)
            for frames in self.data.stream("train"):
                at_home = self._at_home[done : done + len(frames)]
                gaps = self._gaps(frames)
                if gaps.any():
                    frames = np.where(gaps, self.home.decode(at_home), frames)
                yield np.where(np.isnan(at_home), np.nan, encoder(frames))
                done += len(frames)

        return self._placed(self._stored(f"train-{index}", encode()), "train", index, basis)

    def _placed(self, states: States, split: str, placement: int, basis: Basis) -> EncodedSplit:
        data = self.data
        design = DesignMatrix(basis.for_scalars(), self.data.points)
        forcing = None
        if data.dataset.layout.forcing_fields:
            summarise = partial(self.blank.summarise, design=design)
            frames = np.arange(len(states))
            blocks = data.forcing_fields(split, frames)
            summaries = (data.normaliser.summaries(summarise, data.grid.coordinates, each) for each in blocks)
            forcing = self._stored(f"forcing-{split}-{placement}", summaries).reshape(
                len(states), len(basis.anchors), -1
            )
        return EncodedSplit(states, self._shapes(split, placement, design), forcing)

    def _shapes(
        self, split: str, placement: int, design: DesignMatrix
    ) -> Float[np.ndarray, "#trajectories anchors static"]:
        mean = self.mean_shapes(design.basis)
        if not self.data.dataset.layout.static:
            return self.shape_gain * mean[None]

        def summarise() -> Iterator[np.ndarray]:
            last, shapes = None, mean
            for trajectory in range(self.data.count(split)):
                static = self.data.static(split, trajectory)
                if not eqx.tree_equal(static, last):  # trajectories often share theirs
                    last = static
                    shapes = self.shape_gain * np.hstack([mean, design.local_shapes(static)])
                yield shapes

        return self._stored(f"static-{split}-{placement}", summarise()).reshape(self.data.count(split), len(mean), -1)

    def _encoder(self, basis: Basis, symmetric: bool) -> Encoder:
        weights = self.data.weights[:, None] * self.data.observed
        return Encoder(basis, self.data.points, weights, self.ridge, self.local, symmetric)

    def _gaps(self, frames: Frames) -> np.ndarray:
        return np.isnan(frames) & self.data.observed

    def _stored(self, name: str, batches: Iterable[States]) -> States:
        """Return states from a file. The lazy `batches` are written to it, unless it is there and whole."""
        path = self.trainer.scratch / f"states-{name}.bin"
        if not _is_intact(path):
            with staged(path) as draft, draft.open("wb") as file:
                checksum = 0
                for batch in batches:
                    file.write(content := batch.astype(np.float32).tobytes())
                    checksum = zlib.crc32(content, checksum)
                file.write(checksum.to_bytes(4))
        return np.asarray(np.memmap(path, np.float32, "r"))[:-1].reshape(-1, self.basis.size)


def _is_intact(path: Path) -> bool:
    if not path.exists() or path.stat().st_size <= 4:
        return False
    content = np.memmap(path, mode="r").data
    return zlib.crc32(content[:-4]) == int.from_bytes(content[-4:])
