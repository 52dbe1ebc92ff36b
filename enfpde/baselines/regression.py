"""For a steady study: the field as a linear function of the parameters, by least squares at each point."""

from typing import ClassVar, Self

import equinox as eqx
import numpy as np
from jaxtyping import Float

from enfpde.baselines.base import AbstractBaseline, TrainingSet
from enfpde.data.observations import Leads, Observations
from enfpde.geometry.grid import Coordinates
from enfpde.inference.forecast import Forecast


class LinearRegression(AbstractBaseline):
    description: ClassVar = "a linear regression on the parameters"
    steady: ClassVar = (True,)

    usual: Float[np.ndarray, " parameters"] = eqx.field(default_factory=lambda: np.zeros(0))
    slopes: Float[np.ndarray, "parameters points channels"] = eqx.field(default_factory=lambda: np.zeros(0))

    @classmethod
    def learn(cls, whole: TrainingSet, thinned: TrainingSet) -> Self | None:
        train = whole.dataset.splits["train"]
        if not train.parameters.size:
            return None
        departures = np.nan_to_num(train.parameters - (usual := np.nanmean(train.parameters, axis=0)))
        scales = departures.std(axis=0) + 1e-30
        shares = np.linalg.pinv(departures / scales, 1e-6).T / scales
        anomalies = (np.nan_to_num(frames[0]) for frames in whole.anomalies("train", 1, len(train)))
        slopes = sum((np.multiply.outer(*each) for each in zip(shares, anomalies, strict=True)), np.zeros(1))
        return cls(whole.study_area, usual, slopes.astype(np.float32))

    def forecast(self, observations: Observations, leads: Leads, at: Coordinates) -> Forecast:
        departures = np.nan_to_num(observations.conditions.parameters - self.usual)
        field = self.study_area.climate.mean + np.tensordot(departures, self.slopes, 1)
        return Forecast(np.repeat(self.study_area.frames_at(field[None], at), len(leads), axis=0))
