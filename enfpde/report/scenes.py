"""What a picture shows of a run's fields."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from enfpde.data.clock import as_stamps
from enfpde.data.observations import Frames, Leads, Observations
from enfpde.geometry.grid import Coordinates
from enfpde.geometry.places import find_places
from enfpde.geometry.vectors import components_of
from enfpde.inference.forecast import Forecast
from enfpde.report.explorer import Readings
from enfpde.report.figures import MapLayer
from enfpde.report.views import View
from enfpde.workspace.runs import Run


def arrows_of(run: Run, frames: Frames) -> dict[str, Float[np.ndarray, "2 frames points"]]:
    """Return the first two components of each vector, under the names of both."""
    fields = list(run.dataset["fields"])
    found = dict[str, np.ndarray]()
    for vector in run.dataset["vectors"]:
        names = components_of(vector)[:2]
        signed = [frames[..., fields.index(name)] * (1 if name in vector else -1) for name in names]
        found |= dict.fromkeys(names, np.array(signed))
    return found


def comparison(truth: Frames, at_truth: Frames, own: View, forecast: Frames, view: View) -> Iterator[list[MapLayer]]:
    """Yield the truth, forecast and error of each field. The `forecast` lies on `view`, and the rest on `own`."""
    true_arrows = arrows_of(view.run, truth)
    arrows = arrows_of(view.run, forecast)
    means = np.where(np.isnan(truth).all(axis=0), np.nan, forecast) if view.grid is own.grid else forecast
    for index, (name, unit) in enumerate(view.run.dataset["fields"].items()):
        true = truth[..., index]
        mean = means[..., index]
        shared = np.append(own.shown(true), view.shown(mean))
        yield [
            MapLayer(f"{name}, truth", unit, "mean", true, true_arrows.get(name), own, shared),
            MapLayer(f"{name}, forecast", unit, "mean", mean, arrows.get(name), None, shared),
            MapLayer("error", unit, "error", at_truth[..., index] - true, None, own),
        ]


def interval_of(forecast: Forecast) -> Float[np.ndarray, "2 frames points fields"] | None:
    """Return the ends of the 90% interval, if the forecast has error bars."""
    distribution = forecast.distribution
    return None if distribution is None else np.array([distribution.quantile(level) for level in (0.05, 0.95)])


def times_of(run: Run, start: float, leads: Leads, origin: float) -> np.ndarray:
    """Return leads from a `start` as dates where the run's clock gives everyday ones, and else since the `origin`."""
    if run.clock.epoch and np.isfinite(start):
        dates = as_stamps(run.clock.dates(start + leads))
        if dates.dtype.kind == "M":
            return dates
    return leads - origin


def readings_at(
    at: Coordinates, observations: Observations, times: np.ndarray, values: np.ndarray, rejected: np.ndarray
) -> Readings:
    """Return those readings of one field that were taken `at` some places."""
    cells = find_places(observations.coordinates, at)
    kept = (cells >= 0) & np.isfinite(values)
    return Readings(cells[kept], times[kept], values[kept], rejected[kept])
