"""Numbers with either decimal mark, and the usual signs for a missing one."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from enfpde.data.readers.fills import is_fill
from enfpde.errors import InputError

MISSING_WORDS = {"", "--", "---", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "missing", *"m-–—.?"}
MISSING_VALUES = (-9999, 9999, -999, -99999, 99999, -999.9, -9999.9)
SAMPLE = 2000
NUMBER = re.compile(r"[+-]?[\d.,]*\d[\d.,]*(e[+-]?\d+)?", re.IGNORECASE)
EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # a fraction, or thousands
SPACED_THOUSANDS = r"(?<=\d)[ '’\u00a0\u202f](?=\d{3}(?!\d))"


def decimal_marks(cells: Iterable[object]) -> set[str]:
    """Those that the cells prove."""
    marks = set()
    for cell in map(str, cells):
        found = re.findall("[.,]", cell)
        if found and NUMBER.fullmatch(cell) and not EITHER_WAY.fullmatch(cell):
            repeated = len(found) > 1 and len(set(found)) == 1
            marks |= {",", "."} - {found[0]} if repeated and re.search(r"[.,]\d{3}$", cell) else set()
            marks |= set() if repeated else {found[-1]}
    return marks


def thousands_mark(column: pd.Series, table_marks: set[str]) -> str:
    """Or none. The column's own cells decide, or else the rest of the table must agree with them."""
    cells = [cell for cell in column[:SAMPLE] if isinstance(cell, str)]
    if own := decimal_marks(cells):
        return "".join({",", "."} - own)
    for cell in filter(EITHER_WAY.fullmatch, cells):
        if cell[-4] not in (table_marks or {"."}):
            raise InputError(
                f"{cell} in the column {column.name} may be thousands or a fraction. "
                "Save the table with no thousands separators, and one kind of decimal mark."
            )
    return ""


def to_numbers(column: pd.Series, thousands: str = "") -> Float[np.ndarray, " rows"]:
    """NaN for what is no number."""
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(float, copy=True, na_value=np.nan)
    cells = column.astype(str)
    if thousands:
        cells = cells.str.replace(rf"(?<=\d)[{thousands}](?=\d{{3}}(?!\d))", "", regex=True)
    numbers = pd.to_numeric(cells, errors="coerce").to_numpy(float, copy=True)
    odd = cells[np.isnan(numbers)].str.normalize("NFKC")
    tidied = odd.str.replace(SPACED_THOUSANDS, "", regex=True).str.translate(str.maketrans("−,", "-."))
    numbers[np.isnan(numbers)] = pd.to_numeric(tidied, errors="coerce")
    return np.where(np.isfinite(numbers), numbers, np.nan)


def to_degrees(column: pd.Series) -> Float[np.ndarray, " rows"]:
    """Such as −3.2, or 3.2° W."""
    degrees = to_numbers(column)
    parts = column[np.isnan(degrees)].astype(str).str.upper().str.extract(r"^([^°NSEW ]+)\s*°?\s*([NSEW]?)$")
    degrees[np.isnan(degrees)] = to_numbers(parts[0]) * np.where(parts[1].isin(["S", "W"]), -1, 1)
    return degrees


def is_blank(column: pd.Series) -> Bool[np.ndarray, " rows"]:
    return (column.isna() | column.astype(str).str.casefold().isin(MISSING_WORDS)).to_numpy()


def without_fill(values: Float[np.ndarray, " rows"]) -> Float[np.ndarray, " rows"]:
    return np.where(np.isin(values, MISSING_VALUES) | is_fill(values), np.nan, values)
