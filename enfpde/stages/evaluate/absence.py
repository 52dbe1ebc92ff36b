"""How the model does at places whose readings it is not given."""

import numpy as np
from scipy.spatial import KDTree

from enfpde.configuration.settings import Tree
from enfpde.data.windows import evenly
from enfpde.inference.distribution import HALF_WIDTH_90
from enfpde.inference.forecaster import AbstractForecaster
from enfpde.models.fitted_run import FittedRun
from enfpde.report.learned import distance_unit, distances
from enfpde.report.metrics import Score
from enfpde.stages.evaluate.cases import Cases

LEFT_OUT = 5  # every so-manyth station
# This and the next three size the trial of the coverage by distance.
WINDOWS = 24
SENSORS = 16
POINTS = 1024
BANDS = 5


def scores_left_out(fitted: FittedRun, model: AbstractForecaster, cases: Cases) -> Tree:
    """Return the error and the coverage at stations whose readings the model does not get. They take turns."""
    at = cases.dataset.layout.grid.coordinates
    score = Score(fitted.lift.fields, cases.length)
    for turn, (observations, leads, truth, grid) in enumerate(cases.of("test", 1.0)):
        out = ((np.arange(len(at)) + turn) % LEFT_OUT == 0) & ~cases.dataset.withheld
        given = KDTree(at[out]).query(observations.coordinates)[0] > 0
        if out.any() and given.any():
            forecast = fitted.forecast(model, observations.only(given), leads, at)
            score.add(forecast, np.where(out[:, None], truth, np.nan), grid.weights)
    if not score.sums:
        return {}
    channels = {
        field: {
            "mse_left_out": score.of_field("error", index),
            "coverage_90_left_out": score.of_field("covered", index),
        }
        for index, field in enumerate(score.fields)
    }
    return {"coverage_90_left_out": score.summary()["coverage_90"], "channels": channels}


def coverage_by_distance(fitted: FittedRun, model: AbstractForecaster, cases: Cases) -> Tree | None:
    """Return the coverage of a map from a few random sensors, in bands of distance with equally many points."""
    rng = np.random.default_rng(0)
    places = fitted.geometry.domain.places
    covered = []
    spans = []
    order = rng.permutation(len(cases.dataset.layout.grid.coordinates))
    for observations, leads, truth, grid in cases.of("test", 1.0, evenly(cases.windows("test"), WINDOWS)):
        latest = observations.latest()
        scored = order[order < len(grid.coordinates)][:POINTS]
        sensors = latest.only(np.sort(rng.permutation(len(latest.values))[: min(SENSORS, -(-len(latest.values) // 2))]))
        at = grid.coordinates[scored]
        mean, std, _ = fitted.forecast(model, sensors, 0 * leads[:1], grid.coordinates).at(scored)
        if std is None:
            return None
        nearest = sensors.coordinates[KDTree(places(sensors.coordinates)).query(places(at))[1]]
        apart = np.broadcast_to(distances(fitted, at, nearest)[:, None], mean[0].shape)
        known = np.isfinite(truth[0, scored]) & (apart > 0)
        covered.append((abs(mean[0] - truth[0, scored]) <= HALF_WIDTH_90 * std[0])[known])
        spans.append(apart[known])
    inside = np.concatenate(covered)
    apart = np.concatenate(spans)
    bands = [band for band in np.array_split(np.argsort(apart), BANDS) if len(band)]
    found = {"distance": [float(np.median(apart[band])) for band in bands], "unit": distance_unit(fitted)}
    return found | {"coverage_90": [float(inside[band].mean()) for band in bands]} if bands else None
