"""A forecast as maps of the whole domain, with its sensors, and as time series at its sites."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from enfpde.geometry.flat_map import filled
from enfpde.geometry.grid import Grid
from enfpde.geometry.places import place_numbers
from enfpde.report.figures import Layer, Series, film, frames_to_show, maps, save_animation
from enfpde.report.scenes import arrows_of
from enfpde.report.views import Marks, View, with_unit
from enfpde.stages.forecast.prediction import Prediction, as_stamps
from enfpde.stages.forecast.result import Result

ANIMATION_FRAMES = 240
MOST_SERIES = 12


def picture(result: Result) -> Figure:
    view = _view(result)
    layers, labels = _frames(result, view.grid, view.is_line)
    return maps(view, layers, labels, view.run.name, list(_marks(result)), list(_series(result))[:MOST_SERIES])


def save_picture(result: Result, path: Path) -> None:
    if path.suffix.lower() != ".gif":
        picture(result).savefig(path)
        return
    view = _view(result)
    layers, labels = _frames(result, view.grid, True)
    save_animation(path, *film(view, layers, labels, view.run.name, list(_marks(result))), len(labels))


def _view(result: Result) -> View:
    return View(result.prediction.contents.run, filled(result.whole))


def _frames(result: Result, grid: Grid, many: bool) -> tuple[list[Layer], list[str]]:
    captions, run = result.prediction.captions, result.prediction.contents.run
    shown = np.array(list(captions))[frames_to_show(len(captions), *[ANIMATION_FRAMES] * many)]
    layers = [layer for layer in result.layers(grid, shown) if layer.kind != "quantile"]
    arrows = arrows_of(run, np.stack([each.values for each in layers if each.kind == "mean"], axis=-1))
    drawn = [Layer(name, unit, kind, values, arrows.get(name)) for name, unit, kind, _, values in layers]
    return drawn, [captions[frame] for frame in shown]


def _marks(result: Result) -> Iterator[Marks]:
    if isinstance(prediction := result.prediction, Prediction):
        readings, faulty = prediction.readings.starts[0].observations, prediction.flags[0].faults.any(axis=1)
        if prediction.readings.starts[0].found.table:
            yield Marks("sensor", "sensor", np.unique(readings.coordinates, axis=0))
        latest = pd.Series(readings.leads).groupby(place_numbers(readings.coordinates)).transform("max")
        still_faulty = readings.coordinates[faulty & (readings.leads == latest.to_numpy())]
        yield Marks("rejected", "its last reading was set aside", np.unique(still_faulty, axis=0))
    if names := _names(result):
        yield Marks("site", "site", result.grid.coordinates[: len(names)], names)


def _names(result: Result) -> Sequence[str]:
    """Of the first few sites."""
    sites = result.sites
    if sites is None or sites.like is not None or sites.mesh.cells is not None or sites.times is not None:
        return ()
    labels = sites.labels
    return list(map(str, labels.iloc[:, 0] if labels.size else range(1, len(result.grid.coordinates) + 1)))[
        :MOST_SERIES
    ]


def _series(result: Result) -> Iterator[Series]:
    prediction, names, frames = result.prediction, _names(result), np.array(list(result.prediction.captions))
    if not (isinstance(prediction, Prediction) and names and len(frames) > 1):
        return
    forecast = prediction.forecast(result.grid.coordinates[: len(names)], prediction.request.error_bars, frames)
    band = forecast.distribution and np.array([forecast.distribution.quantile(level) for level in (0.05, 0.95)])
    timeline = prediction.readings.starts[0].timeline
    times = timeline.wanted - timeline.origin
    if timeline.dates is not None and (stamps := as_stamps(timeline.dates)).dtype.kind == "M":
        times = stamps
    for site, name in enumerate(names):
        for index, field in enumerate(prediction.contents.run.dataset["fields"].items()):
            own = None if band is None else band[:, :, site, index]
            yield Series(name, with_unit(*field), times[frames], forecast.mean[:, site, index], own)
