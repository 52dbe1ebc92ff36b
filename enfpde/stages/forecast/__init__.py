"""Forecast from a user's observations, with nothing but a run's folder."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Bool

from enfpde.console import notice
from enfpde.data.readers import angles
from enfpde.data.readers.formats import Input
from enfpde.data.readers.options import ImportOptions
from enfpde.errors import ComputationError, InputError
from enfpde.forecaster import Forecast
from enfpde.geometry import longitudes
from enfpde.geometry.grid import Grid
from enfpde.geometry.shapes import Shape
from enfpde.models.contents import Contents
from enfpde.stages.forecast.designs import Designs
from enfpde.stages.forecast.expectations import Sites, domain_of, sites_in
from enfpde.stages.forecast.outputs import (
    FORMATS,
    MARK,
    PICTURES,
    forecast_file,
    require_names,
    require_writable,
    write_forecast,
)
from enfpde.stages.forecast.readings import Readings, read_observations
from enfpde.workspace.locks import locked

MAX_VALUES = 2**27
ANIMATION_FRAMES = 240


class Inputs(NamedTuple):
    """What a user gives, before any of it is read."""

    observations: Input | None
    times: Sequence[Any]
    sites: Path | pd.DataFrame | None
    forcing: Input | None
    options: ImportOptions


@dataclass(frozen=True, eq=False)
class Request:
    """A forecast has a frame for each time, or in a steady study for each design."""

    contents: Contents
    start: Readings | Designs
    sites: Sites | None
    error_bars: bool

    @classmethod
    def of(cls, contents: Contents, inputs: Inputs, error_bars: bool) -> Self:
        run, (source, times, points, forcing, options) = contents.run, inputs
        sites = None if points is None else sites_in(points, contents)
        asked = sites.mesh if sites else None
        if asked and (outside := np.sum(~contents.grid.contains(asked.coordinates))):
            notice(f"{outside} points lie outside the run's domain, {domain_of(contents)}.", style="yellow")
        if run.steady and (times or forcing is not None):
            raise InputError(f"{run.name} is of a steady study, which has no time. Leave out --times and --forcing.")
        if run.steady:
            return cls(contents, Designs.of(source, contents, options, asked), sites, error_bars)
        if source is None:
            raise InputError("A forecast starts from observations. Give them with --from.")
        return cls(contents, read_observations(source, times, contents, options, forcing, asked), sites, error_bars)

    @property
    def grid(self) -> Grid:
        """Of the result: the sites, or else the new mesh, or else the training grid."""
        return self.sites.mesh if self.sites else self._whole

    def result(self) -> xr.Dataset:
        grid, start = self.grid, self.start
        labels = (
            {str(name): ("point", each.to_numpy()) for name, each in self.sites.labels.items()} if self.sites else {}
        )
        places = labels | {axis: ("point" if grid.mesh else axis, nodes) for axis, nodes in grid.axes.items()}
        labelled = self._labelled(self._forecast(np.arange(self._count), grid), grid, places)
        if grid is not self.contents.grid or isinstance(start, Designs):
            return labelled
        trained_signed = self.contents.run.dataset["signed_longitudes"]
        return longitudes.as_given(
            labelled, grid, start.signed_longitudes, trained_signed, start.observations.coordinates
        )

    def draw(self, path: Path) -> None:
        from enfpde.report.figures import frames_to_show, maps, save_animation  # Matplotlib loads slowly

        run, grid, animated = self.contents.run, self._whole, path.suffix.lower() == ".gif"
        order = np.arange(self._count)
        if isinstance(self.start, Readings):
            order = np.unique(self.start.timeline.wanted, return_index=True)[1]
        many = animated or len(grid.axes) == 1  # whose frames are the rows of one diagram
        shown = order[frames_to_show(len(order), ANIMATION_FRAMES) if many else frames_to_show(len(order))]
        picture = grid, run.dataset["fields"], list(map(self._label, shown)), self._forecast(shown, grid), run.name
        if animated:
            save_animation(path, *picture)
        else:
            maps(*picture).savefig(path)

    @property
    def _count(self) -> int:
        return len(self.start.givens if isinstance(self.start, Designs) else self.start.timeline.wanted)

    @property
    def _meshes(self) -> list[Grid | None]:
        return (
            [each.mesh for each in self.start.givens] if isinstance(self.start, Designs) else [self.start.givens.mesh]
        )

    @property
    def _whole(self) -> Grid:
        first, *others = dict.fromkeys(self._meshes)
        return self.contents.grid if others or first is None else first

    def _label(self, frame: int) -> str:
        from enfpde.report.figures import lead_label

        if isinstance(self.start, Designs):
            return f"design {frame}"
        timeline = self.start.timeline
        date = "" if timeline.dates is None else timeline.dates[frame].strftime("%Y-%m-%d %H:%M\n")
        return date + lead_label(timeline.wanted[frame], self.contents.run.clock.time_unit)

    def _forecast(self, frames: np.ndarray, grid: Grid) -> Forecast:
        contents, start, at = self.contents, self.start, grid.coordinates
        if len(frames) * len(at) * len(contents.run.dataset["fields"]) > MAX_VALUES:
            raise InputError(f"A forecast may hold {MAX_VALUES:,} values. Ask for fewer times or points.")
        forecaster = contents.forecaster if self.error_bars else contents.forecaster.means_only()
        if isinstance(start, Designs):
            chosen = start._replace(givens=[start.givens[index] for index in frames])
            parts = [contents.forecast(forecaster, each, np.zeros(1), at) for each in chosen.observations(contents)]
            stds = [part.std for part in parts if part.std is not None]
            forecast = Forecast(np.concatenate([part.mean for part in parts]), np.concatenate(stds) if stds else None)
            meshes = [each.mesh for each in chosen.givens]
        else:
            leads, meshes = start.timeline.wanted[frames], self._meshes
            forecast = contents.forecast(forecaster, start.observations, leads, at)
            if (broken := ~np.isfinite(forecast.mean).all(axis=(1, 2))).any():
                raise ComputationError(f"The forecast blows up by time {leads[broken].min():g}. Ask for earlier times.")
        voids = {mesh: self._void(mesh, grid) for mesh in set(meshes)}
        void, (mean, std) = np.array([voids[mesh] for mesh in meshes]), forecast
        return Forecast(np.where(void, np.nan, mean), None if std is None else np.where(void, np.nan, std))

    def _void(self, mesh: Grid | None, grid: Grid) -> Bool[np.ndarray, "points fields"]:
        """In the holes of its mesh, and where the training data never had a value."""
        trained, fields = self.contents.grid, len(self.contents.run.dataset["fields"])
        void = (
            np.isnan(self.contents.climate.mean) if grid is trained else np.zeros((len(grid.coordinates), fields), bool)
        )
        mesh = mesh or (trained if trained.cells is not None else grid)
        if mesh is not grid and (shape := Shape.of(mesh, trained)).is_evident:
            void = void | shape.is_void(grid.coordinates)[:, None]
        return void

    def _frames(self) -> tuple[str, dict[str, Any]]:
        """Their dimension, and its coordinates."""
        run = self.contents.run
        if isinstance(self.start, Designs):
            parameters = pd.DataFrame([each.parameters for each in self.start.givens])
            about = {
                name: ("trajectory", each.to_numpy(), {"units": run.units.get(str(name), "1")})
                for name, each in parameters.items()
            }
            return "trajectory", {"trajectory": np.arange(self._count)} | about
        timeline = self.start.timeline
        times: dict[str, Any] = {"time": ("time", timeline.wanted, {"time_unit": run.clock.time_unit})}
        if timeline.dates is not None:
            dates = "time", _as_stamps(timeline.dates)
            times = {"time": dates, "lead": times["time"]} if timeline.asked_by_date else times | {"date": dates}
        return "time", times

    def _labelled(self, forecast: Forecast, grid: Grid, places: dict[str, Any]) -> xr.Dataset:
        run, (outer, frames) = self.contents.run, self._frames()
        dims = outer, *grid.dimensions
        variables = {
            name + suffix: (dims, values[..., channel].reshape(-1, *grid.shape).astype(np.float32), {"units": unit})
            for channel, (name, unit) in enumerate(run.dataset["fields"].items())
            for suffix, values in (("", forecast.mean), ("_std", forecast.std))
            if values is not None
        }
        for name, unit in run.dataset["units"].items():
            if all(parts := [variables.get(name + suffix) for suffix in angles.COMPONENTS]):
                sine, cosine = (part[1] for part in parts if part)
                variables[name] = dims, angles.direction(unit, sine, cosine), {"units": unit}
        places = {name: place for name, place in places.items() if name not in (*variables, *frames)}
        labelled = xr.Dataset(variables, frames | places, {MARK: run.name})
        for axis in places:
            labelled[axis].attrs |= self.contents.grid.attributes(axis, run.units)
        return labelled


def forecast_to_files(
    contents: Contents, inputs: Inputs, error_bars: bool, out: Path, plot: Path | None, overwrite: bool
) -> None:
    files = [each for each in inputs if isinstance(each, Path)]
    require_writable(out, FORMATS, files, overwrite)
    if plot:
        require_writable(plot, PICTURES, files, overwrite)
    require_names(out, contents.run.dataset["fields"])
    request = Request.of(contents, inputs, error_bars)
    for heading, text in request.start.lines(contents):
        notice(f"{heading}: {text}")
    with ExitStack() as stack:
        for path in filter(None, [out, plot]):
            stack.enter_context(locked(path))
        require_names(out, (forecast := request.result()).coords)
        draft = stack.enter_context(forecast_file(out))
        write_forecast(forecast, draft, out.suffix.lower(), request.grid, contents.lift.vectors)
        if plot:
            request.draw(stack.enter_context(forecast_file(plot)))


def _as_stamps(dates: np.ndarray) -> np.ndarray:
    """NumPy's dates where the calendar is the everyday one, and cftime's elsewhere."""
    everyday = (
        dates[0].calendar in ("standard", "proleptic_gregorian") and 1678 < min(dates).year <= max(dates).year < 2262
    )
    return np.array([date.isoformat() for date in dates], "datetime64[ns]") if everyday else dates
