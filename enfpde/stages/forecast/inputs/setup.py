"""What a case is given beside its readings: its parameters, its static fields and its shape."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Float

from enfpde.data.observations import Conditions
from enfpde.data.readers.account import Account
from enfpde.data.readers.intake.series import Series
from enfpde.data.readers.names import find
from enfpde.data.readers.tables.table import Table
from enfpde.geometry.grid import Coordinates, Grid
from enfpde.geometry.shapes import SHAPE_FIELDS, Shape, has_holes, shape_fields
from enfpde.messages.errors import InputError, listed
from enfpde.messages.options import Option
from enfpde.models.fitted_run import FittedRun
from enfpde.stages.forecast.inputs.expectations import mesh_of

NOTABLE = 0.25  # standard deviations of a parameter. So little beyond its range is not worth a note.


class CaseSetup(NamedTuple):
    """What a file says of one trajectory or design, in the run's units."""

    parameters: dict[str, float]
    coordinates: Coordinates
    static: pd.DataFrame
    mesh: Grid | None  # its points, where they may be a solver's

    @classmethod
    def in_table(cls, table: Table, fitted: FittedRun, account: Account) -> Self:
        about = fitted.run.dataset
        parameters = table.values.filter(about["parameters"])
        for name in parameters.columns[parameters.nunique() > 1]:
            raise InputError(
                f"{table.label} has several values of {name}. A forecast is of one: "
                f"keep it with {Option.SELECT.pair(name, 'VALUE')}."
            )
        for kind, role in (("parameters", "parameter"), ("static", "static field")):
            for name in table.values.filter(about[kind]):
                account.revise(name, role)
        mesh = mesh_of(fitted, table.coordinates.drop_duplicates()) if table.axes else None
        return cls(parameters.max().to_dict(), table.coordinates.to_numpy(), table.values.filter(about["static"]), mesh)

    @classmethod
    def in_series(cls, series: Series, fitted: FittedRun, account: Account) -> Self:
        about = fitted.run.dataset
        grid = series.grid
        if list(grid.axes) != about["axes"]:
            remedy = f" Keep one level with {Option.SELECT}." if len(grid.axes) > len(about["axes"]) else ""
            raise InputError(
                f"{series.source.label} has the axes {', '.join(grid.axes)}, but the run has "
                f"{', '.join(about['axes'])}.{remedy}"
            )

        def converted(name: str, unit: str, values: np.ndarray) -> np.ndarray:
            return account.conversion(name, unit, fitted.run.units.get(name, ""))(values)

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

    def with_shape(self, fitted: FittedRun, asked: Grid | None) -> Self:
        """Return the setup with the mesh that shows its shape, which is its own or the `asked` one.

        It has none unless the run's trajectories had meshes of their own.
        """
        about = fitted.run.dataset
        offered = [self.mesh, asked] if about["own_meshes"] else []
        meshes = [mesh for mesh in offered if mesh and Shape.of(mesh, fitted.grid).is_evident]
        if SHAPE_FIELDS[0] not in about["static"]:
            return self._replace(mesh=meshes[0] if meshes else None)
        # Even rows of probes look like a mesh with no hole.
        telling = [mesh for mesh in meshes if mesh.cells is not None or has_holes(mesh, fitted.grid)]
        if not telling:
            raise InputError(
                "The forecast depends on the shape, which differed between the training runs. Give the new mesh "
                f"with {Option.AT} or {Option.FROM}, as a VTK file or as a table of all its nodes."
            )
        return self._replace(mesh=telling[0])

    def extrapolated(self, fitted: FittedRun) -> list[str]:
        """Return the names of the parameters that lie outside the range of the training data."""
        names = fitted.run.dataset["parameters"]
        given = np.array([self.parameters.get(name, np.nan) for name in names], float)
        distances = abs(given - fitted.normaliser.within_range(given)) / fitted.statistics.parameters.spread
        return [name for name, distance in zip(names, distances, strict=True) if distance > NOTABLE]

    def conditions(self, fitted: FittedRun) -> Conditions:
        """Return the setup as models take it. A static field that never varied in training need not be given."""
        about = fitted.run.dataset
        grid = fitted.grid
        parameters = np.array([self.parameters.get(name, np.nan) for name in about["parameters"]])
        coordinates = self.coordinates
        given = self.static.dropna(axis=1, how="all")
        known = pd.DataFrame(fitted.statistics.usual_static, columns=about["static"]).drop(columns=given.columns)
        shape = shape_fields(self.mesh, grid) if self.mesh and SHAPE_FIELDS[0] in known else {}
        require_drivers(fitted, parameters, [*given, *shape], "Add it to the observations")
        known = known.assign(**{name: field.ravel() for name, field in shape.items()})
        if given.empty:
            coordinates = grid.coordinates
            given = known
        elif not known.empty:
            coordinates = np.concatenate([coordinates, grid.coordinates])
            given = pd.concat([given, known])
        return Conditions(parameters, coordinates, given[about["static"]].to_numpy(float))


def require_drivers(
    fitted: FittedRun, parameters: Float[np.ndarray, " parameters"], static: Collection[str], remedy: str
) -> None:
    """Refuse a case that lacks a driver which varied in training, or that changes a parameter which did not."""
    about = fitted.run.dataset
    statistics = fitted.statistics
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


def note_extrapolation(setups: Sequence[CaseSetup], fitted: FittedRun, account: Account) -> None:
    """Note each parameter that lies beyond the range of the training data."""
    for name, count in Counter(name for setup in setups for name in setup.extrapolated(fitted)).items():
        share = f"In {count} of {len(setups)}, " if len(setups) > 1 else ""
        account.note(f"{share}{name} is beyond all that the run was fitted on, so the forecast extrapolates.")
