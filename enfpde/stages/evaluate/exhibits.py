"""The pictures of a report that take forecasts of their own."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from enfpde.data.windows import evenly
from enfpde.geometry.flat_map import grid_to_draw
from enfpde.models.fitted_run import FittedRun
from enfpde.report import film
from enfpde.report.figures import COLUMNS, MapLayer, frames_to_show, lead_label, maps
from enfpde.report.pages import Picture, Slideshow
from enfpde.report.run_page import Exhibits
from enfpde.report.scenes import comparison
from enfpde.report.views import Marks, View
from enfpde.stages.evaluate.cases import Case, Cases

REEL_PICTURES = 40  # on a page, which then stays under 5 MB
REEL_FRAMES = 12  # in each slideshow
SLIDE_DPI = 110  # lower than that of other pictures, since slides are many
MAPPED_FIELDS = 6  # whose errors get a map, as many as a page can show
MAPPED_WINDOWS = 32  # over which those errors are averaged


@dataclass(frozen=True)
class Gallery:
    fitted: FittedRun
    cases: Cases

    def exhibits(self, fractions: list[float]) -> Exhibits:
        shares = list(dict.fromkeys([1.0, fractions[-1]]))
        fields = min(len(self.fitted.lift.fields), MAPPED_FIELDS)
        frames = min(REEL_PICTURES // (len(shares) * fields), REEL_FRAMES)
        return Exhibits([reel for share in shares for reel in self._reels(share, frames)], self._error_map())

    def panels(self, fraction: float) -> Picture:
        """Truth, forecast and error of the first test window."""
        view, fields, labels, marks = self._example(fraction, COLUMNS)
        title = f"{self.fitted.run.name}: the first test window, from {100 * fraction:g}% of the points"
        return Picture.of(title, maps(view, [layer for layers in fields for layer in layers[:3]], labels, title, marks))

    def _reels(self, fraction: float, frames: int) -> Iterator[Slideshow]:
        view, fields, labels, marks = self._example(fraction, frames)
        readings = f", from {100 * fraction:g}% of the points" if fraction < 1 else ""
        for name, layers in zip(self.fitted.lift.fields, fields, strict=False):
            title = f"{name} in the first test case{readings}"
            if view.is_line:  # whose one picture shows every lead
                figure = maps(view, layers, labels, "", marks)
                figure.set_dpi(SLIDE_DPI)
                yield Slideshow.of(title, [title], film.render(figure))
            else:
                captions = [", ".join(label.splitlines()) for label in labels]
                yield Slideshow.of(title, captions, film.film(view, layers, labels, "", marks, SLIDE_DPI))

    def _example(self, fraction: float, frames: int) -> tuple[View, list[list[MapLayer]], list[str], list[Marks]]:
        fitted = self.fitted
        case = next(self.cases.of("test", fraction))
        own = View(fitted.run, case.grid)
        view = View(fitted.run, grid_to_draw(case.grid))
        shown = frames_to_show(len(case.leads), len(case.leads) if view.is_line else frames)
        at_truth, *whole = (
            fitted.forecast(fitted.forecaster, case.observations, case.leads[shown], grid.coordinates)
            for grid in dict.fromkeys([own.grid, view.grid])
        )
        layers = comparison(case.truth[shown], at_truth.mean, own, whole[0] if whole else at_truth, view)
        sensors = [Marks("sensor", "sensor", np.unique(case.observations.coordinates, axis=0))] * (fraction < 1)
        return view, list(islice(layers, MAPPED_FIELDS)), [self._label(case, frame) for frame in shown], sensors

    def _label(self, case: Case, frame: int) -> str:
        run = self.fitted.run
        now = case.observations.start + case.leads[[frame]]
        date = f"{run.clock.dates(now)[0]:%Y-%m-%d %H:%M}\n" if run.clock.epoch else ""
        return "" if run.steady else date + lead_label(case.leads[frame] - case.leads[0], run.clock.time_unit)

    def _error_map(self) -> Picture | None:
        layout = self.cases.dataset.layout
        fitted = self.fitted
        if layout.own_meshes or layout.moving:
            return None
        squares, counts = np.zeros((2, len(layout.grid.coordinates), len(layout.fields)))
        for observations, leads, truth, grid in self.cases.of(
            "test", 1.0, evenly(self.cases.windows("test"), MAPPED_WINDOWS)
        ):
            residuals = (
                fitted.forecast(fitted.forecaster.means_only(), observations, leads, grid.coordinates).mean - truth
            )
            residuals = residuals[min(len(leads) - 1, 1) :].astype(float)
            squares = squares + np.nansum(residuals**2, axis=0)
            counts = counts + np.isfinite(residuals).sum(axis=0)
        errors = np.sqrt(squares / np.where(counts, counts, np.nan)).T
        layers = [
            MapLayer(f"RMSE of {name}", unit, "std", each[None])
            for (name, unit), each in zip(layout.fields.items(), errors, strict=True)
        ]
        caption = "The error at each point, over all leads."
        return Picture.of(caption, maps(View(fitted.run, layout.grid), layers[:MAPPED_FIELDS], [""], ""))
