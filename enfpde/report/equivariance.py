"""How far a model's whole forecast is from commuting with a motion."""

import numpy as np

from enfpde.forecaster import Coordinates, Leads, Observations
from enfpde.geometry.base import Motion
from enfpde.inference.forecaster import ModelForecaster
from enfpde.inference.model import AbstractModel, Drivers, Snapshot
from enfpde.report.metrics import finite_or_none


def equivariance_error(
    forecaster: ModelForecaster, observations: Observations, leads: Leads, at: Coordinates
) -> float | None:
    """Move the observations, forecast, move back and compare: an RMS, relative to that of the scaled forecast.

    The motion is one that permutes the model's initial poses. If only the identity does, there is no figure.
    """
    normaliser, model, motions = forecaster.normaliser, forecaster.model, forecaster.model.motions
    if len(motions.shift) == 1:
        return None
    observed, static = normaliser.sample(observations), normaliser.static_fields(observations.conditions)
    scalars, times = (
        normaliser.scalars(observations.conditions.parameters, observations.start),
        leads / normaliser.world.frame_interval,
    )

    def forecast(model: AbstractModel, motion: Motion) -> np.ndarray:
        rotation, shift = map(np.asarray, motion)
        sensors, places, points = (
            each @ rotation.T + shift for each in (observed.points, static.points, normaliser.embed(at))
        )
        drivers = Drivers(model.summarise(static._replace(points=places)), scalars)
        (state,) = model.assimilate([Snapshot(0.0, observed._replace(points=sensors))], drivers, spread=False)
        return model.predict(state, drivers, times.round(6), np.asarray(points)).mean

    identity, motion = (Motion(motions.rotation[index], motions.shift[index]) for index in (0, -1))
    here, there = forecast(model, identity), forecast(model.carried_by(motion), motion)
    return finite_or_none(np.sqrt(np.mean((there - here) ** 2) / (np.mean(here**2) + 1e-30)))
