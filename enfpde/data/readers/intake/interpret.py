"""Which of a source's variables are fields, static fields and parameters, and where and when their values lie."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from math import prod

import numpy as np
import xarray as xr

from enfpde.data.clock import Clock
from enfpde.data.readers import angles
from enfpde.data.readers.account import REPEATED, Account
from enfpde.data.readers.codes import Codes
from enfpde.data.readers.formats.source import Source, components
from enfpde.data.readers.intake import axes as finding
from enfpde.data.readers.intake.conventions import helpers_in, is_mask, named_by, role_in, standard_name, unit_of
from enfpde.data.readers.intake.series import Field, Series, concatenated
from enfpde.data.readers.intake.space import Space, default_nodes, space_of
from enfpde.data.readers.intake.staggering import Stagger
from enfpde.data.readers.intake.values import Screened, Stored, Void, flagged, masked, never_overlap
from enfpde.data.readers.names import IDENTIFIER, find, plain, role_of, stored_name
from enfpde.data.readers.options import Expected, ImportOptions
from enfpde.data.readers.positions import true_positions
from enfpde.data.readers.times import Times, decode_times, exact_floats
from enfpde.data.units import Level
from enfpde.errors import InputError, unknown

MAX_FRAME_VALUES = 2**24
MASK_FRAMES = 5  # that show whether a mask voids a field


def wanted_in(data: xr.Dataset, variables: tuple[str, ...]) -> list[Hashable]:
    """The variables that could be fields. Naming a vector takes all its components."""
    numeric = {str(name): data.variables[name] for name in data.data_vars}
    numeric = {name: each for name, each in numeric.items() if each.dtype.kind in "fiub" and each.ndim}
    if not variables:
        helpers = helpers_in(data)
        return [name for name in numeric if name not in helpers]
    families = {name: each.attrs.get("family") for name, each in numeric.items()}
    found = (
        [
            find(name, numeric),
            *(
                each
                for each in numeric
                if name == families[each]
                or (name.startswith(f"{each}_") and "channel" in map(role_of, numeric[each].dims))
            ),
        ]
        for name in angles.with_stems(variables)
    )
    return list(dict.fromkeys(name for names in found for name in names if name))


class Interpretation:
    """Of a source that has some of the variables. With `expected`, it is read for a run, and needs no time."""

    def __init__(self, source: Source, options: ImportOptions, expected: Expected | None, account: Account) -> None:
        names, data = wanted_in(source.data, options.variables), source.data
        main = finding.main_field(data, names)
        options = _recalled(data, main, options, expected.recalled) if expected else options
        data = finding.with_roles(data, main, options.dims) if options.dims else data
        self._levels = {name: _levels_of(data, name) for name in names if name in data.variables}
        select = {
            axis: value for axis, value in options.select.items() if not source.part or finding.axis_called(axis, data)
        }
        data = finding.selected(data, select)
        if 0 in data[main].shape:
            raise InputError(f"{source.label} holds no values: {finding.describe(data, main)}.")
        self.source, self.options, self.expected, self.account = source, options, expected, account
        self.axes = axes = finding.axes_of(data, main, options.time, options.parameters)
        self.data = axes.data
        self.names = [name for name in self._levels if name not in (*axes.positions.values(), axes.time)]

    def series(self) -> Iterator[Series]:
        """One for each trajectory."""
        axes, account, label = self.axes, self.account, self.source.label
        self._require_understood()
        space, count = self._space, self.data.sizes.get(axes.members, 1)
        account.lose("trajectories", "beyond --take", max(count - (self.options.take or count), 0))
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
            fields, static, units = self._fields(at)
            parameters = {
                stored_name(name): each.isel(at, missing_dims="ignore") for name, each in self._parameters.items()
            }
            units |= dict(space.units) | {name: unit_of(each.attrs) for name, each in parameters.items()}
            numbers = {name: float(exact_floats(each.values)) for name, each in parameters.items()}
            where_and_when = space.grid, space.signed_longitudes, clock, times
            series = Series(self.source, member, *where_and_when, fields, static, numbers, units)[order]
            if (leading := self.source.leading) is not None:
                first = self._field(axes.main, str(axes.main), leading[axes.main].variable.isel(trajectory=member), at)
                series = concatenated([replace(series, times=np.zeros(1), fields={str(axes.main): first}), series])
            yield series
        self.account_for_the_rest()

    def times(self, at: dict[Hashable, int]) -> tuple[Times, Clock]:
        if self.axes.time is None:
            return np.zeros(1), Clock()
        variable = self.data[self.axes.time].variable
        return decode_times(variable.isel(at)) if self.axes.members in variable.dims and at else self._shared_times

    def account_for_the_rest(self) -> None:
        """Once the fields have their roles."""
        account, axes, helpers = self.account, self.axes, helpers_in(self.data)
        for name in axes.positions.values():
            if name in self.source.data.variables:
                account.assign(name, "coordinate")
        for name in self._parameters:
            account.assign(name, "parameter", stored_name(name))
        for name, variable in self.source.data.variables.items():
            role = role_in(self.data, name) if name in self.data.variables else role_of(name) or "coordinate"
            is_summed = axes.time == finding.VALID and role in ("time", "lead")
            if name == axes.time or is_summed or (role == "time" and name not in self.data.variables):
                account.assign(name, "time")
            elif name not in self.data.variables or (
                name in self.source.data.dims and role in (None, "level", "trajectory", "channel", "point")
            ):
                account.assign(name, "coordinate")
            elif IDENTIFIER.fullmatch(plain(name)) or "cf_role" in variable.attrs:
                account.assign(name, "identifier")
            else:
                account.leave_out(name, helpers.get(name) or self._why_left_out(name, role))

    def _why_left_out(self, name: Hashable, role: str | None) -> str:
        variable = self.data.variables[name]
        if role in ("time", "lead") and set(variable.dims) < set(self.data[self.axes.main].dims):
            return "another statement of time"
        if role in ("lon", "lat", "x", "y", "level") and (role != "level" or name in self.data.coords):
            return "another statement of place"
        if variable.dtype.kind not in "fiub":
            return "no numbers"
        if name in self.data.coords:
            return "a further coordinate"
        if name not in self.names and variable.ndim:
            return "not asked for"
        return f"its axes ({', '.join(map(str, variable.dims))}) are not the fields'"

    def _require_understood(self) -> None:
        axes, label = self.axes, self.source.label
        described = finding.describe(self.data, axes.main)
        if axes.unexplained and not (
            axes.space and never_overlap(self.data.variables[axes.main], axes.frames, axes.unexplained)
        ):
            raise finding.unexplained(axes, label)
        if axes.unexplained:
            self.account.note(f"The parts along {axes.unexplained[0]} never overlap, so they make one field.")
        if len(axes.positions) < 2 or not all(self.data[name].ndim for name in axes.positions.values()):
            raise InputError(f"{label}: {described}. enfpde needs fields in two dimensions or three.")
        if axes.time is None and not self.expected:
            raise InputError(f"{label} has no time axis: {described}. If one is time, say so with --time or --dims.")
        if prod(self.data.sizes[dim] for dim in axes.space) > MAX_FRAME_VALUES:
            raise InputError(f"{label}: a frame may have {MAX_FRAME_VALUES:,} points. Coarsen or crop the data.")

    @cached_property
    def _shared_times(self) -> tuple[Times, Clock]:
        return decode_times(self.data[self.axes.time].variable)

    @cached_property
    def _space(self) -> Space:
        nodes = {
            role: self.data.variables[name]
            if name in self.data.variables
            else xr.Variable(
                [name], default_nodes(role, self.data.sizes[name]), {"units": "degrees" * (role in ("lon", "lat"))}
            )
            for role, name in self.axes.positions.items()
        }
        mesh = [variable.dims for variable in nodes.values()] != [(dim,) for dim in self.axes.space]
        sizes = {dim: self.data.sizes[dim] for dim in self.axes.space}
        stated = {
            role: exact_floats((each.set_dims(sizes) if mesh else each).values.ravel()) for role, each in nodes.items()
        }
        units = {role: unit_of(each.attrs) for role, each in nodes.items()}
        true = true_positions(stated, units, self.expected.units if self.expected else {})
        space = space_of(*true, mesh, self.options.geometry or self.source.geometry)
        reason = "no position" if mesh else "the same place as another"
        self.account.lose("points", reason, prod(sizes.values()) - prod(space.grid.shape))
        return space

    @cached_property
    def _parameters(self) -> dict[str, xr.Variable]:
        """The numbers that describe a trajectory, with any that --parameter names among the file's attributes."""
        data, helpers, named = self.data, helpers_in(self.data), self.options.parameters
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
            if find(name, named) or (
                is_number
                and plainly
                and (role is None or (role in ("level", "channel", "r") and name in data.data_vars))
            ):
                found[name] = variable
        return found

    @cached_property
    def _staggers(self) -> dict[Hashable, Stagger]:
        """Of the fields, masks and flags that lie on the grid."""
        flags = [flag for name in self.names for flag in named_by(self.data.variables[name], "ancillary_variables")]
        names = dict.fromkeys(
            [*self.names, *self._mask_names, *(flag for flag in flags if flag in self.data.variables)]
        )
        found = {name: Stagger.of(name, self.axes) for name in names if self.data.variables[name].dtype.kind in "fiub"}
        for name in self.names:
            if found[name] is None and self.options.variables and self.data.variables[name].ndim > 1:
                raise InputError(f"{finding.describe(self.data, name)}, unlike {self.axes.main}. Import them apart.")
        if self.options.mask and not found.get(self._mask_names[0]):
            raise InputError(f"{finding.describe(self.data, self._mask_names[0])}, so it cannot mask {self.axes.main}.")
        return {name: stagger for name, stagger in found.items() if stagger}

    @cached_property
    def _mask_names(self) -> list[Hashable]:
        """The one that --mask names, or those that the file calls masks. A variable that is asked for is none."""
        variables = {str(name): each for name, each in self.data.variables.items()}
        if (stated := self.options.mask) is not None:
            if (name := find(stated, variables)) is None:
                raise unknown("variable for --mask", stated, variables)
            return [name]
        asked = set(self.options.variables) - set(self.expected.masks if self.expected else ())
        others = (name for name in variables if name != self.axes.main and not find(name, asked))
        return [name for name in others if is_mask(name, variables[name]) and not self.source.screened]

    def _fields(self, at: dict[Hashable, int]) -> tuple[dict[str, Field], dict[str, Field], dict[str, str]]:
        """The fields, the static fields, and the units of the directions that they are made of."""
        fields, static, units = dict[str, Field](), dict[str, Field](), dict[str, str]()
        channels, account = self.axes.channels, self.account
        for name in sorted(set(self.names) & self._staggers.keys(), key=self.names.index):
            variable, stagger = self.data.variables[name].isel(at, missing_dims="ignore"), self._staggers[name]
            is_static = self.axes.frames is not None and self.axes.frames not in variable.dims
            if name in self._mask_names and (any(stagger.shifts) or not is_static):
                account.leave_out(name, "a mask of faces or frames, which voids nothing more")
                continue
            stem, unit = stored_name(name), unit_of(variable.attrs)
            labels = {str(channels): self.data[channels].values.astype(str)} if channels in variable.dims else {}
            parts = components(stem, variable, labels)
            found = {stored_name(part): self._field(name, part, each, at) for part, each in parts.items()}
            role = "static field" if is_static else "field"
            wanted = self.options.variables if self.expected else None
            if not (labels or self.source.screened) and angles.is_split(
                stem, unit, standard_name(variable.attrs), wanted
            ):
                role, units[stem] = angles.ROLE, unit or "degrees"
                found = {
                    stem + end: found[stem].mapped(partial(angles.component, end, unit), "")
                    for end in angles.COMPONENTS
                }
            if clash := found.keys() & (fields | static).keys():
                raise InputError(f"{self.source.label} has two variables that would both be {min(clash)}. Rename one.")
            account.assign(name, role + ", brought to the cells' centres" * any(stagger.shifts), stem)
            (static if is_static else fields).update(found)
        return fields, static, units

    def stored(self, name: Hashable, variable: xr.Variable) -> Stored:
        return Stored(
            self.source.label, variable, self.axes.frames, self.axes.unexplained, self._staggers[name], self._space
        )

    def _field(self, name: Hashable, part: str, variable: xr.Variable, at: dict[Hashable, int]) -> Field:
        stored, unit = self.stored(name, variable), unit_of(variable.attrs)
        if self.source.screened:
            return Field(unit, lambda frames, _: stored.read(frames))

        def sample() -> np.ndarray:
            usual = self.expected.usual_values(part, unit) if self.expected else np.zeros(0)
            return np.append(stored.load(stored.spread_frames(len(stored))), usual)

        def beside(other: Hashable) -> Stored:
            return self.stored(other, self.data.variables[other].isel(at, missing_dims="ignore"))

        levels = [self.data.variables[each] for each in self._levels[name] if not self.data.variables[each].ndim]
        level = Level(float(exact_floats(levels[0].values)), unit_of(levels[0].attrs)) if levels else None
        unmasked = Screened(stored, Codes(part, self.options.missing, sample), {})
        centred = [other for other, stagger in self._staggers.items() if not any(stagger.shifts)]
        flags = [flag for flag in named_by(variable, "ancillary_variables") if flag in centred]
        voids: dict[str, Void] = {f"flagged by {flag}": partial(flagged, beside(flag)) for flag in flags}
        for mask in self._mask_names if self.axes.frames in (None, *variable.dims) else ():
            frames, stated = stored.spread_frames(MASK_FRAMES), self.options.mask is not None
            if mask in centred and (void := masked(beside(mask), unmasked(frames, Counter()), frames, stated)):
                voids[f"masked by {mask}"] = void
                self.account.revise(stored_name(mask), "mask")
        return Field(unit, replace(unmasked, voids=voids), level)


def _levels_of(data: xr.Dataset, name: Hashable) -> list[Hashable]:
    """The vertical coordinates that belong to a field."""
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


def _recalled(data: xr.Dataset, main: Hashable, options: ImportOptions, said: ImportOptions) -> ImportOptions:
    """What was said of a run's training files holds for this one too, as far as it fits."""
    dims, names = options.dims, [str(name) for name in (*data.variables, *data.dims)]
    if not dims and said.dims and not all(map(role_of, data[main].dims)):
        dims = said.dims
        for optional in ("trajectory", "time"):
            dims = tuple(dim for dim in dims if len(dims) <= data[main].ndim or role_of(dim) != optional)
    select = {
        axis: value
        for axis, value in said.select.items()
        if find(axis, map(str, dims or data.dims)) and role_of(axis) not in ("time", "trajectory")
    }
    named = {
        key: getattr(options, key) or (each if each and find(each, set(names)) else None)
        for key, each in (("time", said.time), ("mask", said.mask))
    }
    return options.model_copy(update={"dims": dims, "select": select | options.select, **named})
