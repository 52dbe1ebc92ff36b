"""The data as latents. Each placement of the anchors sees it anew, which multiplies it.

Latents live in files among the checkpoints, so memory does not grow with the dataset and a resumed fit finds them.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float, Int

from enfpde.console import progress
from enfpde.data.dataset import Frames
from enfpde.files import atomic_write
from enfpde.model.anchored.analogues import Analogues
from enfpde.model.anchored.basis import Basis
from enfpde.model.anchored.encoder import Evidence, Prior, Ridge, local_shapes
from enfpde.model.anchored.model import Whitening
from enfpde.model.base import Sample
from enfpde.training.anchored.prior import averaged, if_helpful, moments, tuned_prior
from enfpde.training.data import TrainingData
from enfpde.training.loop import Trainer

VALUES_AT_ONCE = 2**24
STATES_AT_ONCE = 4096
ANALOGUE_VALUES = 2**21
ALIKE = 0.05  # the mean square difference of two fields, as a share of their variance
WHITENING_FLOOR = 1e-3  # of the largest variance; rarer directions are not magnified further

Contexts = Float[np.ndarray, "states size"]  # trajectory after trajectory; NaN for a frame with no values at all


class Placed(NamedTuple):
    """A split under one placement."""

    contexts: Contexts
    static: Float[np.ndarray, "#trajectories anchors static"]


@dataclass
class EncodedData:
    basis: Basis
    data: TrainingData
    trainer: Trainer
    ridge: float
    placements: int
    with_mean: bool  # whether the training mean is a static field
    inherited: Whitening | None = None

    @cached_property
    def home(self) -> Ridge:
        """The encoder at placement 0, where the anchors stand when they forecast."""
        return self._encoder(self.basis)

    @cached_property
    def val(self) -> Placed:
        contexts = self._stored("val", map(self._encode_at_home, self._batches("val")))
        return Placed(contexts, self._shapes("val", 0, self.basis))

    @cached_property
    def train(self) -> list[Placed]:
        placed = [Placed(self._at_home, self._shapes("train", 0, self.basis))]
        with progress("placements", self.placements, done=1) as update:
            for index in range(1, self.placements):
                placed.append(self._encode_elsewhere(index))
                update(index + 1)
        return placed

    @cached_property
    def shape_gain(self) -> float:
        """A field of size one is then about that, to the basis functions that it resembles most."""
        return float(np.sqrt(len(self.basis.anchors) / np.diag(self.home.gram).mean()))

    def mean_shapes(self, basis: Basis) -> Float[np.ndarray, "anchors features"]:
        columns = slice(None if self.with_mean else 0)
        points, values, weights = map(np.asarray, self.data.mean_map)
        return local_shapes(basis, Sample(points, values[:, columns], weights[:, columns]))

    @cached_property
    def whitening(self) -> Whitening:
        if self.inherited is not None:
            return self.inherited
        context = self.basis.context
        rows = (batch.reshape(-1, context) for batch in _known([self._at_home]))
        mean, covariance = moments(rows, [np.arange(context)])
        variances, directions = np.linalg.eigh(covariance + np.outer(mean, mean))
        scales = (variances + WHITENING_FLOOR * variances.max() + 1e-12) ** -0.5
        return Whitening(directions * scales)

    def prior(self) -> tuple[Prior, Analogues]:
        # With a static field, only the anchors at home see the data where it really lies.
        placements = [self._at_home] if self.with_mean else [each.contexts for each in self.train]
        prior, share = self._prior_of(placements), ANALOGUE_VALUES / sum(each.size for each in placements)
        rng = self.trainer.rng("analogues")
        examples = np.concatenate([batch[rng.random(len(batch)) < share] for batch in _known(placements)])
        metric = averaged(self.home.gram, [*map(self.basis.columns, self.basis.anchors.symmetries())])
        analogues = Analogues(examples, np.array(self._orders), metric.astype(np.float32))
        return prior, if_helpful(analogues, prior, self.basis, self.data)

    def _prior_of(self, placements: list[Contexts]) -> Prior:
        return tuned_prior(moments(_known(placements), self._orders), self.home, self.data)

    @cached_property
    def _orders(self) -> list[Int[np.ndarray, " size"]]:
        """The anchors' symmetries that the training mean shares, if it is a static field."""
        mean, symmetries = self.mean_shapes(self.basis), self.basis.anchors.symmetries()
        tolerance = ALIKE * np.sum((mean - mean.mean(axis=0)) ** 2)
        return [self.basis.columns(each) for each in symmetries if np.sum((mean[each] - mean) ** 2) <= tolerance]

    @cached_property
    def _at_home(self) -> Contexts:
        return self._stored("train-0", map(self._encode_at_home, self._batches("train")))

    def _encode_at_home(self, frames: Frames) -> Contexts:
        contexts, gaps = self.home(frames), self._gaps(frames)
        for index in np.flatnonzero(gaps.any(axis=(1, 2))):
            observed = Sample.of(self.data.points, frames[index], self.data.weights)
            seen = np.any(observed.weights)
            contexts[index] = self._rough_prior.given(Evidence.of(self.basis, observed)).mean if seen else np.nan
        return contexts

    @cached_property
    def _rough_prior(self) -> Prior:
        """To fill gaps with. It comes from frames whose gaps hold the background."""
        return self._prior_of([self._stored("rough", map(self.home, self._batches("train")))])

    def _encode_elsewhere(self, index: int) -> Placed:
        anchors, key = self.basis.anchors, jax.random.fold_in(jax.random.key(self.trainer.seed), index)
        moved = anchors.moved(self.data.geometry.random_placement(key, float(anchors.constellation.spacing.min())))
        basis = eqx.tree_at(lambda basis: basis.anchors, self.basis, moved)

        def encode() -> Iterator[Contexts]:
            done, encoder = 0, self._encoder(basis)
            for frames in self._batches("train"):
                at_home, gaps = self._at_home[done : done + len(frames)], self._gaps(frames)
                if gaps.any():
                    frames = np.where(gaps, self.basis.decode(at_home, self.data.points), frames)
                yield np.where(np.isnan(at_home), np.nan, encoder(frames))
                done += len(frames)

        return Placed(self._stored(f"train-{index}", encode()), self._shapes("train", index, basis))

    def _shapes(self, split: str, placement: int, basis: Basis) -> Float[np.ndarray, "#trajectories anchors static"]:
        mean = self.mean_shapes(basis)
        if not self.data.sizes.static:
            return self.shape_gain * mean[None]

        def summarise() -> Iterator[np.ndarray]:
            last, shapes = None, mean
            for trajectory in range(self.data.count(split)):
                static = self.data.static(split, trajectory)
                if not eqx.tree_equal(static, last):  # trajectories often share theirs
                    last, shapes = static, self.shape_gain * np.hstack([mean, local_shapes(basis, static)])
                yield shapes

        return self._stored(f"static-{split}-{placement}", summarise()).reshape(self.data.count(split), len(mean), -1)

    def _encoder(self, basis: Basis) -> Ridge:
        return Ridge(basis, self.data.points, self.data.weights[:, None] * self.data.observed, self.ridge)

    def _gaps(self, frames: Frames) -> np.ndarray:
        return np.isnan(frames) & self.data.observed

    def _batches(self, split: str) -> Iterator[Frames]:
        """Large ones, because each builds the basis anew."""
        waiting: list[Frames] = []
        for frames in self.data.stream(split):
            waiting.append(frames)
            if sum(part.size for part in waiting) >= VALUES_AT_ONCE:
                yield np.concatenate(waiting)
                waiting = []
        if waiting:
            yield np.concatenate(waiting)

    def _stored(self, name: str, batches: Iterable[Contexts]) -> Contexts:
        """`batches` is lazy, and is not touched if the file exists."""
        path = self.trainer.scratch / f"latents-{name}.bin"
        if not path.exists():
            with atomic_write(path) as file:
                for batch in batches:
                    file.write(batch.astype(np.float32).tobytes())
        return np.asarray(np.memmap(path, np.float32, "r")).reshape(-1, self.basis.size)


def _known(placements: list[Contexts]) -> Iterator[Contexts]:
    for contexts in placements:
        for start in range(0, len(contexts), STATES_AT_ONCE):
            batch = contexts[start : start + STATES_AT_ONCE]
            yield batch[np.isfinite(batch[:, 0])]
