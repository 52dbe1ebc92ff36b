"""How far a whole forecast is from commuting with a motion."""

import numpy as np

from enfpde.forecaster import Coordinates, Leads, Observations
from enfpde.geometry.base import Motion
from enfpde.model.base import ModelForecaster
from enfpde.report.metrics import finite_or_none


def equivariance_error(
    forecaster: ModelForecaster, observations: Observations, leads: Leads, at: Coordinates
) -> float | None:
    """Move the observations, forecast, move back and compare: an RMS, relative to that of the scaled forecast.

    The motion is one that permutes the model's initial poses. If only the identity does, there is no figure.
    """
    motions, domain = forecaster.model.motions, forecaster.model.geometry.domain
    if len(motions.shift) == 1:
        return None
    motion = Motion(motions.rotation[-1], motions.shift[-1])

    def move(coordinates: Coordinates) -> Coordinates:
        return domain.coordinates(domain.embed(coordinates) @ np.asarray(motion.rotation).T + np.asarray(motion.shift))

    moved = observations._replace(coordinates=move(observations.coordinates))
    there = forecaster.carried_by(motion).forecast(moved, leads, move(at)).mean
    here = forecaster.forecast(observations, leads, at).mean
    here, there = (forecaster.scaling.to_model(values, at) for values in (here, there))
    return finite_or_none(np.sqrt(np.mean((there - here) ** 2) / np.mean(here**2)))
