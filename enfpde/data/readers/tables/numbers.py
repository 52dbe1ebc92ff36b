"""Numbers with either decimal mark, angles, and the usual words for a missing value."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from enfpde.messages.errors import InputError
from enfpde.messages.options import Option

MISSING_WORDS = {"", "--", "---", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "missing", "mm", *"m-–—.?"}
SAMPLE = 2000  # distinct cells that show how a column is spelt
NUMBER = re.compile(r"[+-]?[\d.,]*\d[\d.,]*(e[+-]?\d+)?", re.IGNORECASE)
EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # a fraction, or thousands
LIMIT = r"^(?:[<>]=?|[≤≥])\s*(.+)$"  # of detection, as a laboratory writes it
SPACED_THOUSANDS = r"(?<=\d)[ '’\u00a0\u202f](?=\d{3}(?!\d))"
ANGLE = (  # a hemisphere on either side of a sign, degrees, minutes and seconds
    r"^([NSEW]?)\s*([+\-−]?)([\d.,]+)(?:[°º: ]+(?:([\d.,]+)['′’: ]*(?:([\d.,]+)[\"″'”]*)?)?)?\s*([NSEW]?)$"
)

Numbers = Float[np.ndarray, " cells"]


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """Return the decimal marks that some cells prove."""
    marks = set()
    for cell in cells:
        found = re.findall("[.,]", cell)
        if found and NUMBER.fullmatch(cell) and not EITHER_WAY.fullmatch(cell):
            repeated = len(found) > 1 and len(set(found)) == 1
            marks |= {",", "."} - {found[0]} if repeated and re.search(r"[.,]\d{3}$", cell) else set()
            marks |= set() if repeated else {found[-1]}
    return marks


def thousands_mark(cells: pd.Series, table_marks: set[str]) -> str:
    """Return a column's thousands mark, or "". Its own cells decide, or else the rest of the table must agree."""
    telling = [*cells[:SAMPLE], *cells[cells.str.contains(",", regex=False)][:SAMPLE]]
    if own := decimal_marks(telling):
        if own == {","} and "." in table_marks:  # as where a quality code follows each value
            raise InputError(
                f"The column {cells.name} has commas in its numbers, and others have decimal points. "
                f"Save the table with one kind of decimal mark, or leave the column out with {Option.VAR}."
            )
        return "".join({",", "."} - own)
    for cell in filter(EITHER_WAY.fullmatch, telling):
        if cell[-4] not in (table_marks or {"."}):
            raise InputError(
                f"{cell} in the column {cells.name} may be thousands or a fraction. "
                "Save the table with no thousands separators, and one kind of decimal mark."
            )
    return ""


def to_numbers(cells: pd.Series, thousands: str = "") -> Numbers:
    """Return cells as numbers, with NaN for what is no number."""
    if thousands == ".":
        cells = cells.str.replace(r"(?<=\d)\.(?=\d{3}(?!\d))", "", regex=True)
    numbers = pd.to_numeric(cells, errors="coerce").to_numpy(float, copy=True)
    odd = cells[np.isnan(numbers)].str.normalize("NFKC").str.replace(rf"{SPACED_THOUSANDS}| ?%$", "", regex=True)
    if thousands == ",":
        odd = odd.str.replace(r"(?<=\d),(?=\d{3}(?!\d))", "", regex=True)
    numbers[np.isnan(numbers)] = pd.to_numeric(odd.str.translate(str.maketrans("−,", "-.")), errors="coerce")
    return np.where(np.isfinite(numbers), numbers, np.nan)


def to_degrees(cells: pd.Series, hemispheres: str, stated: str) -> Numbers:
    """Parse angles such as −3.2, 3.2° W or 3°12′W. They count towards any hemisphere `stated` in the header."""
    degrees = to_numbers(cells)
    odd = cells[np.isnan(degrees)]
    before, sign, whole, minutes, seconds, after = (part for _, part in odd.str.upper().str.extract(ANGLE).items())
    letters = (before.fillna("") + after.fillna("")).str.lower()
    forward, backward = reversed(hemispheres) if stated == hemispheres[1] else iter(hemispheres)
    negative = sign.isin(["-", "−"])
    if (twice := negative & (letters != "")).any():
        raise InputError(f"{odd[twice].iloc[0]} has both a sign and a hemisphere. Write it with only one of them.")
    parts = [np.nan_to_num(to_numbers(part.fillna(""))) for part in (minutes, seconds)]
    size = to_numbers(whole.fillna("")) + parts[0] / 60 + parts[1] / 3600
    sound = letters.isin(["", forward, backward]) & (np.maximum(*parts) < 60)
    degrees[np.isnan(degrees)] = np.where(sound, np.where(negative | (letters == backward), -size, size), np.nan)
    return degrees


def is_blank(cells: pd.Series) -> Bool[np.ndarray, " cells"]:
    return cells.str.casefold().isin(MISSING_WORDS).to_numpy()
