"""One column of a table. It holds each distinct text once, and so parses it once."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from enfpde.data.readers.names import find, plain, split_unit
from enfpde.data.readers.tables import numbers
from enfpde.messages.errors import unknown
from enfpde.messages.options import Option

TEXT = np.dtypes.StringDType()
SAMPLED_NUMBERS = 2**17  # that show whether a column's numbers recur


@dataclass(frozen=True, eq=False)
class Column:
    """A column's distinct cells are its `words` and then its `parsed` numbers. Each row has the code of one."""

    title: str
    codes: Int[np.ndarray, " rows"]
    words: np.ndarray
    parsed: Float[np.ndarray, " parsed"] = field(default_factory=lambda: np.zeros(0))
    unit: str = ""
    marks: set[str] = field(default_factory=set)  # the decimal marks that its table uses
    is_categorical: bool = False  # as a data frame states, even of numbers
    names_stations: bool = False  # as a list of stations has shown
    origins: "Column | None" = None  # if several columns of the file were stacked: the title of each row's

    @classmethod
    def of(cls, title: str, cells: pd.Series) -> Self:
        """Make one from a data frame's column of any type."""
        builder = ColumnBuilder()
        builder.add(cells)
        return replace(cls(title, *builder.finish(), split_unit(title)[1]), is_categorical=cells.dtype == "category")

    @classmethod
    def interleave(cls, title: str, columns: Sequence[Self]) -> Self:
        """Make one that has the first row of each of the columns, then the second row of each, and so on."""
        builder = ColumnBuilder()
        for column in columns:
            builder.add_codes(column.codes, column.words.tolist(), column.parsed)
        codes, words, parsed = builder.finish()
        return cls(title, codes.reshape(len(columns), -1).T.ravel(), words, parsed, marks=columns[0].marks)

    def __getitem__(self, rows: Bool[np.ndarray, " rows"] | Int[np.ndarray, " chosen"]) -> Self:
        """Return some rows, with only the distinct cells that they have."""
        codes = self.codes[rows]
        is_used = np.zeros(len(self.words) + len(self.parsed), bool)
        is_used[codes] = True
        renumbered = (np.cumsum(is_used, dtype=np.int32) - 1).astype(_code_type(len(is_used)))
        used_words, used_numbers = np.split(is_used, [len(self.words)])
        distinct = {"words": self.words[used_words], "parsed": self.parsed[used_numbers]}
        return replace(self, codes=renumbered[codes], origins=self.origins and self.origins[rows], **distinct)

    @property
    def titles(self) -> list[str]:
        """The titles of the file's columns that it is made of."""
        return [title for title in self.origins.words.tolist() if title] if self.origins else [self.title]

    @property
    def name(self) -> str:
        return split_unit(self.title)[0]

    @cached_property
    def plain(self) -> str:
        return plain(self.title)

    @property
    def texts(self) -> pd.Series:
        """The distinct cells as text."""
        return pd.Series([*self.words.tolist(), *map(as_text, self.parsed.tolist())], dtype=object, name=self.title)

    @property
    def cells(self) -> np.ndarray:
        """The text of each row."""
        return self.texts.to_numpy()[self.codes]

    def text(self, row: int) -> str:
        code = int(self.codes[row])
        return str(self.words[code]) if code < len(self.words) else as_text(self.parsed[code - len(self.words)])

    @cached_property
    def sample(self) -> list[str]:
        """Some distinct cells that are not blank."""
        first = replace(self, words=self.words[: numbers.SAMPLE], parsed=self.parsed[: numbers.SAMPLE]).texts
        return first[~numbers.is_blank(first)].tolist()

    @cached_property
    def numbers(self) -> Float[np.ndarray, " distinct"]:
        """The distinct cells as numbers, with NaN for those that are none."""
        return self._with_parsed(numbers.to_numbers(self._words, numbers.thousands_mark(self._words, self.marks)))

    @cached_property
    def blank(self) -> Bool[np.ndarray, " distinct"]:
        """Which distinct cells are empty, or are a word for a missing value."""
        return np.append(numbers.is_blank(self._words), np.isnan(self.parsed))

    @cached_property
    def is_numeric(self) -> bool:
        """Whether most distinct cells are numbers, so that a frequent mark, such as T for a trace, weighs little."""
        cells = pd.Series(self.sample, dtype=object).replace(numbers.LIMIT, r"\1", regex=True)
        return any(2 * np.isfinite(numbers.to_numbers(cells, mark)).sum() >= len(cells) for mark in ",.")

    def with_limits(self) -> tuple[Float[np.ndarray, " distinct"], Float[np.ndarray, " distinct"] | None]:
        """Return the distinct cells as numbers, with 1 for <1, and on which side of its number each lies.

        A side is −1 for <1, 1 for >50, and otherwise NaN. If no cell is such a limit, there are no sides.
        """
        odd = np.flatnonzero(np.isnan(self.numbers[: len(self.words)]))
        texts = self._words[odd]
        stated = texts.str.extract(numbers.LIMIT, expand=False).fillna("").rename(self.title)
        limits = numbers.to_numbers(stated, numbers.thousands_mark(stated, self.marks))
        if np.isnan(limits).all():
            return self.numbers, None
        values = self.numbers.copy()
        values[odd] = limits
        sides = np.full(len(values), np.nan)
        sides[odd] = np.where(np.isnan(limits), np.nan, np.where(texts.str.match("[>≥]"), 1, -1))
        return values, sides

    @property
    def values(self) -> Float[np.ndarray, " rows"]:
        return self.numbers[self.codes]

    @property
    def is_whole(self) -> bool:
        """Whether none of its numbers has a fraction."""
        return not np.any(self.numbers % 1 > 0)

    def degrees(self, hemispheres: str, stated: str) -> Float[np.ndarray, " rows"]:
        return self._with_parsed(numbers.to_degrees(self._words, hemispheres, stated))[self.codes]

    def equals(self, value: str) -> Bool[np.ndarray, " rows"]:
        """Mark the rows that have the value, as text in any letter case or as a number."""
        same = np.append(self._words.str.casefold() == value.casefold(), np.zeros(len(self.parsed), bool))
        if self.is_numeric:
            same |= np.isclose(self.numbers, pd.to_numeric(value, errors="coerce"), rtol=1e-6, atol=0)
        return same[self.codes]

    @property
    def _words(self) -> pd.Series:
        return pd.Series(self.words.astype(object), dtype=object, name=self.title)

    def _with_parsed(self, of_words: Float[np.ndarray, " words"]) -> Float[np.ndarray, " distinct"]:
        return np.append(of_words, self.parsed) if len(of_words) else self.parsed


class ColumnBuilder:
    """Collects a column in blocks of rows, each of which holds text or numbers."""

    def __init__(self) -> None:
        self._codes: dict[str, int] = {}  # of the words
        self._parsed: list[Float[np.ndarray, " parsed"]] = []
        # Each block has its codes, the column's codes of its words, and how many numbers it has.
        self._blocks: list[tuple[Int[np.ndarray, " rows"], Int[np.ndarray, " words"], int]] = []

    def add(self, cells: pd.Series) -> None:
        if cells.dtype == "category" and not pd.api.types.is_numeric_dtype(cells.cat.categories):
            codes, distinct = pd.factorize(cells.cat.codes.to_numpy())
            categories = [*cells.cat.categories.tolist(), ""]  # since a missing cell has the code −1
            self.add_codes(codes, [as_text(categories[code]) for code in distinct.tolist()], np.zeros(0))
        elif cells.dtype == "category" or pd.api.types.is_numeric_dtype(cells):
            values = cells.astype(float).to_numpy(float, na_value=np.nan)
            codes, parsed = _distinct_numbers(values)
            self.add_codes(codes, [], parsed)
        else:
            codes, distinct = pd.factorize(cells, use_na_sentinel=False)
            self.add_codes(codes, list(map(as_text, distinct.tolist())), np.zeros(0))

    def add_codes(self, codes: Int[np.ndarray, " rows"], words: list[str], parsed: Float[np.ndarray, " _"]) -> None:
        known = self._codes
        of_words = np.array([known.setdefault(word, len(known)) for word in words], np.int32)
        self._blocks.append((codes.astype(_code_type(len(words) + len(parsed))), of_words, len(parsed)))
        self._parsed.append(parsed)

    def finish(self) -> tuple[Int[np.ndarray, " rows"], np.ndarray, Float[np.ndarray, " parsed"]]:
        """Return the codes, words and numbers of a `Column`."""
        words = np.array(list(self._codes), TEXT)
        of_numbers, parsed = _distinct_numbers(np.concatenate([np.zeros(0), *self._parsed]))
        self._parsed.clear()
        code_type = _code_type(len(words) + len(parsed))
        codes = [np.zeros(0, code_type)]
        start = 0
        for own_codes, of_words, count in self._blocks:
            renumbered = np.append(of_words, len(words) + of_numbers[start : start + count])
            codes.append(renumbered.astype(code_type)[own_codes])
            start += count
        self._blocks.clear()
        return np.concatenate(codes), words, parsed


def column_called(name: str, columns: Sequence[Column]) -> Column | None:
    """Find a column by its title, or by that with the words in brackets as a part of the name."""
    whole = [column for column in columns if column.unit and find(name, [f"{column.name}_{column.unit}"])]
    title = whole[0].title if len(whole) == 1 else find(name, [column.title for column in columns])
    return next((column for column in columns if column.title == title), None)


def required_column(name: str, columns: Sequence[Column], option: Option) -> Column:
    if (column := column_called(name, columns)) is None:
        raise unknown(f"column for {option}", name, [each.title for each in columns])
    return column


def as_text(cell: object) -> str:
    if isinstance(cell, str):
        return cell.strip()
    if pd.isna(cell) is True:
        return ""
    if isinstance(cell, float):
        return repr(float(cell)).removesuffix(".0")
    return (cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)).strip()


def _distinct_numbers(values: Float[np.ndarray, " rows"]) -> tuple[Int[np.ndarray, " rows"], np.ndarray]:
    """Return codes and the numbers that they stand for. Where no number recurs in a long sample, all are kept."""
    sample = values[:SAMPLED_NUMBERS]
    sample = sample[~np.isnan(sample)]
    if len(values) > SAMPLED_NUMBERS and len(pd.unique(sample)) == len(sample) > 0:
        return np.arange(len(values), dtype=np.int32), values
    return pd.factorize(values, use_na_sentinel=False)


def _code_type(count: int) -> type[np.signedinteger]:
    return np.int16 if count <= np.iinfo(np.int16).max else np.int32
