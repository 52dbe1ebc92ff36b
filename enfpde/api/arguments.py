"""What Python callers may pass, and its translation into what the stages take."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from enfpde.data.readers.options import ImportOptions
from enfpde.messages.console import notice

LISTS = ("variables", "parameters", "forcing", "vectors", "periodic")  # of which one item may stand alone

Place = str | PathLike[str]
Codes: TypeAlias = float | str | Sequence[float | str]
Thresholds: TypeAlias = Mapping[str, float | Sequence[float]]
Data: TypeAlias = Place | xr.Dataset | xr.DataArray | pd.DataFrame
OwnCode: TypeAlias = Place | type | Sequence[Place | type]
Stations: TypeAlias = Place | pd.DataFrame | Mapping[str, Any] | None
Covariates: TypeAlias = Place | xr.Dataset | xr.DataArray | Sequence[Place | xr.Dataset | xr.DataArray]


def several(given: Any) -> list[Any]:
    """Return one item or several as a list. A text, table or xarray object counts as one, though it can be iterated."""
    single = isinstance(given, str | xr.Dataset | xr.DataArray | pd.DataFrame) or not isinstance(given, Iterable)
    return [given] if single else list(given)


def times_of(given: Any) -> list[Any]:
    return list(np.atleast_1d(given)) if isinstance(given, xr.DataArray | np.ndarray) else several(given)


def thresholds_of(given: Thresholds | None) -> list[tuple[str, float]]:
    return [(field, value) for field, values in (given or {}).items() for value in several(values)]


def input_of(data: Data | Mapping[str, Any] | None) -> Any:
    """Return an input as the readers take it. A mapping is a table, of one row if it holds single values."""
    if isinstance(data, Mapping) and not isinstance(data, xr.Dataset):
        return pd.DataFrame([data] if all(map(np.isscalar, data.values())) else data)
    return Path(data) if isinstance(data, str | PathLike) else data


def inputs_of(data: Data | Mapping[str, Any] | Sequence[Data] | None) -> list[Any]:
    if data is None:
        return []
    return list(map(input_of, data if isinstance(data, list | tuple) else [data]))


def read_as(
    data: Data | Sequence[Data], covariates: Covariates = (), test_from: Any = None, **given: Any
) -> tuple[list[Any], ImportOptions]:
    """Return the inputs and options for the arguments of `import_data`. An xarray covariate joins the inputs."""
    inputs = list(map(input_of, several(data)))
    names = list[str]()
    for each in several(covariates):
        if isinstance(each, xr.DataArray):
            each = each.to_dataset(name=each.name or f"covariate_{len(names) + 1}")
        if isinstance(each, xr.Dataset):
            inputs.append(each)
        names += map(str, each.data_vars) if isinstance(each, xr.Dataset) else [str(each)]
    given |= {key: several(given[key]) for key in LISTS if key in given}
    return inputs, import_options(**given, covariates=names, test_from=None if test_from is None else str(test_from))


def tell_surprises(account: dict[str, Any] | None) -> None:
    from enfpde.report.summary import surprises

    if account:
        for line in surprises(account):
            notice(line)


def import_options(
    dims: Sequence[str] = (),
    select: Mapping[str, Any] | None = None,
    missing: Codes = (),
    stations: Stations = None,
    **given: Any,
) -> ImportOptions:
    dims = [dim.strip() for dim in (dims.split(",") if isinstance(dims, str) else dims)]
    chosen = {axis: str(value) for axis, value in (select or {}).items()}
    codes = [str(code) for code in several(missing)]
    given |= {"dims": dims, "select": chosen, "missing": codes, "stations": input_of(stations)}
    return ImportOptions.parse(given, "import")


def code_of(models: OwnCode) -> list[Path | type]:
    return [model if isinstance(model, type) else Path(model) for model in several(models)]
