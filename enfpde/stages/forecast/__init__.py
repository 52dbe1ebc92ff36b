"""Forecast from a user's observations, with nothing but a run's folder."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from enfpde.console import notice
from enfpde.data.readers import angles
from enfpde.data.readers.formats import Input
from enfpde.data.readers.options import ImportOptions
from enfpde.errors import ComputationError, InputError
from enfpde.forecaster import Coordinates, Forecast, Leads
from enfpde.geometry import longitudes
from enfpde.models.contents import Contents
from enfpde.stages.forecast.outputs import MARK, PICTURES, WRITERS, forecast_file, require_names, require_writable
from enfpde.stages.forecast.readings import Readings, domain_of, read_observations, sites_in
from enfpde.workspace.locks import locked

MAX_VALUES = 2**27
ANIMATION_FRAMES = 240


@dataclass(frozen=True, eq=False)
class Request:
    contents: Contents
    readings: Readings
    error_bars: bool

    @classmethod
    def of(
        cls, contents: Contents, observations: Input, times: Sequence[Any], options: ImportOptions, error_bars: bool
    ) -> "Request":
        return cls(contents, read_observations(observations, times, contents, options), error_bars)

    def at_sites(self, sites: Path | pd.DataFrame) -> xr.Dataset:
        places, labels = sites_in(sites, self.contents)
        coordinates = places.to_numpy()
        if outside := np.sum(~self.contents.grid.contains(coordinates)):
            notice(f"{outside} points lie outside the run's domain, {domain_of(self.contents)}.", style="yellow")
        columns = {str(name): ("point", column.to_numpy()) for name, column in (dict(labels) | dict(places)).items()}
        return self._labelled(
            self._forecast(self.readings.timeline.wanted, coordinates), {"point": len(coordinates)}, columns
        )

    def on_grid(self) -> xr.Dataset:
        grid, (observations, timeline, signed, _) = self.contents.grid, self.readings
        columns = {axis: ("point" if grid.mesh else axis, nodes) for axis, nodes in grid.axes.items()}
        sizes = dict(zip(grid.dimensions, grid.shape, strict=True))
        labelled = self._labelled(self._on_grid(timeline.wanted), sizes, columns)
        trained_signed = self.contents.run.dataset["signed_longitudes"]
        return longitudes.as_given(labelled, grid, signed, trained_signed, observations.coordinates)

    def draw(self, path: Path) -> None:
        from enfpde.report.figures import frames_to_show, lead_label, maps, save_animation  # Matplotlib loads slowly

        run, timeline, animated = self.contents.run, self.readings.timeline, path.suffix.lower() == ".gif"
        distinct = np.unique(timeline.wanted, return_index=True)[1]
        shown = distinct[frames_to_show(len(distinct), ANIMATION_FRAMES) if animated else frames_to_show(len(distinct))]
        labels = [lead_label(lead, run.clock.time_unit) for lead in timeline.wanted[shown]]
        if timeline.dates is not None:
            labels = [
                f"{date.strftime('%Y-%m-%d %H:%M')}\n{label}"
                for date, label in zip(timeline.dates[shown], labels, strict=True)
            ]
        picture = self.contents.grid, run.dataset["fields"], labels, self._on_grid(timeline.wanted[shown]), run.name
        if animated:
            save_animation(path, *picture)
        else:
            maps(*picture).savefig(path)

    def _forecast(self, leads: Leads, at: Coordinates) -> Forecast:
        if len(leads) * len(at) * len(self.contents.run.dataset["fields"]) > MAX_VALUES:
            raise InputError(f"A forecast may hold {MAX_VALUES:,} values. Ask for fewer times or points.")
        forecaster = self.contents.forecaster if self.error_bars else self.contents.forecaster.means_only()
        forecast = forecaster.forecast(self.readings.observations, leads, at)
        if (broken := ~np.isfinite(forecast.mean).all(axis=(1, 2))).any():
            raise ComputationError(f"The forecast blows up by time {leads[broken].min():g}. Ask for earlier times.")
        return forecast

    def _on_grid(self, leads: Leads) -> Forecast:
        """Blank where the training data never had a value."""
        known = np.isfinite(self.contents.statistics.climate.mean)
        mean, std = self._forecast(leads, self.contents.grid.coordinates)
        return Forecast(np.where(known, mean, np.nan), None if std is None else np.where(known, std, np.nan))

    def _labelled(self, forecast: Forecast, sizes: dict[str, int], places: dict[str, Any]) -> xr.Dataset:
        run, timeline = self.contents.run, self.readings.timeline
        times: dict[str, Any] = {"time": ("time", timeline.wanted, {"time_unit": run.clock.time_unit})}
        if timeline.dates is not None:
            dates = "time", _as_stamps(timeline.dates)
            times = {"time": dates, "lead": times["time"]} if timeline.asked_by_date else times | {"date": dates}
        variables = {
            name + suffix: (
                ("time", *sizes),
                values[..., channel].reshape(-1, *sizes.values()).astype(np.float32),
                {"units": unit},
            )
            for channel, (name, unit) in enumerate(run.dataset["fields"].items())
            for suffix, values in (("", forecast.mean), ("_std", forecast.std))
            if values is not None
        }
        for name, unit in run.dataset["units"].items():
            if all(parts := [variables.get(name + suffix) for suffix in angles.COMPONENTS]):
                sine, cosine = (part[1] for part in parts if part)
                variables[name] = ("time", *sizes), angles.direction(unit, sine, cosine), {"units": unit}
        places = {name: place for name, place in places.items() if name not in (*variables, *times)}
        labelled = xr.Dataset(variables, times | places, {MARK: run.name})
        for axis in places:
            labelled[axis].attrs |= self.contents.grid.attributes(axis, run.units)
        return labelled


def forecast_to_files(
    contents: Contents,
    observations: Path,
    times: Sequence[str],
    options: ImportOptions,
    error_bars: bool,
    sites: Path | None,
    out: Path,
    plot: Path | None,
    overwrite: bool,
) -> None:
    inputs = [observations, *filter(None, [sites])]
    require_writable(out, tuple(WRITERS), inputs, overwrite)
    if plot:
        require_writable(plot, PICTURES, inputs, overwrite)
    require_names(out, contents.run.dataset["fields"])
    request = Request.of(contents, observations, times, options, error_bars)
    for heading, text in request.readings.lines(contents):
        notice(f"{heading}: {text}")
    with ExitStack() as files:
        for path in filter(None, [out, plot]):
            files.enter_context(locked(path))
        forecast = request.at_sites(sites) if sites else request.on_grid()
        require_names(out, forecast.coords)
        WRITERS[out.suffix.lower()](forecast, files.enter_context(forecast_file(out)))
        if plot:
            request.draw(files.enter_context(forecast_file(plot)))


def _as_stamps(dates: np.ndarray) -> np.ndarray:
    """NumPy's dates where the calendar is the everyday one, and cftime's elsewhere."""
    everyday = (
        dates[0].calendar in ("standard", "proleptic_gregorian") and 1678 < min(dates).year <= max(dates).year < 2262
    )
    return np.array([date.isoformat() for date in dates], "datetime64[ns]") if everyday else dates
