"""Which readings to set aside, as the noise model has it.

A reading is sound or faulty. A sound one differs from its prediction by the other readings as Student's t does, with a
scale that it shares with its neighbours: rain is rough where it falls, and flat elsewhere. A faulty one may be
anything. A reading is set aside if it is more likely faulty than not. Values are scaled.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.spatial import KDTree
from scipy.special import expit, logsumexp, poch, softmax

SCALES = 2.0 ** np.arange(-1, 5)  # that a neighbourhood's residuals may have, against those that are predicted
FREEDOMS = (2, 3, 5, 10, 30)  # of the Student's t distributions that are tried for the noise
NEIGHBOURHOOD = 9  # readings that share a scale
HARMLESS = 0.05  # of the field's spread. It joins each standard deviation, since a smaller fault does no harm.
FAULT_WIDTH = 4.0  # of the Cauchy distribution of faults, in spreads
EVENT_WIDTH = 1.5  # of the Laplace distribution of real events too local for any other sensor to see
FAULT_SHARE = 0.005  # of faulty readings, before a network has shown its own
FAULT_SHARE_WEIGHT = 40  # the readings that this guess is worth
RELAPSE = 0.8  # the chance that a sensor whose last reading was faulty gives another
MOST_ROUNDS = 30  # of setting aside and restoring, should they go round in a circle

Rows = Float[np.ndarray, " readings"]
Mask = Bool[np.ndarray, " readings"]


class Fault(IntEnum):
    NONE = 0
    IMPLAUSIBLE = 1
    STUCK = 2
    DRIFTING = 3


class Flags(NamedTuple):
    """What quality control found of each reading."""

    faults: Int[np.ndarray, "readings channels"]
    expected: Float[np.ndarray, "readings channels"]  # in the dataset's units, where there is a fault
    sizes: Float[np.ndarray, "readings channels"]  # of the residuals, in standard deviations

    @classmethod
    def blank(cls, shape: tuple[int, ...]) -> Self:
        return cls(np.zeros(shape, np.int8), np.full(shape, np.nan, np.float32), np.zeros(shape, np.float32))

    def only(self, rows: np.ndarray | slice) -> Self:
        return type(self)(*(part[rows] for part in self))


class Residuals(NamedTuple):
    """Readings minus their predictions from the forecast and the other accepted readings."""

    values: Rows
    variances: Rows

    @property
    def stds(self) -> Rows:
        return np.sqrt(self.variances + HARMLESS**2)

    @property
    def sizes(self) -> Rows:
        return abs(self.values) / self.stds

    def only(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.values[rows], self.variances[rows])


class NoiseModel(NamedTuple):
    """How the residuals of sound readings are distributed."""

    scale_shares: Float[np.ndarray, " scales"]
    freedom: Float[np.ndarray, ""]

    @classmethod
    def default(cls) -> Self:
        """Return a broad one, for a model that no back-test has measured."""
        shares = np.minimum(SCALES, SCALES**-3)
        return cls(shares / shares.sum(), np.array(5.0))

    @classmethod
    def fit(cls, residuals: Residuals, neighbourhoods: Int[np.ndarray, "sets readings"]) -> Self:
        """Fit it by expectation maximisation. The default counts as ten sets, so that no scale is ruled out."""
        default = cls.default()
        best = (-np.inf, cls.default())
        for freedom in FREEDOMS:
            model = default._replace(freedom=np.array(float(freedom)))
            by_scale = model._log_densities(residuals, np.full(len(residuals.values), FAULT_SHARE))[1]
            of_sets = by_scale[neighbourhoods].sum(axis=1)
            for _ in range(30):
                counts = softmax(of_sets + np.log(model.scale_shares), axis=1).sum(axis=0) + 10 * default.scale_shares
                model = model._replace(scale_shares=counts / counts.sum())
            likelihood = logsumexp(of_sets + np.log(model.scale_shares), axis=1).sum()
            best = max(best, (likelihood, model), key=lambda each: each[0])
        return best[1]

    def fault_chances(
        self, residuals: Residuals, priors: Rows, neighbourhoods: Int[np.ndarray, "readings neighbours"] | None = None
    ) -> Rows:
        """Return the chance that each reading is faulty. With no `neighbourhoods`, each is judged alone."""
        if_faulty, by_scale = self._log_densities(residuals, priors)
        evidence = by_scale if neighbourhoods is None else by_scale[neighbourhoods].sum(axis=1)
        scale_chances = softmax(evidence + np.log(self.scale_shares), axis=1)
        return np.sum(scale_chances * np.exp(if_faulty[:, None] - by_scale), axis=1)

    def _log_densities(self, residuals: Residuals, priors: Rows) -> tuple[Rows, Float[np.ndarray, "readings scales"]]:
        """Return the log density of a residual and a fault together, and that of the residual at each scale."""
        freedom = float(self.freedom)
        # A calm neighbourhood shows small faults, but it does not make a reading more predictable than kriging says.
        widths = np.sqrt(residuals.variances[:, None] * np.maximum(SCALES, 1) ** 2 + (HARMLESS * SCALES) ** 2)
        peak = poch(freedom / 2, 0.5) / np.sqrt(np.pi * freedom) / widths
        if_sound = np.log(peak) - (freedom + 1) / 2 * np.log1p((residuals.values[:, None] / widths) ** 2 / freedom)
        if_faulty = np.log(priors) + _log_fault_density(residuals.values)
        return if_faulty, np.logaddexp(if_faulty[:, None], np.log1p(-priors)[:, None] + if_sound)


def screen(
    noise_model: NoiseModel,
    residuals_given: Callable[[Mask], Residuals],
    usable: Mask,
    suspect: Mask,
    neighbourhoods: Callable[[], Int[np.ndarray, "readings neighbours"]],
    elsewhere: int = 0,
) -> tuple[Mask, Residuals]:
    """Return which of some simultaneous readings are accepted, and the residuals of all given those.

    Args:
        noise_model: The distribution of sound residuals.
        residuals_given: Leaves each reading out in turn, and predicts it from those that a mask accepts.
        usable: The readings that may be accepted at all.
        suspect: Those whose sensor's last reading was set aside.
        neighbourhoods: Gives each reading's row, and those of its nearest others of the same field.
        elsewhere: How many more readings the network has at this time. The share of faults is the whole network's,
            since suspects that crowd in one part of it are a sign of an event there, and not of more faults.

    A wild reading makes its neighbours look wrong too. So the worst are taken out first, each judged alone, until the
    rest agree. Then those that are out are heard again beside their neighbours, which restores an extreme that several
    sensors share.
    """
    accepted = usable & ~suspect
    residuals = residuals_given(accepted)

    def priors() -> Rows:
        faults = FAULT_SHARE * FAULT_SHARE_WEIGHT + np.sum(usable & ~accepted)
        share = faults / (FAULT_SHARE_WEIGHT + usable.sum() + elsewhere)
        return np.where(suspect, RELAPSE, min(share, 0.5))

    for _ in range(MOST_ROUNDS):
        faulty = accepted & (noise_model.fault_chances(residuals, priors()) > 0.5)
        if not faulty.any():
            break
        worst = faulty & (residuals.sizes > 0.7 * residuals.sizes[faulty].max())
        accepted = accepted & ~worst
        residuals = residuals_given(accepted)

    for _ in range(MOST_ROUNDS):
        if np.array_equal(accepted, usable):
            break
        restored = usable & ~accepted & (noise_model.fault_chances(residuals, priors(), neighbourhoods()) < 0.5)
        if not restored.any():
            break
        accepted = accepted | restored
        residuals = residuals_given(accepted)
    return accepted, residuals


def nearest_of_the_same_field(
    places: Float[np.ndarray, "readings chart"], fields: Int[np.ndarray, " readings"]
) -> Int[np.ndarray, "readings neighbours"]:
    """Return each reading's row and those of its nearest others. Other fields count only where its own has too few."""
    apart_by_field = np.column_stack([places, 1e3 * fields])
    return KDTree(apart_by_field).query(apart_by_field, range(1, min(NEIGHBOURHOOD, len(places)) + 1))[1]


def chance_of_being_true(anomalies: Rows) -> Rows:
    """Return the chance that a reading which nothing else bears out is a real local event, and no fault.

    Only its value can tell the two apart, and they are taken to be equally common.
    """
    log_event_density = -abs(anomalies) / EVENT_WIDTH - np.log(2 * EVENT_WIDTH)
    return expit(log_event_density - _log_fault_density(anomalies))


def with_whole_vectors(
    faults: Int[np.ndarray, "readings channels"], vectors: Sequence[Sequence[int]]
) -> Int[np.ndarray, "readings channels"]:
    """Return the faults, with that of one component of a vector given to all of them."""
    faults = faults.copy()
    for vector in map(list, vectors):
        faults[:, vector] = faults[:, vector].max(axis=1, keepdims=True)
    return faults


def _log_fault_density(values: Rows) -> Rows:
    return -np.log(np.pi * FAULT_WIDTH) - np.log1p((values / FAULT_WIDTH) ** 2)
