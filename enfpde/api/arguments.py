"""What Python callers may pass, and its translation into what the stages take."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from enfpde.console import notice
from enfpde.data.readers.options import ImportOptions

Place = str | PathLike[str]
Codes: TypeAlias = float | str | Sequence[float | str]
Thresholds: TypeAlias = Mapping[str, float | Sequence[float]]
Data: TypeAlias = Place | xr.Dataset | xr.DataArray | pd.DataFrame


def several(given: Any) -> list[Any]:
    """A text, table or xarray object counts as one, though it can be iterated."""
    single = isinstance(given, str | xr.Dataset | xr.DataArray | pd.DataFrame) or not isinstance(given, Iterable)
    return [given] if single else list(given)


def times_of(given: Any) -> list[Any]:
    return list(np.atleast_1d(given)) if isinstance(given, xr.DataArray | np.ndarray) else several(given)


def thresholds_of(given: Thresholds | None) -> list[tuple[str, float]]:
    return [(field, value) for field, values in (given or {}).items() for value in several(values)]


def input_of(data: Data | Mapping[str, Any] | None) -> Any:
    """A mapping is a table, of one row if it holds single values."""
    if isinstance(data, Mapping) and not isinstance(data, xr.Dataset):
        return pd.DataFrame([data] if all(map(np.isscalar, data.values())) else data)
    return Path(data) if isinstance(data, str | PathLike) else data


def tell_surprises(account: dict[str, Any] | None) -> None:
    from enfpde.report.summary import surprises

    for line in surprises(account) if account else ():
        notice(line)


def import_options(
    dims: Sequence[str], select: Mapping[str, Any] | None, missing: Codes, **given: Any
) -> ImportOptions:
    dims = [dim.strip() for dim in (dims.split(",") if isinstance(dims, str) else dims)]
    chosen = {axis: str(value) for axis, value in (select or {}).items()}
    codes = [str(code) for code in several(missing)]
    return ImportOptions.parse({"dims": dims, "select": chosen, "missing": codes, **given}, "import")
