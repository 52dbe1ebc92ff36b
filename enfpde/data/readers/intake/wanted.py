"""Which of a source's variables are asked for, and what is known of it before it is read."""

from collections.abc import Hashable

import xarray as xr

from enfpde.data.readers import angles
from enfpde.data.readers.formats.source import ON_REQUEST
from enfpde.data.readers.intake.conventions import helpers_in
from enfpde.data.readers.names import find, role_of
from enfpde.data.readers.options import ImportOptions


def wanted_in(data: xr.Dataset, variables: tuple[str, ...], covariates: tuple[str, ...] = ()) -> list[Hashable]:
    """Return the variables that could be fields. Naming a vector takes all its components."""
    numeric = {str(name): data.variables[name] for name in data.data_vars}
    numeric = {name: each for name, each in numeric.items() if each.dtype.kind in "fiub" and each.ndim}
    if not variables:
        aside = {*helpers_in(data), *(name for name, each in numeric.items() if ON_REQUEST in each.attrs)}
        return [name for name in numeric if name not in aside or find(name, covariates)]

    wanted: list[Hashable] = []
    for asked in angles.with_stems(variables):
        if name := find(asked, numeric):
            wanted.append(name)
        for name, variable in numeric.items():
            is_one_of_its_channels = asked.startswith(f"{name}_") and "channel" in map(role_of, variable.dims)
            if is_one_of_its_channels or asked == variable.attrs.get("family"):
                wanted.append(name)
    return list(dict.fromkeys(wanted))


def recall_options(data: xr.Dataset, main: Hashable, options: ImportOptions, said: ImportOptions) -> ImportOptions:
    """Return the options with what was said of a run's training files, as far as that fits this file too."""
    dims = options.dims
    names = [str(name) for name in (*data.variables, *data.dims)]
    if not dims and said.dims and not all(map(role_of, data[main].dims)):
        dims = said.dims
        for optional in ("trajectory", "time"):
            dims = tuple(dim for dim in dims if len(dims) <= data[main].ndim or role_of(dim) != optional)
    select = {
        axis: value
        for axis, value in said.select.items()
        if find(axis, map(str, dims or data.dims)) and role_of(axis) not in ("time", "trajectory")
    }
    changes: dict[str, object] = {"dims": dims, "select": select | options.select}
    if not options.time and said.time and find(said.time, set(names)):
        changes["time"] = said.time
    if not options.mask and said.mask and find(said.mask, set(names)):
        changes["mask"] = said.mask
    return options.model_copy(update=changes)
