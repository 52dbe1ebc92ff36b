"""What drives a forecast: its parameters, static fields and shape."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Float

from enfpde.data.readers.account import Account
from enfpde.data.readers.intake.series import Series
from enfpde.data.readers.names import find
from enfpde.data.readers.tables.table import Table
from enfpde.errors import InputError, listed
from enfpde.forecaster import Conditions, Coordinates
from enfpde.geometry.grid import Grid
from enfpde.geometry.shapes import SHAPE_FIELDS, Shape, has_holes, shape_fields
from enfpde.models.contents import Contents
from enfpde.stages.forecast.expectations import mesh_of

NOTABLE = 0.25  # of a parameter's standard deviation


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

    def beyond(self, contents: Contents) -> list[str]:
        """Its parameters that lie outside the range of the training data."""
        names = contents.run.dataset["parameters"]
        given = np.array([self.parameters.get(name, np.nan) for name in names], float)
        distances = abs(given - contents.normaliser.within_range(given)) / contents.statistics.parameters.spread
        return [name for name, distance in zip(names, distances, strict=True) if distance > NOTABLE]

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


def note_extrapolation(givens: Sequence[Givens], contents: Contents, account: Account) -> None:
    for name, count in Counter(name for each in givens for name in each.beyond(contents)).items():
        share = f"In {count} of {len(givens)}, " * (len(givens) > 1)
        account.note(f"{share}{name} is beyond all that the run was fitted on, so the forecast extrapolates.")
