"""The prior on states: the moments of the training states, shrunk as far as val asks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from jaxtyping import Float, Int

from enfpde.data.observations import Frames
from enfpde.data.sparsity import SPARSE
from enfpde.inference.distribution import HALF_WIDTH_90
from enfpde.inference.ensemble.decoding import decode
from enfpde.models.anchored.anchors.algebra import Square, States, average_over_orders
from enfpde.models.anchored.anchors.analogues import Analogues
from enfpde.models.anchored.anchors.model import AnchoredModel
from enfpde.models.anchored.anchors.prior import AnalysisInflation, Prior
from enfpde.models.data import TrainingData

TUNING_FRAMES = (2, 8)  # as many as hold `TUNING_VALUES`, within these
TUNING_VALUES = 2**20  # of val, which every candidate must recover
SCORED_POINTS = 2048  # of each of those frames
STATE_VALUES = 2**21  # that are handled at once, or kept as analogues
ALIKE = 0.05  # the mean square difference of two fields, as a share of their variance
WORTH_KEEPING = 0.9  # the error with analogues, against that without. They make a run larger and slower.
SHRINKAGES = (1e-8, 1e-6, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)  # added to the covariance, as shares of its mean variance
MISFIT_FACTORS = (1, 8)  # the residual is not white, so it can act as more than its size
LEAST_MISFIT = 1e-10  # which keeps the readings' weights finite
FACTORS = (1 / 16, 64)  # on the variance, between which a calibration stays
THINNINGS = (1, 4, 16)  # of the readings, at which it is calibrated
LAYOUTS = 4  # of thinned readings in each frame

Moments = tuple[Float[np.ndarray, " size"], Square]


def moments(batches: Iterable[States], orders: Iterable[Int[np.ndarray, " size"]]) -> Moments:
    """Return the mean and covariance of the states, averaged over reorderings of their entries."""
    count = 0
    first = np.zeros(1)
    second = np.zeros(1)
    for batch in batches:
        batch = batch.astype(float)
        count = count + len(batch)
        first = first + batch.sum(0)
        second = second + batch.T @ batch
    orders = list(orders)
    mean = np.mean([first[order] for order in orders], axis=0) / count
    return mean, average_over_orders(second, orders) / count - np.outer(mean, mean)


class Recovery:
    """How well priors recover frames of val from a share of their points."""

    def __init__(self, model: AnchoredModel, data: TrainingData, fraction: float) -> None:
        self._model = model
        self._data = data
        self._assimilator = model.forecaster(data.normaliser.plain()).assimilator
        frames = data.spread("val", int(np.clip(TUNING_VALUES // data.observed.size, *TUNING_FRAMES)))[:, 0]
        order = np.random.default_rng(0).permutation(len(data.points))
        known = np.isfinite(frames).any(axis=2)
        sensors = (np.sort(order[own[order]][: int(np.ceil(fraction * own.sum()))]) for own in known)
        self._readings = [data.readings(frame, own) for frame, own in zip(frames, sensors, strict=True) if len(own)]
        self._scored = order[::-1][known.any(axis=0)[order[::-1]]][:SCORED_POINTS]
        self._truth = frames[known.any(axis=1)][:, self._scored]

    def error(self, prior: Prior) -> float:
        """Return the MSE of the recovered frames."""
        errors = self._recover(prior, 1)[0]
        return float(np.nansum(errors**2) / max(np.isfinite(errors).sum(), 1))

    def calibration(self, prior: Prior, residual: float) -> AnalysisInflation:
        """Return the calibration from these readings and from fewer. `residual` is the variance of the rest."""
        knots = []
        for thinning in THINNINGS:
            errors, variances, left = self._recover(prior, thinning)
            ratios = ((errors / HALF_WIDTH_90) ** 2 - residual) / (variances + 1e-30)
            if np.isfinite(ratios).any():
                knots.append([np.median(left) + 1e-30, np.clip(np.nanquantile(ratios, 0.9), *FACTORS)])
        return AnalysisInflation(*np.array(sorted(knots), np.float32).T) if knots else AnalysisInflation.constant(1)

    def _recover(self, prior: Prior, thinning: int) -> tuple[Frames, Frames, Float[np.ndarray, " frames"]]:
        """Return the errors from one reading in so many, their variances, and the variance left in each state."""
        assimilator = self._assimilator.with_process(replace(self._model, prior=prior).process())
        ((sites, count),) = assimilator.sites(self._data.grid.coordinates[self._scored])
        errors = []
        variances = []
        left = []
        for (readings, truth), layout in product(
            zip(self._readings, self._truth, strict=True), range(min(thinning, LAYOUTS))
        ):
            # Gaps in the place of the other readings keep the shapes, so that nothing is compiled again.
            is_read = np.random.default_rng(0).permutation(len(readings.values)) % thinning == layout
            belief = assimilator.first(readings._replace(values=np.where(is_read[:, None], readings.values, np.nan)))
            mean, variance = np.asarray(decode(assimilator.process, belief, sites))[:, :count]
            errors.append(mean - truth)
            variances.append(variance)
            left.append(np.sum(np.asarray(belief.root) ** 2) / len(belief.state))
        return np.array(errors), np.array(variances), np.array(left)


@dataclass
class PriorFit:
    model: AnchoredModel  # with no prior yet, and no climate
    states: list[States]
    data: TrainingData

    def plain(self) -> Prior:
        """Return the one of a few candidate priors that best recovers frames of val from a few of their points."""
        if self.model.large:
            return Prior.of(self._pooled_mean())
        candidates = product(SHRINKAGES, MISFIT_FACTORS)
        return min(
            (self._shrunk(each, factor * self.residual) for each, factor in candidates), key=self._recovery.error
        )

    def finished(self) -> Prior:
        """Return the prior with analogues if they help, and calibrated."""
        prior = self.plain()
        if self.model.large:
            return prior
        sharp = prior._replace(
            analogues=Analogues(self._examples(STATE_VALUES / len(prior.mean)), np.array(self._orders))
        )
        prior = sharp if self._recovery.error(sharp) < WORTH_KEEPING * self._recovery.error(prior) else prior
        return prior._replace(calibration=self._recovery.calibration(prior, self.residual))

    @cached_property
    def residual(self) -> float:
        """The variance that the basis leaves.

        With gaps in the frames the ridge is no guide to it, so it is that of a posterior.
        """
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
        rng = np.random.default_rng(0)
        share = count / sum(map(len, self.states))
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
        mean = self.model.mean_shapes
        basis = self.model.space.basis
        tolerance = ALIKE * np.sum((mean - mean.mean(axis=0)) ** 2)
        shared = (each for each in basis.anchors.symmetries() if np.sum((mean[each] - mean) ** 2) <= tolerance)
        return [basis.columns(each) for each in shared]
