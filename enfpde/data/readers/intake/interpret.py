"""A source as trajectories: where and when its values lie, and the numbers that describe them."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import cached_property
from math import prod

import numpy as np
import xarray as xr

from enfpde.data.clock import Clock
from enfpde.data.readers.account import REPEATED, Account
from enfpde.data.readers.formats.source import Source, spread
from enfpde.data.readers.intake import axes as finding
from enfpde.data.readers.intake.conventions import grid_mapping_of, helpers_in, named_by, role_in, unit_of
from enfpde.data.readers.intake.fields import FieldFinder
from enfpde.data.readers.intake.leftovers import account_for_the_rest
from enfpde.data.readers.intake.series import Series, concatenated
from enfpde.data.readers.intake.space import Space, default_nodes, space_of
from enfpde.data.readers.intake.values import never_overlap
from enfpde.data.readers.intake.wanted import recall_options, wanted_in
from enfpde.data.readers.names import IDENTIFIER, find, plain, stored_name, trajectory_name
from enfpde.data.readers.options import Expected, ImportOptions
from enfpde.data.readers.positions import true_positions
from enfpde.data.readers.times import Times, decode_times, exact_floats
from enfpde.geometry.outlines import GEOMETRIES
from enfpde.messages.errors import InputError

MAX_FRAME_VALUES = 2**24


class Interpretation:
    """What the variables and axes of one source mean. With `expected`, it is read for a run, and needs no time."""

    def __init__(self, source: Source, options: ImportOptions, expected: Expected | None, account: Account) -> None:
        names = wanted_in(source.data, options.variables, options.covariates)
        data = source.data
        options = options if expected else options.model_copy(update={"forcing": options.forcing + source.forcing})
        given = [name for name in names if options.forces(name) or options.is_covariate(name)]
        main = finding.main_field(data, [name for name in names if name not in given] or names)
        options = recall_options(data, main, options, expected.recalled) if expected else options
        data = finding.with_roles(data, main, options.dims) if options.dims else data
        self._levels = {name: _levels_of(data, name) for name in names if name in data.variables}
        select = {
            axis: value for axis, value in options.select.items() if not source.part or finding.axis_called(axis, data)
        }
        data = finding.selected(data, select)
        if 0 in data[main].shape:
            raise InputError(f"{source.label} holds no values: {finding.describe(data, main)}.")
        if all(map(options.is_covariate, names)):  # a map of the globe may serve a region, so it shows its own geometry
            options = options.model_copy(update={"geometry": None})
        self.source = source
        self.options = options
        self.expected = expected
        self.account = account
        is_plain = source.screened or source.cells is not None  # whose reader has named its axes
        volume = "z" in expected.axes if expected else "z" in data.coords if is_plain else None
        axes = finding.axes_of(data, main, options.time, options.parameters, volume)
        self.axes = axes = axes if axes.is_list else _with_given_spread(axes, given)
        self.data = axes.data
        self.names = [name for name in self._levels if name not in (*axes.positions.values(), axes.time)]

    def series(self) -> Iterator[Series]:
        """Yield a series for each trajectory."""
        axes = self.axes
        account = self.account
        label = self.source.label
        timed = self.axes.time is not None
        self._require_understood()
        space = self.space
        count = self.data.sizes.get(axes.members, 1)
        finder = FieldFinder(self.source, axes, space, self.names, self._levels, self.options, self.expected, account)
        account.lose("trajectories", "beyond the number to take", max(count - (self.options.take or count), 0))
        grid_mapping = grid_mapping_of(self.data, axes.main) or self.options.grid_mapping
        for member in range(count)[: self.options.take]:
            at = {axes.members: member} if axes.members else {}
            times, clock = self.times(at)
            # Of frames with the same time the last counts, as after a restart.
            order = len(times) - 1 - np.unique(times[::-1], return_index=True)[1]
            if not len(order := order[np.isfinite(times[order])]):
                raise InputError(f"{label} has no readable times in {axes.time}.")
            account.read["frames"] += len(times) + (self.source.leading is not None)
            account.lose("frames", "no readable time", np.isnan(times).sum())
            account.lose("frames", REPEATED, np.isfinite(times).sum() - len(order))
            fields, static, units = finder.fields(at)
            parameters = {
                stored_name(name): each.isel(at, missing_dims="ignore") for name, each in self._parameters.items()
            }
            units |= dict(space.units) | {name: unit_of(each.attrs) for name, each in parameters.items()}
            numbers = {name: float(exact_floats(each.values)) for name, each in parameters.items()}
            where_and_when = space.grid, space.signed_longitudes, clock, times
            series = Series(self.source, member, *where_and_when, fields, static, numbers, units, timed)[order]
            series = replace(series, name=self.trajectory_names[member], grid_mapping=grid_mapping)
            if (leading := self.source.leading) is not None:
                first = finder.field(axes.main, str(axes.main), leading[axes.main].variable.isel(trajectory=member), at)
                series = concatenated([replace(series, times=np.zeros(1), fields={str(axes.main): first}), series])
            yield series
        self.account_for_the_rest()

    def account_for_the_rest(self) -> None:
        """Once the fields have their roles."""
        for name in self._parameters:
            self.account.assign(name, "parameter", stored_name(name))
        account_for_the_rest(self.source.data, self.axes, self.names, self.account)

    def times(self, at: dict[Hashable, int]) -> tuple[Times, Clock]:
        if self.axes.time is None:
            return np.zeros(1), Clock()
        variable = self.data[self.axes.time].variable
        return decode_times(variable.isel(at)) if self.axes.members in variable.dims and at else self._shared_times

    @cached_property
    def trajectory_names(self) -> list[str]:
        """The name of each of the source's trajectories, or "" for each if the file has no coordinate for them."""
        data = self.data
        members = self.axes.members
        # Where one trajectory was selected from several, its name is left as a scalar coordinate.
        dims = (members,) if members else ()
        for name, coordinate in data.coords.items():
            if coordinate.dims == dims and role_in(data, name) == "trajectory":
                return [trajectory_name(label) for label in np.ravel(coordinate.values)]
        return [""] * data.sizes.get(members, 1)

    def _require_understood(self) -> None:
        axes = self.axes
        label = self.source.label
        described = finding.describe(self.data, axes.main)
        if axes.unexplained and not (
            axes.space and never_overlap(self.data.variables[axes.main], axes.frames, axes.unexplained)
        ):
            raise finding.unexplained(axes, label)
        if axes.unexplained:
            self.account.note(f"The parts along {axes.unexplained[0]} never overlap, so they make one field.")
        if not any(tuple(axes.positions) in each.axes for each in GEOMETRIES.values()):
            raise InputError(f"{label}: {described}. enfpde needs fields on any of x, y and z, or on both lon and lat.")
        if prod(self.data.sizes[dim] for dim in axes.space) > MAX_FRAME_VALUES:
            raise InputError(f"{label}: a frame may have {MAX_FRAME_VALUES:,} points. Coarsen or crop the data.")

    @cached_property
    def _shared_times(self) -> tuple[Times, Clock]:
        return decode_times(self.data[self.axes.time].variable)

    @cached_property
    def space(self) -> Space:
        """The grid or mesh of the source's fields."""
        nodes = {role: self._nodes(role, name) for role, name in self.axes.positions.items()}
        is_mesh = [variable.dims for variable in nodes.values()] != [(dim,) for dim in self.axes.space]
        sizes = {dim: self.data.sizes[dim] for dim in self.axes.space}
        if is_mesh:
            nodes = {role: variable.set_dims(sizes) for role, variable in nodes.items()}
        stated = {role: exact_floats(variable.values.ravel()) for role, variable in nodes.items()}
        units = {role: unit_of(variable.attrs) for role, variable in nodes.items()}
        positions, units = true_positions(stated, units, self.expected.units if self.expected else {})
        space = space_of(positions, units, is_mesh, self.options.geometry, self.source.cells)
        reason = "no position" if is_mesh else "the same place as another"
        self.account.lose("points", reason, prod(sizes.values()) - prod(space.grid.shape))
        return space

    def _nodes(self, role: str, name: Hashable) -> xr.Variable:
        """Return the variable of a position, or default nodes for an axis that has no values."""
        if name in self.data.variables:
            return self.data.variables[name]
        unit = "degrees" if role in ("lon", "lat") else ""
        return xr.Variable([name], default_nodes(role, self.data.sizes[name]), {"units": unit})

    @cached_property
    def _parameters(self) -> dict[str, xr.Variable]:
        """The numbers that describe a trajectory, with any that --parameter names among the file's attributes."""
        data = self.data
        helpers = helpers_in(self.data)
        named = self.options.parameters
        numbers = {str(name): each for name, each in data.variables.items() if each.dtype.kind in "fiu"}
        stated = {
            key: xr.Variable((), each) for key, each in data.attrs.items() if isinstance(each, int | float | np.number)
        }
        found = {}
        for name, variable in (stated | numbers).items():
            is_number = set(variable.dims) <= {self.axes.members}
            if find(name, named) and not is_number:
                raise InputError(f"{finding.describe(data, name)}, but a parameter is one number for each trajectory.")
            plainly = name in numbers and name not in (*helpers, *data.dims) and not IDENTIFIER.fullmatch(plain(name))
            role = role_in(data, name)
            if (
                find(name, named)
                or (is_number and self.options.forces(name))
                or (
                    is_number
                    and plainly
                    and (role is None or (role in ("level", "channel", "r") and name in data.data_vars))
                )
            ):
                found[name] = variable
        return found


def _levels_of(data: xr.Dataset, name: Hashable) -> list[Hashable]:
    """Return the vertical coordinates that belong to a field."""
    variable = data.variables[name]
    own = [
        *variable.dims,
        *(named_by(variable, "coordinates") or (each for each in data.coords if not data[each].ndim)),
    ]
    return [
        each
        for each in own
        if each in data.coords and data[each].dtype.kind in "fiu" and role_in(data, each) == "level"
    ]


def _with_given_spread(axes: finding.Axes, names: list[Hashable]) -> finding.Axes:
    """Spread a forcing or covariate that is a number or a profile along the axes of space that it lacks."""
    data = axes.data
    spread_out = {}
    for name in names:
        variable = data.variables[name]
        if axes.frames in variable.dims and set(variable.dims) < set(data[axes.main].dims):
            spread_out[name] = spread(variable, {**variable.sizes, **{dim: data.sizes[dim] for dim in axes.space}})
    return axes._replace(data=data.assign(spread_out))
