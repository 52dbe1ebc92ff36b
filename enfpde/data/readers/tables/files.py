"""The tables in a file: text, which may be compressed, the sheets of an Excel workbook, or Parquet."""

import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd

from enfpde.data.extras import import_from_extra
from enfpde.data.readers.account import Account
from enfpde.data.readers.formats import DECOMPRESSORS, reading
from enfpde.data.readers.tables.cells import (
    IN_MEMORY,
    Cells,
    find_comments,
    require_few_cells,
    with_marks,
    with_units,
    without_empty_rows,
)
from enfpde.data.readers.tables.column import Column, as_text
from enfpde.data.readers.tables.header import TITLE_LINES, find_header
from enfpde.data.readers.tables.places import has_places
from enfpde.data.readers.tables.text import read_text
from enfpde.data.readers.tables.timing import is_about_time
from enfpde.messages.errors import InputError, listed

MAX_BYTES = 4 * 10**9
MAX_WORKBOOK_BYTES = 10**9
MAX_SHEET_CELLS = 50_000_000
# Tables shrink to a hundredth at best. One that unpacks to more than both of these was made to exhaust memory.
MAX_RATIO = 200
ALWAYS_UNPACKED = 250 * 10**6  # bytes, which do no harm at any ratio
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat")


def read_cells(
    source: Path | pd.DataFrame, account: Account, verbatim: bool = True, among_others: bool = False
) -> list[Cells]:
    """Return each table of a file, without its comments and its row of units, and count its rows.

    Args:
        source: A file or a data frame.
        account: Where the rows are counted.
        verbatim: Whether the numbers of a long text must be kept as they are spelt, which takes more time.
        among_others: Whether a message must name the file beside a line's number.
    """
    if isinstance(source, pd.DataFrame):
        return [_tidy(Cells.of_frame(source, IN_MEMORY), account, has_comments=False)]
    with reading(source):
        tables = list(_tables_in(source, verbatim, account))
    if not tables:
        raise InputError(f"{source} holds no table. An archive's tables end in {', '.join(TEXT_SUFFIXES)}.")
    if len(tables) > 1:
        wanted = [cells for cells in tables if _may_hold_readings(cells)] or tables[:1]
        others = [PurePath(cells.label).name for cells in tables if cells not in wanted]
        account.lose("tables", "no column of times or places", len(others), others)
        tables = wanted
    if len(tables) > 1 or among_others:
        tables = [replace(cells, place=f"{PurePath(cells.label).name} {cells.place}") for cells in tables]
    return [_tidy(cells, account, has_comments=True) for cells in tables]


def read_one_table(source: Path | pd.DataFrame, account: Account) -> Cells:
    """Return the table of a file that may hold only one."""
    first, *others = tables = read_cells(source, account)
    if others:
        names = listed(PurePath(cells.label).name for cells in tables)
        raise InputError(f"{source} holds several tables: {names}. Save the one that is meant by itself.")
    return first


def _may_hold_readings(cells: Cells) -> bool:
    return has_places(cells.columns) or any(map(is_about_time, cells.columns))


def _tidy(cells: Cells, account: Account, has_comments: bool) -> Cells:
    account.read["rows"] += len(cells)
    if not (len(cells) and cells.columns):
        return cells
    cells = with_marks(with_units(cells, account))
    return cells.without(find_comments(cells.columns[0]), "a comment", account) if has_comments else cells


def _tables_in(path: Path, verbatim: bool, account: Account) -> Iterator[Cells]:
    with path.open("rb") as file:
        start = file.read(8)
    check_size = partial(_require_within_limit, path)
    check_size(path.stat().st_size)
    if start.startswith(b"PAR1"):
        yield _read_parquet(path)
        return
    if not start.startswith(b"PK\x03\x04"):
        decompressors = [each for signature, each in DECOMPRESSORS.items() if start.startswith(signature)]
        open_file: Callable[..., Any] = decompressors[0] if decompressors else open
        yield read_text(partial(open_file, path, "rb"), str(path), check_size, verbatim)
        return
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())  # beyond which `zipfile` unpacks nothing
        if "xl/workbook.xml" in archive.namelist():
            check_size(size, MAX_WORKBOOK_BYTES)
            yield from _read_workbook(path)
            return
        check_size(size)
        names = [name for name in archive.namelist() if not (name.endswith("/") or PurePath(name).name[0] == ".")]
        texts = [name for name in names if name.lower().endswith(TEXT_SUFFIXES) or len(names) == 1]
        account.lose("files", "no table, by its name", len(names) - len(texts), sorted(set(names) - set(texts)))
        for name in texts:
            label = str(path / name if len(texts) > 1 else path)
            yield read_text(partial(archive.open, name), label, check_size, verbatim)


def _require_within_limit(path: Path, unpacked: int, most: int = MAX_BYTES) -> None:
    if unpacked > most:
        raise InputError(f"{path} holds over {most / 1e9:g} GB of table. Cut it into parts, or save it as NetCDF.")
    if unpacked > max(ALWAYS_UNPACKED, MAX_RATIO * path.stat().st_size):
        raise InputError(
            f"{path} unpacks to over {ALWAYS_UNPACKED / 1e6:g} MB and over {MAX_RATIO} times its size. "
            "If it is a table that you trust, save it as plain CSV."
        )


def _read_parquet(path: Path) -> Cells:
    parquet = import_from_extra("pyarrow.parquet", "parquet", f"The Parquet file {path}")
    metadata = parquet.read_metadata(path)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
    count = sum(chunk.num_values for chunk in chunks)
    require_few_cells(count, str(path))
    # A run of equal values takes next to no room in the file, but at least a byte for each in memory.
    _require_within_limit(path, max(count, sum(chunk.total_uncompressed_size for chunk in chunks)))
    schema = metadata.schema.to_arrow_schema()
    for nested in (each.name for each in schema if each.type.num_fields):
        raise InputError(f"The column {nested} of {path} holds lists or records. Save the table without it.")
    # A text that recurs is held once, however long it is.
    frame = parquet.read_table(path, read_dictionary=schema.names).to_pandas()
    cells = Cells.of_frame(frame, str(path))
    columns = [replace(each, is_categorical=each.is_categorical and not len(each.words)) for each in cells.columns]
    return replace(cells, columns=columns)


def _read_workbook(path: Path) -> Iterator[Cells]:
    """Yield each sheet that has cells. A formula counts with the value that was last saved for it."""
    openpyxl = import_from_extra("openpyxl", "excel", f"The workbook {path}")
    with (
        warnings.catch_warnings(action="ignore"),  # about styles and extensions, which hold no values
        path.open("rb") as file,
        closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book,
    ):
        sheets = {sheet.title: _rows_of(sheet, path) for sheet in book.worksheets}
    sheets = {title: rows for title, rows in sheets.items() if rows.notna().any(axis=None)}
    for title, rows in sheets.items():
        yield _sheet_as_cells(rows, str(path / title if len(sheets) > 1 else path))


def _rows_of(sheet: Any, path: Path) -> pd.DataFrame:
    sheet.reset_dimensions()  # since some programs state them wrongly
    rows = []
    width = 1
    for row in sheet.iter_rows(values_only=True):
        rows.append(row)
        width = max(width, len(row))
        if len(rows) * width > MAX_SHEET_CELLS:
            raise InputError(f"The sheet {sheet.title} of {path} spans over {MAX_SHEET_CELLS:,} cells. Save it as CSV.")
    return pd.DataFrame(map(list, rows), range(1, len(rows) + 1), dtype=object).dropna(axis=1, how="all")


def _sheet_as_cells(rows: pd.DataFrame, label: str) -> Cells:
    first_rows = [[" ".join(as_text(cell).split()) for cell in row] for row in rows[:TITLE_LINES].to_numpy()]
    header = find_header({",": first_rows})
    titles = first_rows[header.line - 1]
    typed = rows[header.line :].set_axis(titles, axis=1)
    columns = [Column.of(title, cells) for title, cells in typed.items()]
    return without_empty_rows(Cells(label, columns, np.asarray(typed.index, np.int32), "row"))
