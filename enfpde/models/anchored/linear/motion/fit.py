"""Fitting the dynamics of the form `motion`, by regressions on forecasts of folds that they have not seen.

Each step's weights are fitted to the forecasts that the steps before it have made, so the error at each lead is least.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from enfpde.data.windows import evenly
from enfpde.geometry.grid import Grid
from enfpde.inference.skill import Skill
from enfpde.models.anchored.kriging.record import Indices
from enfpde.models.anchored.linear.hindcasts import LEADS, POWER
from enfpde.models.anchored.linear.motion.dynamics import MotionDynamics, Order, StepWeights
from enfpde.models.anchored.linear.motion.optical_flow import NEARBY, OpticalFlow, Spectrum
from enfpde.models.anchored.linear.motion.raster import Raster, Vectors
from enfpde.models.anchored.linear.motion.regression import PooledRegression
from enfpde.models.anchored.linear.motion.transport import LAGS, Carried, Frame, Frames, Transport
from enfpde.models.anchored.linear.motion.wind import VelocityExample, Wind
from enfpde.models.anchored.linear.series import AnomalySeries

START_VALUES = 2**16  # in all the starts of a fold, which bounds the time
STARTS = (2, 12)  # the fewest and the most in a fold
WIND_ROUNDS = 2  # the second undoes most of the first's pull towards zero


class Launch(NamedTuple):
    fold: int
    frame: int  # the latest that is read


class MotionPrior(NamedTuple):
    winds: list[Wind]  # without each fold, and then from all
    spectrum: Spectrum


class Hindcast(NamedTuple):
    """A hindcast is the forecast from one start, as far as it has come."""

    fold: int
    frame: int  # that it has reached
    frames: Frames
    correction: Vectors
    variance: Frame


class Step(NamedTuple):
    """A fitted step has its weights, and its errors on the folds that it had not seen."""

    weights: StepWeights  # without each fold, and then from all
    errors: Float[np.ndarray, "folds channels"]  # sums of squares
    truth: Float[np.ndarray, "folds channels"]


def suits_motion(grid: Grid, series: AnomalySeries) -> bool:
    """Motion needs a grid in a box, and in every fold four frames in a row: three to show it, and one to check it."""
    return not (grid.mesh or grid.curved) and all(len(own) for own in _possible_starts(series))


@dataclass
class MotionFit:
    series: AnomalySeries
    grid: Grid

    @cached_property
    def starts(self) -> list[Indices]:
        """Forecasts start from these frames of each fold."""
        count = int(np.clip(START_VALUES // self.series.anomalies[0].size, *STARTS))
        return [np.array(evenly(own.tolist(), count), int) for own in _possible_starts(self.series)]

    def first_errors(self, order: Order) -> Float[np.ndarray, " folds"]:
        """Return each fold's sum of square errors, one frame after its `starts`. No later step is fitted for it."""
        return next(self._steps(order)).errors.sum(axis=1)

    def dynamics(self) -> list[MotionDynamics]:
        """Return the dynamics without each fold, and then from all."""
        steps = [list(self._steps(order)) for order in Order]
        growth = np.array([[step.weights.growth for step in own] for own in steps])
        variance = np.array([[step.weights.variance for step in own] for own in steps])

        # Past the measured leads, the steps go on without the tendencies, which nothing there would keep in check.
        # The map of the error is then only carried along.
        last_growth = growth[np.minimum(list(Order), Order.VELOCITY) - 1, -1:]
        last_variance = np.zeros_like(variance[:, -1:])
        last_variance[..., 0] = 1
        growth = np.concatenate([growth, last_growth], axis=1)
        variance = np.concatenate([variance, last_variance], axis=1)

        winds, spectrum = self._prior
        skill = _skill_of(steps)
        weights = (StepWeights(growth[:, :, fold], variance[:, :, fold]) for fold in range(len(winds)))
        return [
            MotionDynamics(skill, self._transport, wind, spectrum, own)
            for wind, own in zip(winds, weights, strict=True)
        ]

    @cached_property
    def _starts(self) -> list[Launch]:
        return [Launch(fold, frame) for fold, own in enumerate(self.starts) for frame in own]

    @cached_property
    def _transport(self) -> Transport:
        """A tracer's mean moves with its anomalies, and the imprint of a terrain stays. The better match decides."""
        mean = self.series.means[-1, 0]
        candidates = [Transport.on(self.grid, self.series.support, background) for background in (mean, 0 * mean)]
        return min(candidates, key=self._mismatch)

    def _mismatch(self, transport: Transport) -> float:
        """Return the mean log square of the change that motion leaves unexplained, in one step of each fold."""
        logs = []
        for fold, own in enumerate(self.starts):
            frames = self._frames(Launch(fold, own[len(own) // 2]))[:2]
            velocity = transport.correction(frames, np.ones(2, np.float32), [self._still], self._broad_spectrum)
            carried = transport.carry(frames[1:], 0 * frames[0], [velocity])
            logs.append(np.log(np.mean((transport.at_points(carried.latest) - frames[0]) ** 2) + 1e-12))
        return float(np.mean(logs))

    @cached_property
    def _prior(self) -> MotionPrior:
        """Estimate the velocity of single steps, regress it on the drivers, and estimate it again from that prior."""
        flow = OpticalFlow(self._transport.raster)
        prior = None
        for _ in range(WIND_ROUNDS):
            pairs = [(self._example(start, 0, prior), self._example(start, 1, prior)) for start in self._starts]
            winds = Wind.fit(pairs, len(self.starts))
            prior = MotionPrior(winds, flow.spectrum_of([latest.residual(winds[latest.fold]) for latest, _ in pairs]))
        assert prior is not None
        return prior

    def _example(self, start: Launch, age: int, prior: MotionPrior | None) -> VelocityExample:
        """Return the velocity of the step that ended so many frames before the start."""
        frames = self._frames(start)[age : age + 2]
        numbers, maps = self._drivers(start.frame - age)
        maps = self._transport.on_grid(maps)
        expected = self._still if prior is None else prior.winds[start.fold].velocity(numbers, maps)
        spectrum = self._broad_spectrum if prior is None else prior.spectrum
        correction = self._transport.correction(frames, np.ones(2, np.float32), [expected], spectrum)
        return VelocityExample(start.fold, numbers, maps, expected + correction, self._visibility(frames[0]))

    def _visibility(self, frame: Frame) -> Float[np.ndarray, "*space 1"]:
        """Return how well each cell shows its motion, against the frame's typical cell."""
        transport = self._transport
        gradients = transport.raster.gradient(transport.on_grid(frame + transport.background))
        steepness = transport.raster.cascade(np.sum(gradients**2, axis=(-2, -1))[..., None], NEARBY)[-1]
        return (1 - transport.is_masked) * steepness / (steepness + steepness.mean() + 1e-30)

    def _steps(self, order: Order) -> Iterator[Step]:
        """Fit one step after another, for as long as most starts have a truth."""
        ahead = self.series.ahead
        hindcasts = [self._launch(start, order) for start in self._starts]
        growth_weights = np.zeros((), np.float32)
        for _ in range(min(LEADS[0], int(np.median(ahead[np.concatenate(self.starts)])))):
            hindcasts = [each for each in hindcasts if ahead[each.frame]]
            step, hindcasts = self._fit_step(hindcasts, order, growth_weights)
            growth_weights = step.weights.growth
            yield step

    def _launch(self, start: Launch, order: Order) -> Hindcast:
        frames = self._frames(start)
        correction = self._still
        if order > Order.ONE_FRAME:
            expected = self._expected(start.fold, start.frame, order - 1)
            whole = np.ones(order, np.float32)
            correction = self._transport.correction(frames[:order], whole, expected, self._prior.spectrum)
        return Hindcast(*start, frames, correction, np.zeros_like(frames[0]))

    def _fit_step(
        self, hindcasts: Sequence[Hindcast], order: Order, earlier_weights: np.ndarray
    ) -> tuple[Step, list[Hindcast]]:
        """Return the step that best continues the hindcasts, and the hindcasts after it."""
        series = self.series
        transport = self._transport
        folds = [each.fold for each in hindcasts]
        reached = [each.frame + 1 for each in hindcasts]
        truth = np.array([series.frames(fold, np.array(frame)) for fold, frame in zip(folds, reached, strict=True)])
        scored = series.known[reached] * series.areas[:, None]
        regression = PooledRegression(folds, len(self.starts), scored)

        carried = [self._carry(each, order) for each in hindcasts]
        moved = np.array([transport.at_points(each.latest) for each in carried])
        drivers = map(self._drivers, reached)
        regressors = [transport.regressors_of_growth(each, *own) for each, own in zip(carried, drivers, strict=True)]
        growth_weights = regression.ridge(regressors, truth - moved, earlier_weights)
        growth = np.array([each @ growth_weights[fold] for each, fold in zip(regressors, folds, strict=True)])
        squares = (moved + growth - truth) ** 2

        regressors = list(map(transport.regressors_of_variance, carried, growth))
        variance_weights = regression.non_negative(regressors, squares)
        advanced = []
        for index, (fold, frame, frames, correction, _) in enumerate(hindcasts):
            frames = np.concatenate([[moved[index] + growth[index]], frames[:-1]])
            variance = np.sum(regressors[index] * variance_weights[fold], axis=-1)
            advanced.append(Hindcast(fold, frame + 1, frames, correction, variance))
        weights = StepWeights(growth_weights, variance_weights)
        return Step(weights, regression.totals(squares), regression.totals(truth**2)), advanced

    def _carry(self, hindcast: Hindcast, order: Order) -> Carried:
        steps = LAGS if order == Order.TENDENCY else 1
        expected = self._expected(hindcast.fold, hindcast.frame + 1, steps)
        velocities = [each + hindcast.correction for each in expected]
        return self._transport.carry(hindcast.frames, hindcast.variance, velocities)

    def _expected(self, fold: int, frame: int, steps: int) -> list[Vectors]:
        """Return the wind of so many steps, from the one that leads to the frame backwards."""
        drivers = (self._drivers(frame - step) for step in range(steps))
        return [self._prior.winds[fold].velocity(numbers, self._transport.on_grid(maps)) for numbers, maps in drivers]

    def _drivers(self, frame: int) -> tuple[Float[np.ndarray, " numbers"], Float[np.ndarray, "points maps"]]:
        """Return the numbers and the maps of the step that leads to the frame. The first number is always a one."""
        numbers = np.concatenate([[1], self.series.numbers[frame, 1:]], dtype=np.float32)
        return numbers, self.series.maps[frame]

    def _frames(self, start: Launch) -> Frames:
        return self.series.frames(start.fold, start.frame - np.arange(LAGS)).astype(np.float32)

    @cached_property
    def _still(self) -> Vectors:
        return np.zeros((*self.grid.shape, len(self.grid.shape)), np.float32)

    @cached_property
    def _broad_spectrum(self) -> Spectrum:
        return OpticalFlow(Raster.of(self.grid)).broad_spectrum()


def _skill_of(steps: Sequence[Sequence[Step]]) -> Skill:
    """Return the skill of each order. The weights already damp a forecast as much as it needs."""
    errors = np.array([[step.errors.sum(axis=0) for step in own] for own in steps])
    truth = np.array([[step.truth.sum(axis=0) for step in own] for own in steps]) + 1e-30
    shares = np.pad(errors / truth, ((0, 0), (1, 0), (0, 0)))
    whole = errors[:, -1].sum(axis=-1) / truth[:, -1].sum(axis=-1)
    return Skill.of(shares, np.ones(shares.shape[:2]), whole, POWER)


def _possible_starts(series: AnomalySeries) -> list[Indices]:
    possible = (series.depth >= LAGS - 1) & (series.ahead > 0)
    return [own[possible[own]] for own in series.folds]
