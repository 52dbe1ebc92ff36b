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
    named = {
        key: getattr(options, key) or (each if each and find(each, set(names)) else None)
        for key, each in (("time", said.time), ("mask", said.mask))
    }
    return options.model_copy(update={"dims": dims, "select": select | options.select, **named})
