"""Quality control for the Gaussian process. Each time's readings are checked against each other and the last few."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from jaxtyping import Float, Int

from enfpde.data.scaling import Channels
from enfpde.inference.algebra import cholesky, inverse_lower, leave_one_out, solve_lower
from enfpde.inference.gaussian_process import GaussianProcess
from enfpde.inference.neighbours import Neighbourhoods, Rows
from enfpde.inference.posterior import Readings
from enfpde.inference.quality_control import (
    FAULT_WIDTH,
    NEIGHBOURHOOD,
    Fault,
    Mask,
    Residuals,
    nearest_of_the_same_field,
    screen,
    with_whole_vectors,
)
from enfpde.inference.sensors import SensorHistory
from enfpde.inference.threads import one_blas_thread

CHECKED_TOGETHER = 512  # readings, of one time and of the times before it
CHECKED_NEARBY = 96  # in each neighbourhood, where one time has more
EARLIER_TIMES = 8  # whose readings a new one is checked against
DEPARTURE = 2.5  # standard deviations from the forecast
IGNORED = 1e6  # a noise so large that a reading has no say


@dataclass
class GaussianValues:
    """Values with a known covariance, of which the last so many are on trial and the others accepted."""

    covariance: Float[np.ndarray, "rows rows"]
    values: Float[np.ndarray, " rows"]
    noise: Float[np.ndarray, " rows"]

    @classmethod
    def of(cls, process: GaussianProcess, readings: Readings) -> "GaussianValues":
        features = process.features(readings.queries)
        noise = np.maximum(readings.noise, process.covariance.noise_at(features.points))
        return cls(process.covariance.among(features), readings.anomalies, noise)

    def residuals_given(self, accepted: Mask) -> Residuals:
        ignored, values, root = self._without(accepted)
        residuals, variances = leave_one_out(root, values)
        everyone = Residuals(residuals + (self.values - values), np.maximum(variances - IGNORED * ignored, 0))
        return everyone.only(slice(-len(accepted), None))

    def offsets(self, accepted: Mask, sensors: Float[np.ndarray, "rows sensors"]) -> "GaussianValues":
        """Return each sensor's offset by generalised least squares, with the covariance of those estimates."""
        _, values, root = self._without(accepted)
        design = solve_lower(root, sensors)
        root_of_covariance = inverse_lower(np.linalg.qr(design).R.T)  # which keeps it positive under rounding
        covariance = root_of_covariance.T @ root_of_covariance
        estimates = covariance @ (solve_lower(root, values) @ design)
        return GaussianValues(covariance, estimates, 1e-6 * np.diagonal(covariance))

    def with_events(self, neighbourhoods: Int[np.ndarray, "readings neighbours"]) -> "GaussianValues":
        """Allow a common shift wherever most of a neighbourhood departs from the forecast in one direction.

        Sensors do not fail together, so that is a real event, and its edge may be sharper than the covariance expects.
        """
        innovations = self.residuals_given(np.zeros(len(neighbourhoods), bool))
        covariance = self.covariance.copy()
        for sign in (-1, 1):
            departs = sign * innovations.values > DEPARTURE * innovations.stds
            stirred = neighbourhoods[departs[neighbourhoods].mean(axis=1) > 0.5]
            patch = np.intersect1d(stirred, np.flatnonzero(departs)) - len(neighbourhoods)
            covariance[np.ix_(patch, patch)] += FAULT_WIDTH**2
        return GaussianValues(covariance, self.values, self.noise)

    def _without(self, accepted: Mask) -> tuple[Mask, np.ndarray, np.ndarray]:
        ignored = np.pad(~accepted, (len(self.values) - len(accepted), 0))
        return ignored, np.where(ignored, 0, self.values), cholesky(self.covariance, self.noise + IGNORED * ignored)


class Checker:
    """It goes through a table of readings in the order of time, and keeps the fault and the residual of each."""

    def __init__(self, process: GaussianProcess, readings: Readings) -> None:
        self._process = process
        self._readings = readings
        self.faults = np.zeros(len(readings.anomalies), np.int8)
        self.residuals = Residuals(*np.zeros((2, len(self.faults))))

    @one_blas_thread()
    def check_all(
        self,
        values: Float[np.ndarray, "rows channels"],
        bins: Sequence[slice],
        history: SensorHistory,
        vectors: Channels,
    ) -> None:
        """Check the readings one time after another.

        `values` has the same readings in rows, with NaN for a gap, and `bins` are its simultaneous rows.
        """
        known = np.isfinite(values)
        starts = [0]
        for rows in bins:
            now = np.arange(starts[-1], starts[-1] + known[rows].sum())
            suspicions = history.add(rows, values[rows])
            self.faults[now] = Fault.STUCK * suspicions.stuck[known[rows]]
            if len(now):
                within_reach = [start for start in starts[-EARLIER_TIMES:] if now[-1] - start < CHECKED_TOGETHER]
                earlier = np.arange(min(within_reach, default=now[0]), now[0])
                self._check(earlier[self.faults[earlier] == Fault.NONE], now, suspicions.suspect[known[rows]])

            faults = np.zeros(known[rows].shape, np.int8)
            faults[known[rows]] = self.faults[now]
            faults = with_whole_vectors(faults, vectors)
            self.faults[now] = faults[known[rows]]
            history.note_faults(rows, values[rows], faults != Fault.NONE)
            starts.append(starts[-1] + len(now))

    def _check(self, earlier: Rows, now: Rows, suspect: Mask) -> None:
        """Many readings are checked one neighbourhood at a time, and each decides on those around its centre."""
        queries = self._readings.queries.only(now)
        places = queries.sites.places[queries.site]
        usable = self.faults[now] == Fault.NONE
        neighbourhoods = Neighbourhoods(places, queries.fields, CHECKED_TOGETHER, CHECKED_NEARBY)
        for centre, owned in neighbourhoods.owned():
            members = neighbourhoods.members(centre)
            rows = np.concatenate([earlier, now[members]])
            values = GaussianValues.of(self._process, self._readings.only(rows))
            nearest = cache(partial(nearest_of_the_same_field, places[members], queries.fields[members]))
            judge = partial(
                screen,
                self._process.noise_model,
                usable=usable[members],
                suspect=suspect[members],
                neighbourhoods=nearest,
                elsewhere=len(now) - len(members),
            )
            accepted, residuals = judge(values.residuals_given)
            if np.any(usable[members] & ~accepted) and len(members) >= NEIGHBOURHOOD:
                values = values.with_events(nearest())
                accepted, residuals = judge(values.residuals_given)
            own = np.searchsorted(members, owned)
            self.faults[now[owned[usable[owned] & ~accepted[own]]]] = Fault.IMPLAUSIBLE
            self._note(now[owned], residuals.only(own))
            if len(earlier) and accepted.any():
                self._check_offsets(values, rows, accepted)

    def _check_offsets(self, values: GaussianValues, rows: Rows, accepted: Mask) -> None:
        """Flag the sensors that drift.

        Such a sensor agrees with its own last readings, but all of them together disagree with the other sensors. Where
        a sensor's newest reading has been set aside, its earlier ones are suspect.
        """
        queries = self._readings.queries
        now = rows[-len(accepted) :]
        sensors = (queries.site[rows, None] == queries.site[now]) & (queries.fields[rows, None] == queries.fields[now])
        sensors[-len(accepted) :] &= accepted[:, None]
        counted = sensors.any(axis=0)
        sensors = sensors[:, counted]
        now = now[counted]
        suspect = ~accepted[counted]

        offsets = values.offsets(accepted, sensors.astype(float))
        places = queries.sites.places[queries.site[now]]
        nearest = cache(partial(nearest_of_the_same_field, places, queries.fields[now]))
        everyone = np.ones(len(now), bool)
        steady, residuals = screen(self._process.noise_model, offsets.residuals_given, everyone, suspect, nearest)
        drifting, sensor = np.nonzero(sensors & ~steady)
        self.faults[rows[drifting]] = Fault.DRIFTING
        self._note(rows[drifting], residuals.only(sensor))

    def _note(self, rows: Int[np.ndarray, " rows"], residuals: Residuals) -> None:
        self.residuals.values[rows], self.residuals.variances[rows] = residuals
