"""How far a model's whole forecast is from commuting with a motion."""

import numpy as np

from enfpde.data.observations import Leads, Observations
from enfpde.geometry.base import Motion
from enfpde.geometry.grid import Coordinates
from enfpde.inference.forecaster import AbstractForecaster
from enfpde.report.metrics import finite_or_none


def equivariance_error(
    forecaster: AbstractForecaster, observations: Observations, leads: Leads, at: Coordinates
) -> float | None:
    """Move the observations, forecast, move back and compare: an RMS, relative to that of the scaled forecast.

    The motion is one that permutes the model's initial poses. If only the identity does, there is no figure.
    """
    normaliser = forecaster.normaliser
    model = forecaster.model
    motions = model.motions
    if len(motions.shift) == 1:
        return None
    scaled = normaliser.sample(observations)
    plain = normaliser.plain()
    values = np.where(scaled.weights, scaled.values, np.nan)
    conditions = observations.conditions

    def forecast(motion: Motion) -> np.ndarray:
        rotation, shift = map(np.asarray, motion)
        domain = normaliser.study_area.domain
        schedule = conditions.forcing
        turn = np.eye(values.shape[1])
        for vector in normaliser.vectors:
            turn[np.ix_(vector, vector)] = rotation

        def moved(coordinates: Coordinates) -> Coordinates:
            return domain.coordinates(domain.embed(coordinates) @ rotation.T + shift)

        forcing = schedule and schedule._replace(coordinates=moved(schedule.coordinates))
        readings = observations._replace(
            coordinates=moved(observations.coordinates),
            values=np.where(np.isnan(values) @ (abs(turn.T) > 1e-6), np.nan, np.nan_to_num(values) @ turn.T),
            conditions=conditions._replace(coordinates=moved(conditions.coordinates), forcing=forcing),
        )
        return model.carried_by(motion).forecaster(plain).means_only().forecast(readings, leads, moved(at)).mean @ turn

    identity, motion = (Motion(motions.rotation[index], motions.shift[index]) for index in (0, -1))
    here = forecast(identity)
    there = forecast(motion)
    return finite_or_none(np.sqrt(np.mean((there - here) ** 2) / (np.mean(here**2) + 1e-30)))
