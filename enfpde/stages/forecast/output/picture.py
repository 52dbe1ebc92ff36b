"""A forecast as maps of the whole domain, with its sensors, and as time series at its sites."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from enfpde.geometry.flat_map import grid_to_draw
from enfpde.geometry.grid import Grid
from enfpde.geometry.places import place_numbers
from enfpde.report.figures import MapLayer, SiteSeries, frames_to_show, maps
from enfpde.report.film import film, save_animation
from enfpde.report.scenes import arrows_of, interval_of
from enfpde.report.views import Marks, View, with_unit
from enfpde.stages.forecast.output.page import forecast_page
from enfpde.stages.forecast.output.result import Result
from enfpde.stages.forecast.run.prediction import Prediction, as_stamps

ANIMATION_FRAMES = 240  # a minute of it
ANIMATION_DPI = 90  # lower than that of a still picture, since the frames are many
MOST_SERIES = 12  # that fit under the maps


def picture(result: Result) -> Figure:
    view = _view(result)
    layers, labels = _frames(result, view.grid, view.is_line)
    return maps(view, layers, labels, view.run.name, list(_marks(result)), list(_series(result))[:MOST_SERIES])


def save_picture(result: Result, path: Path) -> None:
    if path.suffix.lower() == ".html":
        path.write_text(forecast_page(result), encoding="utf-8")
        return
    if path.suffix.lower() != ".gif":
        picture(result).savefig(path)
        return
    view = _view(result)
    layers, labels = _frames(result, view.grid, True)
    save_animation(path, film(view, layers, labels, view.run.name, list(_marks(result)), ANIMATION_DPI))


def _view(result: Result) -> View:
    return View(result.prediction.fitted.run, grid_to_draw(result.whole))


def _frames(result: Result, grid: Grid, many: bool) -> tuple[list[MapLayer], list[str]]:
    """Return the layers of the frames to show, and their captions. An animation or a line shows `many`."""
    captions = result.prediction.captions
    chosen = frames_to_show(len(captions), ANIMATION_FRAMES) if many else frames_to_show(len(captions))
    shown = np.array(list(captions))[chosen]
    layers = [layer for layer in result.layers(grid, shown) if layer.kind != "quantile"]
    means = np.stack([layer.values for layer in layers if layer.kind == "mean"], axis=-1)
    arrows = arrows_of(result.prediction.fitted.run, means)
    drawn = [MapLayer(name, unit, kind, values, arrows.get(name)) for name, unit, kind, _, values in layers]
    return drawn, [captions[frame] for frame in shown]


def _marks(result: Result) -> Iterator[Marks]:
    """Yield the sensors, those of them whose last reading was set aside, and the first few sites."""
    prediction = result.prediction
    if isinstance(prediction, Prediction):
        start = prediction.inputs.starts[0]
        readings = start.observations
        if start.as_read.table:
            yield Marks("sensor", "sensor", np.unique(readings.coordinates, axis=0))
        latest = pd.Series(readings.leads).groupby(place_numbers(readings.coordinates)).transform("max")
        still_faulty = prediction.flags[0].faults.any(axis=1) & (readings.leads == latest.to_numpy())
        yield Marks("rejected", "its last reading was set aside", np.unique(readings.coordinates[still_faulty], axis=0))
    if names := result.site_names(MOST_SERIES):
        yield Marks("site", "site", result.grid.coordinates[: len(names)], names)


def _series(result: Result) -> Iterator[SiteSeries]:
    prediction = result.prediction
    names = result.site_names(MOST_SERIES)
    frames = np.array(list(result.prediction.captions))
    if not (isinstance(prediction, Prediction) and names and len(frames) > 1):
        return
    forecast = prediction.forecast(result.grid.coordinates[: len(names)], prediction.request.error_bars, frames)
    band = interval_of(forecast)
    timeline = prediction.inputs.starts[0].timeline
    times = timeline.wanted - timeline.origin
    if timeline.dates is not None and (stamps := as_stamps(timeline.dates)).dtype.kind == "M":
        times = stamps
    for site, name in enumerate(names):
        for index, field in enumerate(prediction.fitted.run.dataset["fields"].items()):
            own = None if band is None else band[:, :, site, index]
            yield SiteSeries(name, with_unit(*field), times[frames], forecast.mean[:, site, index], own)
