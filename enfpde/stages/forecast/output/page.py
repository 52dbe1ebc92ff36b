"""A forecast as a page: maps of the whole domain, and a time series at each sensor and site."""

import numpy as np

from enfpde.geometry.flat_map import grid_to_draw
from enfpde.report.explorer import MOST_PLACES, FieldMaps, Layer, Scene, Series, Surface, frames_affordable
from enfpde.report.figures import frames_to_show
from enfpde.report.pages import maps_page
from enfpde.report.scenes import interval_of, readings_at, times_of
from enfpde.report.views import View, with_unit
from enfpde.stages.forecast.output.result import Result
from enfpde.stages.forecast.run.prediction import Chosen, Prediction

MOST_READINGS = 20_000  # the latest that the page keeps, which take about a megabyte
LAYER_NAMES = {"mean": "forecast", "std": "spread"}


def forecast_page(result: Result) -> str:
    prediction = result.prediction
    run = prediction.fitted.run
    view = View(run, grid_to_draw(result.whole))
    whole = Surface.of(view)
    dots = _stations(result, view)
    captions = prediction.captions
    request = prediction.request
    layers_of_each = 4 + len(request.quantiles) + len(request.thresholds(prediction.fitted))
    affordable = frames_affordable(len(whole.points), layers_of_each * len(run.dataset["fields"]))
    shown = np.array(list(captions))[frames_to_show(len(captions), max(affordable, 2))]

    layers = list(result.layers(view.grid, shown))
    times, series = _series(result, *(dots or (whole, view.grid.coordinates)), shown)
    fields = []
    for index, (name, unit) in enumerate(run.dataset["fields"].items()):
        own = [
            Layer(
                LAYER_NAMES.get(kind, title),
                "mean" if kind == "quantile" else kind,
                its_unit,
                whole,
                whole.take(values),
            )
            for title, its_unit, kind, field, values in layers
            if field == index
        ]
        fields.append(FieldMaps(name, unit, own, series[index]))
    time_label = "time" if times.dtype.kind == "M" else with_unit("lead", run.clock.time_unit)
    labels = [", ".join(captions[frame].splitlines()) for frame in shown]
    return maps_page(run.name, [Scene("", labels, times, "design" if run.steady else time_label, fields)])


def _stations(result: Result, view: View) -> tuple[Surface, np.ndarray] | None:
    """Return the dots of the sites and then of the sensors, with their coordinates, unless there are none."""
    names = result.site_names(MOST_PLACES // 2)
    at = result.grid.coordinates[: len(names)]
    prediction = result.prediction
    if isinstance(prediction, Prediction) and (start := prediction.inputs.starts[0]).as_read.table:
        sensors = np.unique(start.observations.coordinates, axis=0)
        at = np.vstack([at, sensors[:: -(-2 * len(sensors) // MOST_PLACES)]])
    return (Surface.of_places(view, at, names=names), at) if len(at) else None


def _series(result: Result, surface: Surface, at: np.ndarray, shown: Chosen) -> tuple[np.ndarray, list[Series]]:
    """Return the times of the frames, and for each field its series on a surface whose points lie `at` some places."""
    prediction = result.prediction
    forecast = prediction.forecast(at, prediction.request.error_bars, shown)
    interval = interval_of(forecast)
    times = np.arange(len(forecast.mean), dtype=float)
    readings: list = [None] * forecast.mean.shape[2]
    if isinstance(prediction, Prediction):
        start = prediction.inputs.starts[0]
        latest = slice(-(MOST_READINGS // len(readings)), None)
        observations = start.observations.only(latest)
        leads = np.append(start.timeline.wanted[shown], observations.leads)
        times, read = np.split(
            times_of(prediction.fitted.run, observations.start, leads, start.timeline.origin), [len(times)]
        )
        if surface.kind == "dots":
            pairs = zip(observations.values.T, prediction.flags[0].faults[latest].T > 0, strict=True)
            readings = [readings_at(at, observations, read, values, faults) for values, faults in pairs]
    series = []
    for index, own in enumerate(readings):
        band = None if interval is None else np.array([surface.take(end[..., index]) for end in interval])
        series.append(Series(surface, {"forecast": surface.take(forecast.mean[..., index])}, band, own))
    return times, series
