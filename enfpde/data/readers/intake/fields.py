"""A source's variables on its grid, as fields that are read when they are asked for."""

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
import xarray as xr

from enfpde.data.readers import angles
from enfpde.data.readers.account import Account
from enfpde.data.readers.codes import Codes
from enfpde.data.readers.formats.source import Source, components
from enfpde.data.readers.intake.axes import Axes, describe
from enfpde.data.readers.intake.conventions import component_of, is_mask, named_by, standard_name, unit_of
from enfpde.data.readers.intake.series import Field
from enfpde.data.readers.intake.space import Space
from enfpde.data.readers.intake.staggering import Stagger
from enfpde.data.readers.intake.values import Screened, Stored, Void, flagged, masked
from enfpde.data.readers.names import SHAPE, beside_axes, find, plain, stored_name
from enfpde.data.readers.options import Expected, ImportOptions
from enfpde.data.readers.times import exact_floats
from enfpde.data.units import Level
from enfpde.messages.errors import InputError, unknown
from enfpde.messages.options import Option

MASK_FRAMES = 5  # that show whether a mask voids a field


@dataclass(frozen=True, eq=False)
class FieldFinder:
    source: Source
    axes: Axes
    space: Space
    names: list[Hashable]  # of the variables that are asked for
    levels: Mapping[Hashable, list[Hashable]]  # the vertical coordinates of each
    options: ImportOptions
    expected: Expected | None
    account: Account

    @property
    def data(self) -> xr.Dataset:
        return self.axes.data

    @cached_property
    def _staggers(self) -> dict[Hashable, Stagger]:
        """The staggering of each field, mask and flag that lies on the grid."""
        flags = [flag for name in self.names for flag in named_by(self.data.variables[name], "ancillary_variables")]
        names = dict.fromkeys(
            [*self.names, *self._mask_names, *(flag for flag in flags if flag in self.data.variables)]
        )
        found = {name: Stagger.of(name, self.axes) for name in names if self.data.variables[name].dtype.kind in "fiub"}
        for name in self.names:
            if found[name] is None and self.options.variables and self.data.variables[name].ndim > 1:
                raise InputError(f"{describe(self.data, name)}, unlike {self.axes.main}. Import them apart.")
        if self.options.mask and not found.get(self._mask_names[0]):
            raise InputError(f"{describe(self.data, self._mask_names[0])}, so it cannot mask {self.axes.main}.")
        return {name: stagger for name, stagger in found.items() if stagger}

    @cached_property
    def _mask_names(self) -> list[Hashable]:
        """The one that --mask names, or those that the file calls masks. A variable that is asked for is none."""
        variables = {str(name): each for name, each in self.data.variables.items()}
        if (stated := self.options.mask) is not None:
            if (name := find(stated, variables)) is None:
                raise unknown(f"variable for {Option.MASK}", stated, variables)
            return [name]
        asked = {*self.options.variables, *self.options.covariates} - set(self.expected.masks if self.expected else ())
        others = (name for name in variables if name != self.axes.main and not find(name, asked))
        return [name for name in others if is_mask(name, variables[name]) and not self.source.screened]

    def fields(self, at: dict[Hashable, int]) -> tuple[dict[str, Field], dict[str, Field], dict[str, str]]:
        """Return the fields, the static fields, and the units of the directions that they are made of."""
        fields = dict[str, Field]()
        static = dict[str, Field]()
        units = dict[str, str]()
        channels = self.axes.channels
        account = self.account
        for name in sorted(set(self.names) & self._staggers.keys(), key=self.names.index):
            variable = self.data.variables[name].isel(at, missing_dims="ignore")
            stagger = self._staggers[name]
            is_static = self._is_static(name)
            is_forcing = self.options.forces(name, variable.attrs.get("family"))
            if name in self._mask_names and (any(stagger.shifts) or not is_static):
                account.leave_out(name, "a mask of faces or frames, which voids nothing more")
                continue
            stem = beside_axes(stored_name(name), self.space.grid.axes)
            unit = unit_of(variable.attrs)
            labels = {str(channels): self.data[channels].values.astype(str)} if channels in variable.dims else {}
            parts = components(stem, variable, labels)
            found = {stored_name(part): self.field(name, part, each, at) for part, each in parts.items()}
            role = "static field" if is_static else "forcing" if is_forcing else "field"
            if is_covariate := self.options.is_covariate(name):
                role = "covariate"
                found = {part: self._with_categories(part, field, variable) for part, field in found.items()}
            wanted = self.options.variables if self.expected else None
            if not (labels or self.source.screened or is_covariate) and angles.is_split(
                stem, unit, standard_name(variable.attrs), wanted
            ):
                role = angles.ROLE
                units[stem] = unit or "degrees"
                found = {
                    stem + end: found[stem].mapped(partial(angles.component, end, unit), "")
                    for end in angles.COMPONENTS
                }
            if clash := found.keys() & (fields | static).keys():
                raise InputError(f"{self.source.label} has two variables that would both be {min(clash)}. Rename one.")
            account.assign(name, role + (", brought to the cells' centres" if any(stagger.shifts) else ""), stem)
            kind = static if is_static else fields
            for part, field in found.items():
                kind[part] = field._replace(is_forcing=is_forcing, is_covariate=is_covariate)
        return fields, static, units

    def _with_categories(self, name: str, field: Field, variable: xr.Variable) -> Field:
        """Number a field's categories, which CF states in the attributes flag_values and flag_meanings."""
        labels = str(variable.attrs.get("flag_meanings", "")).split()
        stored = np.atleast_1d(variable.attrs.get("flag_values", ()))
        if not labels or len(labels) != len(stored):
            if not find(name, self.account.categories):
                return field
            raise InputError(
                f"{name} is a category, but {self.source.label} does not say which number is which. "
                "Give it the attributes flag_values and flag_meanings."
            )
        numbers = np.append(self.account.category_numbers(name, labels), np.nan)
        index = pd.Index(stored.astype(float))
        return field.mapped(lambda values: numbers[index.get_indexer(values.ravel())].reshape(values.shape), "")

    def _is_static(self, name: Hashable) -> bool:
        """Return whether a field never changes. With no time, it is one that is given and not solved for."""
        axes = self.axes
        variable = self.data.variables[name]
        if axes.frames is not None or axes.time is not None:
            return axes.frames not in (None, *variable.dims)
        if self.expected:
            return bool(find(str(name), self.expected.drivers))
        is_given = self.options.forces(name) or self.options.is_covariate(name)
        is_shape = name in self._mask_names or SHAPE.fullmatch(plain(name))
        return bool(is_shape or is_given or axes.members not in (None, *variable.dims))

    def _stored(self, name: Hashable, variable: xr.Variable) -> Stored:
        return Stored(
            self.source.label, variable, self.axes.frames, self.axes.unexplained, self._staggers[name], self.space
        )

    def field(self, name: Hashable, part: str, variable: xr.Variable, at: dict[Hashable, int]) -> Field:
        stored = self._stored(name, variable)
        unit = unit_of(variable.attrs)
        if self.source.screened:
            return Field(unit, lambda frames, _: stored.read(frames))

        def sample() -> np.ndarray:
            usual = self.expected.usual_values(part, unit) if self.expected else np.zeros(0)
            return np.append(stored.load(stored.spread_frames(len(stored))), usual)

        def beside(other: Hashable) -> Stored:
            return self._stored(other, self.data.variables[other].isel(at, missing_dims="ignore"))

        levels = [self.data.variables[each] for each in self.levels[name] if not self.data.variables[each].ndim]
        level = Level(float(exact_floats(levels[0].values)), unit_of(levels[0].attrs)) if levels else None
        unmasked = Screened(stored, Codes(part, self.options.missing, sample, unit), {})
        centred = [other for other, stagger in self._staggers.items() if not any(stagger.shifts)]
        flags = [flag for flag in named_by(variable, "ancillary_variables") if flag in centred]
        voids: dict[str, Void] = {f"flagged by {flag}": partial(flagged, beside(flag)) for flag in flags}
        for mask in () if self._is_static(name) else self._mask_names:
            frames = stored.spread_frames(MASK_FRAMES)
            stated = self.options.mask is not None
            if mask in centred and (void := masked(beside(mask), unmasked(frames, Counter()), frames, stated)):
                voids[f"masked by {mask}"] = void
                self.account.revise(stored_name(mask), "mask")
        return Field(unit, replace(unmasked, voids=voids), level, component_of(variable.attrs))
