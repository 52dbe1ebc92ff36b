"""The prior on states: the moments of the training states, shrunk as far as val asks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from jaxtyping import Float, Int

from enfpde.data.sparsity import SPARSE
from enfpde.forecaster import HALF_WIDTH_90, Frames
from enfpde.inference.extended.filter import decoded
from enfpde.models.anchored.algebra import Square, States, averaged
from enfpde.models.anchored.analogues import Analogues
from enfpde.models.anchored.errors import Prior
from enfpde.models.anchored.model import AnchoredModel
from enfpde.models.data import TrainingData

TUNING_FRAMES = (2, 8)  # as many as hold `TUNING_VALUES`, within these
TUNING_VALUES = 2**20
SCORED_POINTS = 2048
STATE_VALUES = 2**21  # that are handled at once, or kept as analogues
ALIKE = 0.05  # the mean square difference of two fields, as a share of their variance
WORTH_KEEPING = 0.9  # the error with analogues, against that without. They make a run larger and slower.
SHRINKAGES = (1e-8, 1e-6, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)  # added to the covariance, as shares of its mean variance
MISFIT_FACTORS = (1, 8)  # the residual is not white, so it can act as more than its size
LEAST_MISFIT = 1e-10
LEVELS = (1 / 16, 64)

Moments = tuple[Float[np.ndarray, " size"], Square]


def moments(batches: Iterable[States], orders: Iterable[Int[np.ndarray, " size"]]) -> Moments:
    """The mean and covariance of the states, averaged over reorderings of their entries."""
    count, first, second = 0, np.zeros(1), np.zeros(1)
    for batch in batches:
        batch = batch.astype(float)
        count, first, second = count + len(batch), first + batch.sum(0), second + batch.T @ batch
    orders = list(orders)
    mean = np.mean([first[order] for order in orders], axis=0) / count
    return mean, averaged(second, orders) / count - np.outer(mean, mean)


class Recovery:
    """How well priors recover frames of val from a share of their points."""

    def __init__(self, model: AnchoredModel, data: TrainingData, fraction: float) -> None:
        self._model, self._data, self._reader = model, data, model.forecaster(data.normaliser.plain()).reader
        frames = data.spread("val", int(np.clip(TUNING_VALUES // data.observed.size, *TUNING_FRAMES)))[:, 0]
        order, known = np.random.default_rng(0).permutation(len(data.points)), np.isfinite(frames).any(axis=2)
        sensors = (np.sort(order[own[order]][: int(np.ceil(fraction * own.sum()))]) for own in known)
        self._readings = [data.readings(frame, own) for frame, own in zip(frames, sensors, strict=True) if len(own)]
        self._scored = order[::-1][known.any(axis=0)[order[::-1]]][:SCORED_POINTS]
        self.truth = frames[known.any(axis=1)][:, self._scored]

    def recovered(self, prior: Prior) -> tuple[Frames, Frames]:
        """Means and standard deviations."""
        reader = self._reader.of(replace(self._model, prior=prior).process())
        ((sites, count),) = reader.sites(self._data.grid.coordinates[self._scored])
        results = [decoded(reader.process, reader.first(readings), sites) for readings in self._readings]
        means, variances = np.reshape(results, (-1, 2, *sites.variance.shape)).swapaxes(0, 1)[:, :, :count]
        return means, np.sqrt(variances)

    def error(self, prior: Prior) -> float:
        return float(np.nansum((self.recovered(prior)[0] - self.truth) ** 2) / max(np.isfinite(self.truth).sum(), 1))


@dataclass
class PriorFit:
    model: AnchoredModel  # with no prior yet, and no climate
    states: list[States]
    data: TrainingData

    def plain(self) -> Prior:
        """Of a few candidates, the one that best recovers frames of val from a few of their points."""
        if self.model.large:
            return Prior.of(self._pooled_mean())
        candidates = product(SHRINKAGES, MISFIT_FACTORS)
        return min(
            (self._shrunk(each, factor * self.residual) for each, factor in candidates), key=self._recovery.error
        )

    def finished(self) -> Prior:
        """With analogues if they help, and at the level at which its 90% interval covers 90%."""
        prior = self.plain()
        if self.model.large:
            return prior
        sharp = prior._replace(
            analogues=Analogues(self._examples(STATE_VALUES / len(prior.mean)), np.array(self._orders))
        )
        prior = sharp if self._recovery.error(sharp) < WORTH_KEEPING * self._recovery.error(prior) else prior
        means, stds = self._recovery.recovered(prior)
        ratios = (((means - self._recovery.truth) / HALF_WIDTH_90) ** 2 - self.residual) / (stds**2 + 1e-30)
        level = np.quantile(ratios[np.isfinite(ratios)], 0.9) if np.isfinite(ratios).any() else 1
        return prior._replace(level=np.clip(level, *LEVELS).astype(np.float32))

    @cached_property
    def residual(self) -> float:
        """With gaps in the frames the ridge is no guide to it, so this is that of a posterior itself."""
        return max(Recovery(self.model, self.data, 1.0).error(self._shrunk(100.0, 1e-6)), LEAST_MISFIT)

    @cached_property
    def _recovery(self) -> Recovery:
        return Recovery(self.model, self.data, SPARSE)

    def _shrunk(self, shrinkage: float, misfit: float) -> Prior:
        mean, variances, directions = self._spectrum
        return Prior.of(mean, directions * np.sqrt(variances + shrinkage * variances.mean()), misfit)

    def _known(self) -> Iterator[States]:
        rows = max(STATE_VALUES // self.model.space.basis.size, 1)
        batches = (states[start : start + rows] for states in self.states for start in range(0, len(states), rows))
        return (batch[np.isfinite(batch[:, 0])] for batch in batches)

    def _examples(self, count: float) -> States:
        """About so many, or all that there are."""
        rng, share = np.random.default_rng(0), count / sum(map(len, self.states))
        return np.concatenate([batch[rng.random(len(batch)) < share] for batch in self._known()])

    def _pooled_mean(self) -> Float[np.ndarray, " size"]:
        """Anchors that a symmetry swaps share theirs."""
        totals, counts = zip(*((batch.sum(axis=0, dtype=float), len(batch)) for batch in self._known()), strict=True)
        anchors = self.model.space.basis.anchors
        mean = (np.sum(totals, axis=0) / sum(counts)).reshape(len(anchors), -1)
        for members in anchors.neighbourhoods(1, symmetric=self.model.mean_shapes.size == 0):
            mean[members[:, 0]] = mean[members[:, 0]].mean(axis=0)
        return mean.ravel()

    @cached_property
    def _spectrum(self) -> tuple[np.ndarray, np.ndarray, Square]:
        mean, covariance = moments(self._known(), self._orders)
        variances, directions = np.linalg.eigh(covariance)
        return mean, np.maximum(variances, 1e-12), directions

    @cached_property
    def _orders(self) -> list[Int[np.ndarray, " size"]]:
        """The anchors' symmetries that the training mean shares, if it is a static field."""
        mean, basis = self.model.mean_shapes, self.model.space.basis
        tolerance = ALIKE * np.sum((mean - mean.mean(axis=0)) ** 2)
        shared = (each for each in basis.anchors.symmetries() if np.sum((mean[each] - mean) ** 2) <= tolerance)
        return [basis.columns(each) for each in shared]
