"""What drives a forecast: its parameters, static fields, shape and forcing."""

from collections.abc import Collection
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Float

from enfpde.data.clock import Clock, common_clock
from enfpde.data.readers import formats
from enfpde.data.readers.account import Account, Gaps
from enfpde.data.readers.intake.forcing import interpolated
from enfpde.data.readers.intake.gathering import forcings_in, gather
from enfpde.data.readers.intake.series import Series
from enfpde.data.readers.names import find
from enfpde.data.readers.options import ImportOptions
from enfpde.data.readers.tables.table import Table
from enfpde.errors import InputError, listed
from enfpde.forecaster import Conditions, Coordinates, Schedule
from enfpde.geometry.grid import Grid
from enfpde.geometry.shapes import SHAPE_FIELDS, Shape, has_holes, shape_fields
from enfpde.models.contents import Contents
from enfpde.stages.forecast.expectations import expected_by, mesh_of

MAX_FORCING_VALUES = 2**28


class Givens(NamedTuple):
    """What a file says of one trajectory or design, in the run's units."""

    parameters: dict[str, float]
    coordinates: Coordinates
    static: pd.DataFrame
    mesh: Grid | None  # its points, where they may be a solver's

    @classmethod
    def in_table(cls, table: Table, contents: Contents, account: Account) -> Self:
        about = contents.run.dataset
        parameters = table.values.filter(about["parameters"])
        for name in parameters.columns[parameters.nunique() > 1]:
            raise InputError(
                f"{table.label} has several values of {name}. A forecast is of one: keep it with --select {name}=VALUE."
            )
        for kind, role in (("parameters", "parameter"), ("static", "static field")):
            for name in table.values.filter(about[kind]):
                account.revise(name, role)
        mesh = mesh_of(contents, table.coordinates.drop_duplicates()) if table.axes else None
        return cls(parameters.max().to_dict(), table.coordinates.to_numpy(), table.values.filter(about["static"]), mesh)

    @classmethod
    def in_series(cls, series: Series, contents: Contents, account: Account) -> Self:
        about, grid = contents.run.dataset, series.grid
        if list(grid.axes) != about["axes"]:
            remedy = " Keep one level with --select." * (len(grid.axes) > len(about["axes"]))
            raise InputError(
                f"{series.source.label} has the axes {', '.join(grid.axes)}, but the run has "
                f"{', '.join(about['axes'])}.{remedy}"
            )

        def converted(name: str, unit: str, values: np.ndarray) -> np.ndarray:
            return account.conversion(name, unit, contents.run.units.get(name, ""))(values)

        fields = {name: series.static[own] for name in about["static"] if (own := find(name, series.static))}
        static = {
            name: converted(name, field.unit, field.read(np.zeros(1, int), account.gaps(name)).ravel())
            for name, field in fields.items()
        }
        parameters = {
            name: float(converted(name, series.units.get(own, ""), np.array(series.parameters[own])))
            for name in about["parameters"]
            if (own := find(name, series.parameters))
        }
        return cls(parameters, grid.coordinates, pd.DataFrame(static), grid if grid.mesh else None)

    def shaped(self, contents: Contents, asked: Grid | None) -> Self:
        """With the mesh that shows its shape, if the run's trajectories had their own: this one, or the `asked`."""
        grid, about = contents.grid, contents.run.dataset
        meshes = [
            each for each in (self.mesh, asked) if each and about["own_meshes"] and Shape.of(each, grid).is_evident
        ]
        if SHAPE_FIELDS[0] not in about["static"]:
            return self._replace(mesh=next(iter(meshes), None))
        # Even rows of probes look like a mesh with no hole.
        if not (telling := [mesh for mesh in meshes if mesh.cells is not None or has_holes(mesh, grid)]):
            raise InputError(
                "The forecast depends on the shape, which differed between the training runs. Give the new mesh "
                "with --at or --from, as a VTK file or as a table of all its nodes."
            )
        return self._replace(mesh=telling[0])

    def conditions(self, contents: Contents) -> Conditions:
        """A static field that is the same in all training trajectories is known, and need not be given."""
        about, grid = contents.run.dataset, contents.grid
        parameters = np.array([self.parameters.get(name, np.nan) for name in about["parameters"]])
        coordinates, given = self.coordinates, self.static.dropna(axis=1, how="all")
        known = pd.DataFrame(contents.statistics.usual_static, columns=about["static"]).drop(columns=given.columns)
        shape = shape_fields(self.mesh, grid) if self.mesh and SHAPE_FIELDS[0] in known else {}
        require_drivers(contents, parameters, [*given, *shape], "Add it to the observations")
        known = known.assign(**{name: field.ravel() for name, field in shape.items()})
        if given.empty:
            coordinates, given = grid.coordinates, known
        elif not known.empty:
            coordinates, given = np.concatenate([coordinates, grid.coordinates]), pd.concat([given, known])
        return Conditions(parameters, coordinates, given[about["static"]].to_numpy(float))


def require_drivers(
    contents: Contents, parameters: Float[np.ndarray, " parameters"], static: Collection[str], remedy: str
) -> None:
    """Those that differed between training trajectories must be given. A parameter that did not must not differ now."""
    about, statistics = contents.run.dataset, contents.statistics
    lacking = [
        name
        for name, varies in zip(about["static"], statistics.static_varies, strict=True)
        if varies and name not in static
    ]
    for name, value, usual, spread in zip(about["parameters"], parameters, *statistics.parameters, strict=True):
        if np.isnan(value) and np.isfinite(spread):
            lacking.append(name)
        elif np.isinf(spread) and abs(value - usual) > 1e-4 * abs(usual):
            raise InputError(
                f"{name} is {value:g}, but the run has only seen {usual:g}. Fit it on data in which {name} varies."
            )
    if lacking:
        raise InputError(f"The forecast depends on {listed(lacking)}, for which no value is given. {remedy}.")


def schedule_in(
    source: formats.Input | None, contents: Contents, clock: Clock, start: float, end: float, account: Account
) -> Schedule | None:
    """From the earliest reading, at `start` on the readings' `clock`, up to the lead `end`."""
    run, about, grid = contents.run, contents.run.dataset, contents.grid
    names, interval = (*about["forcing"], *about["forcing_fields"]), about["frame_interval"]
    if source is None and names and end > 0:
        raise InputError(
            f"The forecast depends on {listed(names)}, at all times from the first reading to the last time asked "
            "for. Pass --forcing a table or gridded file that has it, with the time."
        )
    if source is None:
        return None
    if not names:
        raise InputError(f"{run.name} was fitted with no forcing. Leave out --forcing, or import the data with it.")
    leads = interval * np.arange(np.ceil(end / interval - 1e-6) + 1)
    if len(leads) * len(grid.coordinates) * len(about["forcing_fields"]) > MAX_FORCING_VALUES:
        raise InputError(f"A forcing may hold {MAX_FORCING_VALUES:,} values. Ask for earlier times.")
    missing = about["import"].get("missing", ())
    options = ImportOptions(variables=names, forcing=names, geometry=about["geometry"], missing=missing)
    own = Account()
    records = forcings_in(gather([source], options, expected_by(contents), own), options, own)
    *times, last = start + clock.converted(np.append(leads, end), Clock(run.clock.time_unit))

    def read(name: str, at: Grid | None) -> Float[np.ndarray, "times points"]:
        if len(having := [record for record in records if find(name, record.fields)]) != 1:
            found = f"{len(having)} trajectories of it. Keep one" if having else f"only {listed(own.roles)}"
            raise InputError(f"The forecast depends on {name}, and --forcing has {found}.")
        common_clock({"the readings": clock, "the forcing": having[0].clock})
        record = having[0].on_clock(clock)
        needed = np.minimum(times, max(record.times[-1], last))  # the last frame may be spent only in part
        field = interpolated(record, str(find(name, record.fields)), needed, at or record.grid)
        values = field.read(np.arange(len(leads)), Gaps()).reshape(len(leads), -1)
        if np.isnan(values).all(axis=1).any():
            raise InputError(f"{record.source.label} has a time with no value of {name}. Fill it, or leave it out.")
        return account.conversion(name, field.unit, run.units.get(name, ""))(values)

    numbers = [read(name, None) for name in about["forcing"]]
    for name, values in zip(about["forcing"], numbers, strict=True):
        if np.any(np.nanmax(values, axis=1) > np.nanmin(values, axis=1)):
            raise InputError(f"{name} differs from place to place, but the run knows it as one number. Give one.")
    fields = np.reshape([read(name, grid) for name in about["forcing_fields"]], (-1, len(leads), len(grid.coordinates)))
    uniform = np.reshape([np.nanmax(values, axis=1) for values in numbers], (-1, len(leads)))
    return Schedule(leads, uniform.T, grid.coordinates, np.moveaxis(fields, 0, -1))
