"""The maps of a report, which take forecasts of their own."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np
from jaxtyping import Float, Int

from enfpde.data.observations import Observations
from enfpde.data.windows import evenly
from enfpde.geometry.flat_map import grid_to_draw
from enfpde.geometry.grid import Grid
from enfpde.inference.filtering import AbstractFilter
from enfpde.inference.forecast import Forecast
from enfpde.models.fitted_run import FittedRun
from enfpde.report.explorer import MOST_PLACES, FieldMaps, Layer, Scene, Series, Surface, frames_affordable
from enfpde.report.figures import COLUMNS, frames_to_show, lead_label, maps
from enfpde.report.pages import Picture
from enfpde.report.scenes import comparison, interval_of, readings_at, times_of
from enfpde.report.views import Marks, View, with_unit
from enfpde.stages.evaluate.cases import Case, Cases

MAPPED_FIELDS = 6  # as many as a page can hold
MAPPED_WINDOWS = 32  # over which the bias and the RMSE at each point are taken
SHOWN_CASES = 3  # from whole frames, if the page has room for them
SHOWN_FRAMES = (6, 25)  # of a case: the fewest before cases are left out, and the most
SAMPLED_WINDOWS = 12  # of train, for the variograms
SAMPLED_FRAMES = 12  # in each of those


@dataclass(frozen=True)
class Gallery:
    fitted: FittedRun
    cases: Cases

    def scenes(self, fractions: list[float]) -> list[Scene]:
        """Return some test cases from whole frames, and the first from each share of the points."""
        first = next(self.cases.of("test", 1.0))
        own, whole = (len(surface.points) for surface in self._surfaces(first.grid))
        values = min(len(self.fitted.lift.fields), MAPPED_FIELDS) * (4 * own + 2 * whole)
        room = frames_affordable(values, 1) // min(SHOWN_FRAMES[0], len(first.leads)) - len(fractions) + 1
        windows = evenly(self.cases.windows("test"), int(np.clip(room, 1, SHOWN_CASES)))
        chosen = [(case, 1.0) for case in self.cases.of("test", 1.0, [*windows, *self.cases.windows("test")[:1]])]
        chosen = chosen[: len(windows)] + [(next(self.cases.of("test", share)), share) for share in fractions[1:]]
        frames = int(np.clip(frames_affordable(values, 1, len(chosen)), 2, SHOWN_FRAMES[1]))
        return [self._scene(number, case, share, frames) for number, (case, share) in enumerate(chosen, 1)]

    def panels(self, fraction: float) -> Picture:
        """Draw the truth, forecast and error of the first test window."""
        case = next(self.cases.of("test", fraction))
        own, view = (surface.view for surface in self._surfaces(case.grid))
        shown = frames_to_show(len(case.leads), len(case.leads) if view.is_line else COLUMNS)
        at_truth, on_map = self._forecasts(case, shown)
        fields = islice(comparison(case.truth[shown], at_truth.mean, own, on_map.mean, view), MAPPED_FIELDS)
        sensors = [Marks("sensor", "sensor", np.unique(case.observations.coordinates, axis=0))] if fraction < 1 else []
        title = f"{self.fitted.run.name}: the first test window, from {100 * fraction:g}% of the points"
        labels = [self._label(case, frame) for frame in shown]
        return Picture.of(title, maps(view, [layer for layers in fields for layer in layers], labels, title, sensors))

    def training_samples(self) -> Iterator[Observations]:
        """Yield the readings of some stretches of the data that the model learned from, or else of the test split."""
        longer = replace(self.cases, history=max(min(SAMPLED_FRAMES, self.cases.length - 1), 1))
        split = "train" if self.cases.dataset.counts["train"] and longer.windows("train") else "test"
        return (case.observations for case in longer.of(split, 1.0, evenly(longer.windows(split), SAMPLED_WINDOWS)))

    def _scene(self, number: int, case: Case, fraction: float, frames: int) -> Scene:
        run = self.fitted.run
        shown = frames_to_show(len(case.leads), frames)
        own, whole = self._surfaces(case.grid)
        at_truth, on_map = self._forecasts(case, shown)
        truth = case.truth[shown]
        void = np.isnan(truth).all(axis=0) if whole is own and own.kind != "dots" else np.zeros(truth.shape[2], bool)
        interval = interval_of(at_truth)
        observations = case.observations
        times = times_of(run, observations.start, np.append(case.leads[shown], observations.leads), case.leads[0])
        faults = self._faults(observations) if own.kind == "dots" else None

        fields = []
        for index, (name, unit) in enumerate(islice(run.dataset["fields"].items(), MAPPED_FIELDS)):
            true, mean = (own.take(each[..., index]) for each in (truth, np.where(void, np.nan, at_truth.mean)))
            layers = [
                Layer("forecast", "mean", unit, whole, whole.take(np.where(void, np.nan, on_map.mean)[..., index])),
                Layer("truth", "mean", unit, own, true),
                Layer("error", "error", unit, own, mean - true),
            ]
            if on_map.std is not None:
                spread = whole.take(np.where(void, np.nan, on_map.std)[..., index])
                layers.append(Layer("spread", "std", unit, whole, spread))
            if fraction == 1 and self._bias_and_rmse is not None:
                bias, rmse = own.take(self._bias_and_rmse[..., index])[:, None]
                layers += [Layer("bias", "error", unit, own, bias), Layer("RMSE", "std", unit, own, rmse)]
            band = None if interval is None else np.array([own.take(end[..., index]) for end in interval])
            readings = None
            if faults is not None:
                own_values = observations.values[:, index], faults[:, index]
                readings = readings_at(
                    case.grid.coordinates[own.points], observations, times[len(shown) :], *own_values
                )
            fields.append(FieldMaps(name, unit, layers, Series(own, {"forecast": mean, "truth": true}, band, readings)))

        captions = [", ".join(self._label(case, frame).splitlines()) for frame in shown]
        start = self._label(case, 0).rpartition("\n")[0] or f"{'design' if run.steady else 'case'} {number}"
        sensors = np.unique(observations.coordinates, axis=0)
        return Scene(
            label=start if fraction == 1 else f"from {100 * fraction:g}% of the points",
            frames=captions,
            times=times[: len(shown)],
            time_label="time" if times.dtype.kind == "M" else with_unit("lead", run.clock.time_unit),
            fields=fields,
            sensors=Surface.of_places(own.view, sensors) if fraction < 1 and len(sensors) <= MOST_PLACES else None,
        )

    def _surfaces(self, grid: Grid) -> tuple[Surface, Surface]:
        """Return the surface of the truth, and that of a map, which has points between stations too."""
        if grid not in self._known_surfaces:
            own = Surface.of(View(self.fitted.run, grid))
            drawn = grid_to_draw(grid)
            self._known_surfaces[grid] = own, own if drawn is grid else Surface.of(View(self.fitted.run, drawn))
        return self._known_surfaces[grid]

    @cached_property
    def _known_surfaces(self) -> dict[Grid, tuple[Surface, Surface]]:
        return {}

    def _forecasts(self, case: Case, frames: Int[np.ndarray, " frames"]) -> tuple[Forecast, Forecast]:
        """Return the forecast on both of the `_surfaces`' grids."""
        fitted = self.fitted
        grids = dict.fromkeys(surface.view.grid for surface in self._surfaces(case.grid))
        forecasts = [
            fitted.forecast(fitted.forecaster, case.observations, case.leads[frames], grid.coordinates)
            for grid in grids
        ]
        return forecasts[0], forecasts[-1]

    def _faults(self, observations: Observations) -> np.ndarray:
        """Mark the readings that quality control sets aside."""
        fitted = self.fitted
        if not isinstance(fitted.forecaster, AbstractFilter):
            return np.zeros(observations.values.shape, bool)
        faults = fitted.forecaster.analyse(fitted.lifted(observations)).flags.faults > 0
        turning = fitted.lift.at(observations.coordinates)
        return faults if turning is None else faults[:, turning.ties.argmax(axis=0)]

    def _label(self, case: Case, frame: int) -> str:
        run = self.fitted.run
        now = case.observations.start + case.leads[[frame]]
        date = f"{run.clock.dates(now)[0]:%Y-%m-%d %H:%M}\n" if run.clock.epoch else ""
        return "" if run.steady else date + lead_label(case.leads[frame] - case.leads[0], run.clock.time_unit)

    @cached_property
    def _bias_and_rmse(self) -> Float[np.ndarray, "2 points fields"] | None:
        """The mean and the root mean square of the errors at each point, over the leads after the first."""
        layout = self.cases.dataset.layout
        fitted = self.fitted
        if layout.own_meshes or layout.moving:
            return None
        sums, squares, counts = np.zeros((3, len(layout.grid.coordinates), len(layout.fields)))
        windows = evenly(self.cases.windows("test"), MAPPED_WINDOWS)
        for observations, leads, truth, grid in self.cases.of("test", 1.0, windows):
            forecast = fitted.forecast(fitted.forecaster.means_only(), observations, leads, grid.coordinates)
            errors = (forecast.mean - truth)[min(len(leads) - 1, 1) :].astype(float)
            sums += np.nansum(errors, axis=0)
            squares += np.nansum(errors**2, axis=0)
            counts += np.isfinite(errors).sum(axis=0)
        counts = np.where(counts, counts, np.nan)
        return np.array([sums / counts, np.sqrt(squares / counts)])
