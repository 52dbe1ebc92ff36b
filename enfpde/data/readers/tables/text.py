"""From a text file or a data frame to columns: finding the header, and with it the separator."""

import csv
import re
from _csv import Reader
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Self, TextIO

import chardet
import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from enfpde.data.readers.account import PLACES_NAMED, Account
from enfpde.data.readers.names import role_of
from enfpde.data.readers.tables.column import TEXT, Column
from enfpde.data.readers.tables.numbers import decimal_marks, is_blank
from enfpde.errors import InputError

ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")  # among more, a lone µ or ° is taken for Thai or Cyrillic
NO_UNIT = re.compile(r"[NSEW]?[\s+\-−.]*(\d(?!$|/|e-)|[02-9]$)")  # a number, a date or an angle, but not 1 or 1/s
SEPARATORS = ",;\t| "
TITLE_LINES = 200
LONGEST_LINE = 100_000
MAX_BYTES = 2**31
MAX_CELLS = 50_000_000
CELLS_AT_ONCE = 400_000


@dataclass(frozen=True, eq=False)
class Cells:
    label: str
    columns: list[Column]
    lines: Int[np.ndarray, " rows"]
    place: str  # what a line's number follows in a message
    separator: str = ","

    def without(self, rows: Bool[np.ndarray, " rows"], reason: str, account: Account) -> Self:
        account.lose("rows", reason, int(rows.sum()), self.places(rows))
        return replace(self, columns=[column[~rows] for column in self.columns], lines=self.lines[~rows])

    def places(self, rows: Bool[np.ndarray, " rows"]) -> list[str]:
        return [f"{self.place} {line}" for line in self.lines[rows][:PLACES_NAMED]]


def read_cells(source: Path | pd.DataFrame, account: Account, among_others: bool = False) -> Cells:
    """The rows under the header, but for empty ones, comments and a row of units."""
    if isinstance(source, Path):
        columns, lines, separator = _read_text(source)
        cells = Cells(str(source), columns, lines, f"{source.name} line" if among_others else "line", separator)
    else:
        named = [level for level in source.index.names if level is not None and level not in source.columns]
        flat = source.reset_index(named) if named else source
        columns = [Column.of(str(title), each) for title, each in flat.items()]
        cells = Cells("The table", columns, np.arange(len(source)), "row")
    account.read["rows"] += len(cells.lines)
    if not (len(cells.lines) and cells.columns):
        return cells
    cells = _with_marks(_with_units(cells, account))
    first = cells.columns[0]
    if isinstance(source, Path) and np.strings.startswith(first.distinct, "#").any():
        marked = np.strings.startswith(first.distinct, "#") & ~is_blank(first.texts)
        are_names = not np.strings.startswith(first.distinct, "# ").any() and marked.all()  # as are stations #1, #2
        return cells if are_names else cells.without(marked[first.codes], "a comment", account)
    return cells


def _read_text(path: Path) -> tuple[list[Column], Int[np.ndarray, " rows"], str]:
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise InputError(f"{path} is no format that enfpde reads, or a table of over 2 GB. Save it as NetCDF.")
        encoding = chardet.detect(path.read_bytes(), max_bytes=size + 1, include_encodings=ENCODINGS)["encoding"]
        if encoding is None:
            raise InputError(f"{path} is no text, nor in a format that enfpde reads. Save it as CSV or NetCDF.")
        with path.open(encoding=encoding, newline="") as file:
            separator, header, skipped = _find_header(path, file)
            file.seek(0)
            rows, blocks, lines = _rows(path, file, separator, len(header), skipped), [], list[int]()
            while block := dict(islice(rows, CELLS_AT_ONCE // len(header) + 1)):
                lines += block
                if len(lines) * len(header) > MAX_CELLS:
                    raise InputError(f"{path} has more than {MAX_CELLS:,} cells. Save it as NetCDF or Zarr.")
                blocks.append(list(map(Column.of_text, header, np.array(list(block.values()), object).T)))
    except UnicodeError:
        raise InputError(f"{path} is no text in UTF-8, UTF-16 or Windows-1252. Save it as CSV UTF-8.") from None
    except (OSError, csv.Error) as error:
        raise InputError(f"Cannot read {path} as a table: {error}.") from None
    return list(map(Column.joined, zip(*blocks, strict=True))), np.array(lines, int), separator


def _find_header(path: Path, file: TextIO) -> tuple[str, list[str], int]:
    """The line and separator that show the most columns we know. Spaces come last, as a title has them too."""
    lines = [re.sub(r"^[#%] +", "", file.readline(LONGEST_LINE)) for _ in range(TITLE_LINES)]
    if not "".join(lines).strip(SEPARATORS + "\r\n"):
        raise InputError(f"{path} is empty. It needs a header, and a row for each point.")
    candidates = [
        (separator, [cell.strip() for cell in next(_reader([line], separator))], number)
        for separator in SEPARATORS
        for number, line in enumerate(lines, 1)
        if re.search(r"[^\W\d]", line) or (number == 1 and line.strip())
    ] or [(",", [""], 1)]

    def merit(candidate: tuple[str, list[str], int]) -> tuple[bool, bool, int, bool]:
        roles = set(map(role_of, filter(re.compile(r"[^\W\d]").search, candidate[1]))) - {None}
        placed = {"lon", "lat"} <= roles or {"x", "y"} <= roles
        return placed, bool(roles) and candidate[0] != " ", len(roles), len(candidate[1]) > 1

    return max(candidates, key=merit)


def _rows(path: Path, file: TextIO, separator: str, width: int, skipped: int) -> Iterator[tuple[int, list[str]]]:
    reader, line = _reader(islice(file, skipped, None), separator), skipped + 1
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells):
            if any(cells[width:]) and not cells[0].startswith("#"):
                raise InputError(
                    f"Line {line} of {path} has {len(cells)} cells under a header of {width}. "
                    f"Put quotes around any cell that holds {separator!r}, such as a decimal comma."
                )
            yield line, cells if len(cells) == width else (cells + [""] * width)[:width]
        line = skipped + reader.line_num + 1


def _reader(lines: Iterator[str] | list[str], separator: str) -> Reader:
    spaced = (line.strip() for line in lines) if separator == " " else lines
    return csv.reader(spaced, delimiter=separator, skipinitialspace=True, strict=not isinstance(lines, list))


def _with_units(cells: Cells, account: Account) -> Cells:
    """ERDDAP, NDBC and data loggers put them into a row under the header, in which nothing is a number."""
    if any(column.distinct.dtype != TEXT for column in cells.columns):
        return cells
    first = [str(column.distinct[column.codes[0]]) for column in cells.columns]
    stated = [cell for cell in first if cell]
    if (
        sum(cell != "1" and not is_blank(pd.Series([cell]))[0] for cell in stated) < 2
        or first[0].startswith("# ")
        or any(map(NO_UNIT.match, stated))
    ):
        return cells
    columns = [
        replace(column, unit=column.unit or unit.strip("#[]()-"))
        for column, unit in zip(cells.columns, first, strict=True)
    ]
    return replace(cells, columns=columns).without(np.arange(len(cells.lines)) == 0, "the units", account)


def _with_marks(cells: Cells) -> Cells:
    """An angle has no thousands, so any mark in one is the decimal mark."""
    texts = [column for column in cells.columns if column.distinct.dtype == TEXT]
    angles = "".join(cell for column in texts if role_of(column.title) in ("lon", "lat") for cell in column.sample)
    marks = decimal_marks(cell for column in texts for cell in column.sample) | (set(angles) & set(".,"))
    return replace(cells, columns=[replace(column, marks=marks) for column in cells.columns])
