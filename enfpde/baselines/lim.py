"""A linear inverse model (Penland and Sardeshmukh, 1995) on the leading EOFs of the anomalies, with a Kalman filter.

    z(t + 1) = z(t) A + process noise,        anomaly = z · EOFs + rest

A is the least-squares fit to pairs of training frames, and the rest decays at one rate. Val chooses the number of
EOFs: one for whole frames, and one for each of several counts of sensors.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import product
from typing import ClassVar, NamedTuple, Self

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import solve
from scipy.spatial import KDTree

from enfpde.baselines.base import AbstractBaseline, TrainingSet
from enfpde.data.observations import Frames, Leads, Observations
from enfpde.geometry.grid import Coordinates
from enfpde.inference.forecast import Forecast
from enfpde.inference.study_area import StudyArea

RANKS = (5, 10, 20, 40, 80, 160, 320)  # the truncations among which val chooses
RIDGES = (0.0, 0.03)  # as shares of the mean variance of an EOF
INFLATIONS = (1.0, 4.0)  # of the rest, which is not white and so acts as more noise than it is
SENSORS = (3, 10, 30, 100, 300)  # the sizes of network on which the filter is tuned
TRAINING_VALUES = 2**24  # of train, which bounds the memory of the fit
VAL_VALUES = 2**22  # of val, which every candidate forecasts
EOF_VALUES = 2**22  # of the patterns, which the run stores
PAIRS = 1536  # of frames: several for each EOF
WHOLE = 0.75  # of the points, from which a frame is simply projected

Matrix = Float[np.ndarray, "rank rank"]


class Reading(NamedTuple):
    frame: int
    columns: Int[np.ndarray, " readings"]  # point · channels + channel
    values: Float[np.ndarray, " readings"]  # scaled anomalies


class Truncation(NamedTuple):
    """The model on its first few EOFs."""

    eofs: Float[np.ndarray, "rank values"]
    prior: Matrix
    step: Matrix
    process_noise: Matrix
    rest_variance: Float[np.ndarray, " values"]
    rest_decay: float  # over a frame

    def filtered(self, readings: Iterable[Reading], inflation: float) -> Float[np.ndarray, " rank"]:
        """Return the state at the last reading."""
        state = np.zeros(len(self.eofs))
        covariance = self.prior
        now = None
        for frame, columns, values in readings:
            for _ in range(0 if now is None else frame - now):
                state = state @ self.step
                covariance = self.step.T @ covariance @ self.step + self.process_noise
            operator = self.eofs[:, columns].astype(float)
            now = frame
            weighted = operator / (inflation * self.rest_variance[columns])
            covariance = np.linalg.solve(np.eye(len(state)) + covariance @ weighted @ operator.T, covariance)
            state = state + covariance @ (weighted @ (values - state @ operator))
        return state

    def evolved(
        self, state: Float[np.ndarray, "*cases rank"], rest: Float[np.ndarray, "*cases values"], frames: int
    ) -> Float[np.ndarray, "frames *cases values"]:
        states = [state]
        for _ in range(frames - 1):
            states.append(states[-1] @ self.step)
        decay = self.rest_decay ** np.arange(frames, dtype=np.float32)
        return np.array(states, np.float32) @ self.eofs + np.multiply.outer(decay, rest)


def _nothing() -> np.ndarray:
    return np.zeros((0, 0))


class LinearInverseModel(AbstractBaseline):
    description: ClassVar = "a linear inverse model with a Kalman filter"

    eofs: Float[np.ndarray, "rank values"] = eqx.field(default_factory=_nothing)
    # Over pairs of frames: of the first with itself, the first with the second, and the second with itself.
    covariances: Float[np.ndarray, "3 rank rank"] = eqx.field(default_factory=_nothing)
    variance: Float[np.ndarray, " values"] = eqx.field(default_factory=_nothing)
    lagged_total: float = 0.0  # the covariance of each value with its next, summed
    for_frames: Float[np.ndarray, "2"] = eqx.field(default_factory=_nothing)  # rank and ridge
    for_sensors: Float[np.ndarray, "counts 3"] = eqx.field(default_factory=_nothing)  # count, rank and inflation

    needs_val: ClassVar = True

    @classmethod
    def learn(cls, whole: TrainingSet, thinned: TrainingSet) -> Self | None:
        from sklearn.utils.extmath import randomized_svd  # slow to load, and no forecast needs it

        study_area = whole.study_area
        size = study_area.climate.mean.size
        pairs = (
            each
            for each in whole.anomalies("train", 2, min(TRAINING_VALUES // size, PAIRS))
            if np.isfinite(each[1]).any()
        )
        if thinned is not whole or not (frames := [_flat(study_area, pair) for pair in pairs]):
            return None
        before, after = np.nan_to_num(np.array(frames), copy=False).swapaxes(0, 1)
        most = min(RANKS[-1], EOF_VALUES // size, *before.shape)
        _, singular, eofs = randomized_svd(before, most, n_iter=4, random_state=0)
        eofs = eofs[: max(np.sum(singular > 1e-4 * singular[0]), 1)]
        first, second = ((each @ eofs.T).astype(float) for each in (before, after))
        covariances = np.stack([first.T @ first, first.T @ second, second.T @ second]) / len(first)
        lagged = float(np.einsum("nv,nv->", before, after, dtype=float)) / len(first)
        model = cls(study_area, eofs, covariances, np.mean(before**2, axis=0, dtype=float), lagged)

        length = whole.dataset.horizon
        ranks = sorted({min(rank, len(eofs)) for rank in RANKS})
        windows = whole.anomalies("val", length, max(VAL_VALUES // (length * size), 2))
        val = np.stack([_flat(study_area, each) for each in windows], axis=1)
        return replace(
            model, for_frames=model._tuned_on_frames(ranks, val), for_sensors=model._tuned_on_sensors(ranks, val[0])
        )

    def forecast(self, observations: Observations, leads: Leads, at: Coordinates) -> Forecast:
        study_area = self.study_area
        readings = self._readings(observations)
        _, columns, values = readings[-1]
        anomaly = np.zeros(len(self.variance), np.float32)
        anomaly[columns] = values
        if len(columns) > WHOLE * np.isfinite(study_area.climate.mean).sum():
            model = self._truncated(int(self.for_frames[0]), self.for_frames[1])
            state = model.eofs @ anomaly
            rest = anomaly - state @ model.eofs
        else:
            sensors = len(columns) / study_area.climate.mean.shape[1]
            _, rank, inflation = min(self.for_sensors, key=lambda row: abs(np.log(row[0] / max(sensors, 1))))
            model = self._truncated(int(rank))
            rest = np.zeros_like(anomaly)
            state = model.filtered(readings, inflation)
            rest[columns] = values - state @ model.eofs[:, columns]

        before, share = np.divmod((leads - observations.leads.max()) / study_area.frame_interval, 1)
        frames = model.evolved(state, rest, int(before.max()) + 2)
        before = before.astype(int)
        anomalies = frames[before] + share[:, None] * (frames[before + 1] - frames[before])
        anomalies = anomalies.reshape(len(leads), *study_area.climate.mean.shape) * study_area.climate.spread
        usual = study_area.climate_at(at).frames(observations.start + leads)
        return Forecast(usual + study_area.frames_at(anomalies + 0 * study_area.climate.mean, at))

    def _truncated(self, rank: int, ridge: float = 0.0) -> Truncation:
        eofs = self.eofs[:rank]
        prior, lagged, later = self.covariances[:, :rank, :rank]
        floor = (ridge + 1e-9) * np.trace(prior) / rank + 1e-30
        step = solve(prior + floor * np.eye(rank), lagged, assume_a="pos")
        process_noise = later - step.T @ lagged - lagged.T @ step + step.T @ prior @ step
        rest = np.maximum(self.variance - np.diag(prior) @ eofs**2, 0)
        decay = np.clip((self.lagged_total - np.trace(lagged)) / max(rest.sum(), 1e-30), -1, 1)
        return Truncation(eofs, prior, step, process_noise, rest + 1e-3 * self.variance.mean() + 1e-30, float(decay))

    def _readings(self, observations: Observations) -> list[Reading]:
        """Move each reading to the nearest training point and frame."""
        study_area = self.study_area
        anomalies = self.study_area.anomalies(observations) / self.study_area.climate.spread
        nodes, sites = map(study_area.charted, (study_area.grid.coordinates, observations.coordinates))
        columns = KDTree(nodes).query(sites)[1][:, None] * anomalies.shape[1] + np.arange(anomalies.shape[1])
        frames = np.round(observations.leads / study_area.frame_interval).astype(int)
        chosen = {frame: (frames == frame)[:, None] & np.isfinite(anomalies) for frame in np.unique(frames).tolist()}
        return [Reading(frame, columns[known], anomalies[known]) for frame, known in chosen.items()]

    def _tuned_on_frames(self, ranks: list[int], val: Float[np.ndarray, "frames windows values"]) -> np.ndarray:
        def error(choice: tuple[int, float]) -> float:
            model = self._truncated(*choice)
            starts = np.nan_to_num(val[0])
            states = starts @ model.eofs.T
            residuals = model.evolved(states, starts - states @ model.eofs, len(val)) - val
            # Windows overlap, so val says the less of a lead the longer it is.
            return float(np.log(np.nansum(residuals[1:] ** 2, axis=(1, 2)) + 1e-30) @ (1 / np.arange(1, len(val))))

        return np.array(min(product(ranks, RIDGES), key=error))

    def _tuned_on_sensors(self, ranks: list[int], val: Float[np.ndarray, "frames values"]) -> np.ndarray:
        """Return a row for each number of sensors, with the rank and the inflation that best recover val from them."""
        rng = np.random.default_rng(0)
        known = np.isfinite(self.study_area.climate.mean)
        points = np.flatnonzero(known.any(axis=1))
        columns_of = np.arange(known.size).reshape(known.shape)
        models = {rank: self._truncated(rank) for rank in ranks}
        choices = list(product(ranks, INFLATIONS))

        def error(rank: int, inflation: float, columns: Int[np.ndarray, " readings"]) -> float:
            model = models[rank]
            operator = model.eofs[:, columns].astype(float)
            weighted = operator / (inflation * model.rest_variance[columns])
            gain = np.linalg.solve(np.eye(len(operator)) + model.prior @ weighted @ operator.T, model.prior @ weighted)
            residuals = (np.nan_to_num(val[:, columns]) @ gain.T).astype(np.float32) @ model.eofs - val
            return float(np.nansum(np.delete(residuals, columns, axis=1) ** 2))

        table = []
        for count in [count for count in SENSORS if 2 * count <= len(points)] or [1]:
            trials = [columns_of[rng.permutation(points)[:count]].ravel() for _ in range(3)]
            errors = [sum(error(*choice, trial) for trial in trials) for choice in choices]
            table.append((count, *choices[np.argmin(errors)]))
        return np.array(table, float)


def _flat(study_area: StudyArea, anomalies: Frames) -> Float[np.ndarray, "frames values"]:
    return (anomalies / study_area.climate.spread).astype(np.float32).reshape(len(anomalies), -1)
