"""From lines of text to cells: finding the header, and with it the separator."""

import csv
from _csv import Reader
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TextIO

import pandas as pd

from enfpde.data.readers.names import role_of
from enfpde.errors import InputError

SEPARATORS = ",;\t| "
TITLE_LINES = 200
LONGEST_LINE = 100_000
MAX_BYTES = 2**31
CELLS_AT_ONCE = 400_000


def read_cells(path: Path) -> Iterator[pd.DataFrame]:
    """The rows in blocks, indexed by their line numbers. Empty rows and comments are left out."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is no format that enfpde reads, or a table of over 2 GB. Save it as NetCDF.")
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            separator, header, skipped = _find_header(path, file)
            file.seek(0)
            rows = _rows(path, file, separator, len(header), skipped)
            while block := dict(islice(rows, CELLS_AT_ONCE // len(header) + 1)):
                yield pd.DataFrame(list(block.values()), list(block), header, dtype=object)
    except (OSError, csv.Error) as error:
        raise InputError(f"Cannot read {path} as a table: {error}.") from None


def _find_header(path: Path, file: TextIO) -> tuple[str, list[str], int]:
    """The line and separator that show the most columns we know. Spaces come last, as a title has them too."""
    lines = [file.readline(LONGEST_LINE) for _ in range(TITLE_LINES)]
    if not "".join(lines).strip(SEPARATORS + "\r\n"):
        raise InputError(f"{path} is empty. It needs a header, and a row for each point.")
    if "\0" in lines[0]:
        raise InputError(f"{path} is not UTF-8 text, nor in a format that enfpde reads. Save it as CSV UTF-8.")
    candidates = [
        (separator, [cell.strip() for cell in next(_reader([line], separator))], number)
        for separator in SEPARATORS
        for number, line in enumerate(lines, 1)
        if line.strip()
    ]

    def merit(candidate: tuple[str, list[str], int]) -> tuple[bool, bool, int, bool]:
        roles = set(map(role_of, candidate[1])) - {None}
        placed = {"lon", "lat"} <= roles or {"x", "y"} <= roles
        return placed, bool(roles) and candidate[0] != " ", len(roles), len(candidate[1]) > 1

    return max(candidates, key=merit)


def _rows(path: Path, file: TextIO, separator: str, width: int, skipped: int) -> Iterator[tuple[int, list[str]]]:
    reader, line = _reader(islice(file, skipped, None), separator), skipped + 1
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells) and not ((cells[0].startswith("#") and not any(cells[1:])) or cells[0].startswith("# ")):
            if any(cells[width:]):
                raise InputError(
                    f"Line {line} of {path} has {len(cells)} cells under a header of {width}. "
                    f"Put quotes around any cell that holds {separator!r}, such as a decimal comma."
                )
            yield line, (cells + [""] * width)[:width]
        line = skipped + reader.line_num + 1


def _reader(lines: Iterator[str] | list[str], separator: str) -> Reader:
    spaced = (line.strip() for line in lines) if separator == " " else lines
    return csv.reader(spaced, delimiter=separator, skipinitialspace=True, strict=not isinstance(lines, list))
