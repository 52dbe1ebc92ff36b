"""The data as latents. Each placement of the anchors sees it anew, which multiplies it.

Latents live in files among the checkpoints, so memory does not grow with the dataset and a resumed fit finds them.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float

from enfpde.console import progress
from enfpde.files import atomic_write
from enfpde.model.anchored.basis import Basis
from enfpde.model.anchored.encoder import Evidence, Prior, Ridge
from enfpde.model.anchored.model import Whitening
from enfpde.model.base import Sample
from enfpde.training.anchored.prior import moments, tuned_prior
from enfpde.training.data import Frames, TrainingData
from enfpde.training.loop import Trainer

VALUES_AT_ONCE = 2**24
STATES_AT_ONCE = 4096
WHITENING_FLOOR = 1e-3  # of the largest variance; rarer directions are not magnified further

Contexts = Float[np.ndarray, "states size"]  # trajectory after trajectory; NaN for a frame with no values at all


@dataclass
class EncodedData:
    basis: Basis
    data: TrainingData
    trainer: Trainer
    ridge: float
    placements: int
    with_mean: bool  # whether the training mean is a static field

    @cached_property
    def home(self) -> Ridge:
        """The encoder at placement 0, where the anchors stand when they forecast."""
        return self._encoder(self.basis)

    @cached_property
    def val(self) -> Contexts:
        return self._stored("val", map(self._encode_at_home, self._batches("val")))

    @property
    def train(self) -> list[Contexts]:
        return [contexts for contexts, _ in self._placed]

    @cached_property
    def statics(self) -> Float[np.ndarray, "placements anchors static"]:
        whitened = self.whitening.apply(np.stack([static for _, static in self._placed]))
        return whitened.reshape(self.placements, len(self.basis.anchors), self.with_mean * self.basis.context)

    @cached_property
    def whitening(self) -> Whitening:
        context = self.basis.context
        rows = (batch.reshape(-1, context) for batch in _known([self._at_home]))
        mean, covariance = moments(rows, [np.arange(context)])
        variances, directions = np.linalg.eigh(covariance + np.outer(mean, mean))
        scales = (variances + WHITENING_FLOOR * variances.max() + 1e-12) ** -0.5
        return Whitening(directions * scales)

    def prior(self) -> Prior:
        # With a static field, only the anchors at home see the data where it really lies.
        return self._prior_of([self._at_home] if self.with_mean else self.train)

    def _prior_of(self, placements: list[Contexts]) -> Prior:
        symmetries = self.basis.anchors.symmetries()[: 1 if self.with_mean else None]
        return tuned_prior(moments(_known(placements), map(self.basis.columns, symmetries)), self.home, self.data)

    @cached_property
    def _at_home(self) -> Contexts:
        return self._stored("train-0", map(self._encode_at_home, self._batches("train")))

    @cached_property
    def _placed(self) -> list[tuple[Contexts, Contexts]]:
        """The training frames and the static fields, under each placement."""
        placed = [(self._at_home, self._static(0, lambda: self.home))]
        with progress("placements", self.placements, done=1) as update:
            for index in range(1, self.placements):
                placed.append(self._encode_elsewhere(index))
                update(index + 1)
        return placed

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

    def _encode_elsewhere(self, index: int) -> tuple[Contexts, Contexts]:
        anchors, key = self.basis.anchors, jax.random.fold_in(jax.random.key(self.trainer.seed), index)
        moved = anchors.moved(self.data.geometry.random_placement(key, float(anchors.constellation.spacing.min())))
        encoder = cache(lambda: self._encoder(eqx.tree_at(lambda basis: basis.anchors, self.basis, moved)))

        def encode() -> Iterator[Contexts]:
            done = 0
            for frames in self._batches("train"):
                at_home, gaps = self._at_home[done : done + len(frames)], self._gaps(frames)
                if gaps.any():
                    frames = np.where(gaps, self.basis.decode(at_home, self.data.points), frames)
                yield np.where(np.isnan(at_home), np.nan, encoder()(frames))
                done += len(frames)

        return self._stored(f"train-{index}", encode()), self._static(index, encoder)

    def _static(self, index: int, encoder: Callable[[], Ridge]) -> Contexts:
        if not self.with_mean:
            return np.zeros((0, self.basis.size), np.float32)
        return self._stored(f"static-{index}", (encoder()(mean[None]) for mean in [self.data.mean]))

    def _encoder(self, basis: Basis) -> Ridge:
        return Ridge(basis, self.data.points, self.data.weights[:, None] * np.isfinite(self.data.mean), self.ridge)

    def _gaps(self, frames: Frames) -> np.ndarray:
        return np.isnan(frames) & np.isfinite(self.data.mean)

    def _batches(self, split: str) -> Iterator[Frames]:
        count, size = self.data.count(split), max(VALUES_AT_ONCE // (self.data.horizon * self.data.mean.size), 1)
        for start in range(0, count, size):
            yield np.concatenate([self.data.read(split, index) for index in range(start, min(start + size, count))])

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
