"""From delimited text to columns, by the parser of pandas. Every line is counted, apart from what that returns."""

import csv
import io
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import IO, Any

import chardet
import numpy as np
import pandas as pd

from enfpde.data.readers.names import split_unit
from enfpde.data.readers.tables.cells import Cells, find_comments, require_few_cells, without_empty_rows
from enfpde.data.readers.tables.column import Column, ColumnBuilder
from enfpde.data.readers.tables.header import TITLE_LINES, Header, find_header
from enfpde.data.readers.tables.numbers import MISSING_WORDS, decimal_marks
from enfpde.messages.errors import InputError

ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")  # among more, a lone µ or ° is taken for Thai or Cyrillic
SEPARATORS = ",;\t| "
LONGEST_LINE = 1_000_000  # characters, so that a file with no line breaks is not read whole
BYTES_AT_ONCE = 2**22  # which bounds the memory
CELLS_AT_ONCE = 2**21  # which bounds the memory

Opener = Callable[[], AbstractContextManager[IO[bytes]]]


class _CountedText(io.TextIOWrapper):
    """Text that counts the lines that a parser reads from it."""

    lines = 0
    _is_line_open = False

    def read(self, size: int | None = -1) -> str:
        text = super().read(size)
        if "\0" in text:  # at which the parser would cut a cell short
            raise pd.errors.ParserError("it has NUL characters, as a file has that was damaged while it was written")
        self.lines += text.count("\n") + (self._is_line_open and not text)
        self._is_line_open = bool(text) and not text.endswith("\n")
        return text


def read_text(open_bytes: Opener, label: str, check_size: Callable[[int], None], verbatim: bool) -> Cells:
    """Read the rows under the header. A long table's numbers are kept as text only if they are wanted `verbatim`."""
    encoding, size = _scan(open_bytes, check_size)
    if encoding is None:
        raise InputError(f"{label} is no text, nor in a format that enfpde reads. Save it as CSV or NetCDF.")
    try:
        with open_bytes() as file, io.TextIOWrapper(file, encoding) as text:
            first_lines = [re.sub(r"^[#%] +", "", text.readline(LONGEST_LINE)) for _ in range(TITLE_LINES)]
        if not "".join(first_lines).strip(SEPARATORS + "\n"):
            raise InputError(f"{label} is empty. It needs a header, and a row for each point.")
        splits = {separator: [_split(line, separator) for line in first_lines] for separator in SEPARATORS}
        header = find_header(splits)
        first_rows = splits[header.separator][header.line :]
        numeric = {} if verbatim or size <= BYTES_AT_ONCE else _numeric_columns(first_rows, len(header.titles))
        # A further column shows any row that has more cells than the header.
        width = max(map(len, [header.titles, *first_rows])) + 1
        while True:
            try:
                with open_bytes() as file, _CountedText(file, encoding) as text:
                    return _parse(text, header, width, numeric, label)
            except pd.errors.ParserError as error:
                if not (longer := re.search(r"Expected \d+ fields in line \d+, saw (\d+)", str(error))):
                    raise
                width = 2 * int(longer[1])  # as a comment may need, or a row that ends in separators
    except UnicodeError:
        raise InputError(f"{label} is no text in UTF-8, UTF-16 or Windows-1252. Save it as CSV UTF-8.") from None
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(f"Cannot read {label} as a table: {str(error).strip()}.") from None


def _scan(open_bytes: Opener, check_size: Callable[[int], None]) -> tuple[str | None, int]:
    """Return the encoding and the size of a text, with only a little of it in memory."""
    size = 0
    telling = b""  # its first block that is not ASCII, or else its very first
    with open_bytes() as file:
        while block := file.read(BYTES_AT_ONCE) + file.readline(LONGEST_LINE):
            size += len(block)
            check_size(size)
            if not telling or (telling.isascii() and not block.isascii()):
                telling = block
    return chardet.detect(telling, max_bytes=len(telling) + 1, include_encodings=ENCODINGS)["encoding"], size


def _split(line: str, separator: str) -> list[str]:
    reader = csv.reader([line.strip() if separator == " " else line], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(reader)]


def _numeric_columns(rows: list[list[str]], width: int) -> dict[int, str]:
    """Return the decimal mark of each column whose first cells are numbers that lose nothing by being parsed."""
    mark, *other_marks = decimal_marks(cell for row in rows for cell in row) or {"."}
    number = re.compile(rf"-?(0|[1-9]\d{{0,14}})([{mark}]\d+)?([eE][+-]?\d+)?")
    cells = pd.DataFrame([row for row in rows if any(row)], dtype=object).iloc[:, :width].fillna("")
    stated = {index: [cell for cell in each if cell.casefold() not in MISSING_WORDS] for index, each in cells.items()}
    plain = [index for index, each in stated.items() if each and all(map(number.fullmatch, each))]
    return {} if other_marks else dict.fromkeys(plain, mark)


def _parse(text: _CountedText, header: Header, width: int, numeric: dict[int, str], label: str) -> Cells:
    for _ in range(header.line):
        text.readline(LONGEST_LINE)
    mark = next(iter(numeric.values()), ".")
    layout: dict[str, Any] = {
        "sep": r"\s+" if header.separator == " " else header.separator,
        "header": None,
        "names": range(width),
        "index_col": False,
        "skipinitialspace": True,
        "skip_blank_lines": False,
        "decimal": mark,
        "dtype": {index: object for index in range(width) if index not in numeric},
        "keep_default_na": False,
        "na_values": {index: ["", "NA", "NaN", "nan"] for index in numeric},
    }
    builders = [ColumnBuilder() for _ in range(width)]
    count = 0
    with pd.read_csv(text, chunksize=CELLS_AT_ONCE // width + 1, low_memory=False, **layout) as blocks:
        for block in blocks:
            count += len(block)
            require_few_cells(count * (width - 1), label)
            for builder, (_, cells) in zip(builders, block.items(), strict=True):
                builder.add(cells)

    titles = header.titles + [""] * (width - len(header.titles))
    columns = [
        Column(title, *builder.finish(), split_unit(title)[1], {mark} if index in numeric else set())
        for index, (title, builder) in enumerate(zip(titles, builders, strict=True))
    ]
    lines = header.line + _line_numbers(columns, header, text.lines, label)
    cells = without_empty_rows(Cells(label, columns, lines, "line", header.separator))
    return _without_spare_columns(cells, header)


def _line_numbers(columns: list[Column], header: Header, count: int, label: str) -> np.ndarray:
    """Return the line on which each row begins, under the header. Together they must fill `count` lines."""
    lengths = np.ones(len(columns[0].codes), np.int32)
    if len(lengths) != count:
        for column in columns:
            breaks = np.strings.count(column.words, "\n")
            # Between two stray quotes, the parser takes whole rows for the text of one cell.
            has_rows = (breaks > 0) & (np.strings.count(column.words, header.separator) >= len(header.titles) - 1)
            if has_rows.any() and header.separator != " ":
                example = str(column.words[has_rows][0]).partition("\n")[0][:40]
                raise InputError(f"{label} has a quote before {example!r} that its line does not close. Remove it.")
            lengths += np.append(breaks, np.zeros(len(column.parsed), int))[column.codes]
    if lengths.sum() != count:
        raise InputError(
            f"{label} has {count:,} lines under its header, but its rows account for {lengths.sum():,}. "
            "Look for a stray quote, or a line break in a cell."
        )
    return np.cumsum(lengths, dtype=np.int32) - lengths + 1


def _without_spare_columns(cells: Cells, header: Header) -> Cells:
    """Return the columns that the header has. Beyond them only a comment may have cells."""
    width = len(header.titles)
    for column in cells.columns[width:]:
        if (column.words != "").any():
            too_long = (column.words != "")[column.codes] & ~find_comments(cells.columns[0])
            for line in cells.lines[too_long][:1]:
                raise InputError(
                    f"Line {line} of {cells.label} has more cells than the {width} of its header. "
                    f"Put quotes around any cell that holds {header.separator!r}, such as a decimal comma."
                )
    return replace(cells, columns=cells.columns[:width])
