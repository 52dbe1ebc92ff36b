"""Kriging of the latest readings, with an exponential covariance and a nugget that maximise the likelihood.

Where training had values, it is simple kriging of the anomalies. Elsewhere the climate is unknown, and it is ordinary
kriging of the readings themselves. The anomaly then fades as in damped persistence.
"""

from typing import ClassVar, NamedTuple, Self

import equinox as eqx
import numpy as np
import scipy
from jaxtyping import Float
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from enfpde.baselines.base import AbstractMemoryless, TrainingSet
from enfpde.data.damping import Damping
from enfpde.data.observations import Leads, Observations
from enfpde.geometry.grid import Coordinates
from enfpde.geometry.regridding import SAME_POINT
from enfpde.inference.forecast import Forecast

FITTED_POINTS = 150  # since the variogram's likelihood factorises their covariance at each step
FITTED_FRAMES = 512  # enough for its three parameters
ALL_AT_ONCE = 400  # readings. From more, each point takes its nearest few.
NEIGHBOURS = 16  # beyond which nearer readings screen off the others
POINTS_AT_ONCE = 4096  # which bounds the memory
UNKNOWN_MEAN = 1e3  # its variance, in sills

Places = Float[np.ndarray, "points chart"]


class Variogram(NamedTuple):
    sill: float
    length: float
    nugget: float  # in sills
    level: float  # the variance of a mean that all points share, in sills

    @classmethod
    def fitted(cls, places: Places, frames: Float[np.ndarray, "frames points"], level: float) -> Self:
        distances = cdist(places, places)
        sample = frames.T @ frames / len(frames) + 1e-30 * np.eye(len(places))
        typical = max(np.median(distances), SAME_POINT)

        def candidate(logs: np.ndarray) -> tuple[float, Self]:
            """Score a length and a nugget. The best sill follows from those two."""
            shape = cls(1.0, typical * np.exp(logs[0]), np.exp(logs[1]), level)
            factor = cho_factor(shape.among(distances))
            sill = np.trace(cho_solve(factor, sample)) / len(places)
            return np.log(sill) + 2 * np.log(np.diag(factor[0])).mean(), shape._replace(sill=sill)

        options = {"maxfev": 50, "initial_simplex": [[0, -2], [-1, -2], [0, -3.5]]}
        best = scipy.optimize.minimize(
            lambda logs: candidate(logs)[0], [0, -2], method="Nelder-Mead", bounds=[(-6, 4), (-12, 4)], options=options
        )
        return candidate(best.x)[1]

    def between(self, distances: np.ndarray) -> np.ndarray:
        """Return the correlation, with the nugget where places are the same."""
        return np.exp(-distances / self.length) + self.level + self.nugget * (distances == 0)

    def among(self, distances: np.ndarray) -> np.ndarray:
        return np.exp(-distances / self.length) + self.level + self.nugget * np.eye(distances.shape[-1])

    def krige(self, known: Places, values: Float[np.ndarray, " known"], at: Places) -> Float[np.ndarray, " points"]:
        if len(known) <= ALL_AT_ONCE:
            weights = cho_solve(cho_factor(self.among(cdist(known, known))), values)
            return np.concatenate([self.between(cdist(part, known)) @ weights for part in _parts(at)])
        tree = KDTree(known)
        distances, nearest = tree.query(at)
        result = values[nearest]
        new = np.flatnonzero(distances > 0)
        for part in _parts(new):
            distances, near = tree.query(at[part], NEIGHBOURS)
            among = self.among(np.linalg.norm(known[near][:, None] - known[near][:, :, None], axis=-1))
            result[part] = np.sum(self.between(distances) * np.linalg.solve(among, values[near, None])[..., 0], axis=1)
        return result


class DampedKriging(AbstractMemoryless):
    description: ClassVar = "a kriged map of the last readings, fading towards climatology"
    forecasts: ClassVar = False

    variograms: Float[np.ndarray, "channels 2 4"] = eqx.field(default_factory=lambda: np.zeros(0))  # simple, ordinary
    damping: Damping = eqx.field(default_factory=lambda: Damping(np.zeros((0, 0))))

    @classmethod
    def learn(cls, whole: TrainingSet, thinned: TrainingSet) -> Self:
        study_area = thinned.study_area
        rng = np.random.default_rng(0)
        variograms = []
        chosen = [
            rng.permutation(np.flatnonzero(known))[:FITTED_POINTS] for known in np.isfinite(study_area.climate.mean).T
        ]
        frames = [
            [frame[0, points, channel] for channel, points in enumerate(chosen)]
            for frame in thinned.anomalies("train", 1, FITTED_FRAMES)
        ]
        for channel, (points, samples) in enumerate(zip(chosen, zip(*frames, strict=True), strict=True)):
            places = study_area.charted(study_area.grid.coordinates[points])
            anomalies = np.array(samples) / study_area.climate.spread[channel]
            readings = anomalies + study_area.climate.mean[points, channel] / study_area.climate.spread[channel]
            level = np.nansum(readings, axis=1) / np.maximum(np.isfinite(readings).sum(axis=1), 1)
            simple = Variogram.fitted(places, np.nan_to_num(anomalies), 0.0)
            variograms.append(
                [simple, Variogram.fitted(places, np.nan_to_num(readings - level[:, None]), UNKNOWN_MEAN)]
            )
        return cls(whole.study_area, np.array(variograms), thinned.damping)

    def from_frame(self, observations: Observations, leads: Leads, at: Coordinates) -> Forecast:
        study_area = self.study_area
        climate = study_area.climate_at(at)
        sites = study_area.charted(observations.coordinates)
        places = study_area.charted(at)
        trained = study_area.trained_at(at)
        anomalies = study_area.anomalies(observations)
        (usual,) = climate.frames(np.array([observations.start]))
        start = np.zeros(usual.shape)
        for channel, pair in enumerate(self.variograms):
            values = observations.values[:, channel].astype(float)
            seen = np.isfinite(values)
            if not seen.any():
                continue
            # A place with a climate of its own gets simple kriging of the anomalies, and a new one ordinary kriging.
            simple, ordinary = (Variogram(*each) for each in pair)
            old = trained[:, channel]
            mean = values[seen].mean()
            start[old, channel] = simple.krige(sites[seen], anomalies[seen, channel], places[old])
            start[~old, channel] = mean + ordinary.krige(sites[seen], values[seen] - mean, places[~old])
            start[~old, channel] -= usual[~old, channel]
        damping = self.damping.at(leads / study_area.frame_interval)
        return Forecast(climate.frames(observations.start + leads) + damping * start)


def _parts(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, len(rows) // POINTS_AT_ONCE + 1)
