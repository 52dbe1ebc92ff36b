"""One column of a table. It holds each distinct cell once, and so parses it once."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from enfpde.data.readers.names import find, plain, split_unit
from enfpde.data.readers.tables import numbers

TEXT = np.dtypes.StringDType()


@dataclass(frozen=True, eq=False)
class Column:
    title: str
    codes: Int[np.ndarray, " rows"]  # which of the distinct cells each row has
    distinct: np.ndarray  # of text, or of a data frame's numbers
    unit: str = ""
    marks: set[str] = field(default_factory=set)  # the decimal marks that its table uses
    is_categorical: bool = False  # as a data frame states, even of numbers

    @classmethod
    def of_text(cls, title: str, cells: np.ndarray) -> Self:
        codes, distinct = pd.factorize(cells)
        return cls(title, codes.astype(np.int32), distinct.astype(TEXT), split_unit(title)[1])

    @classmethod
    def of(cls, title: str, cells: pd.Series) -> Self:
        """From a data frame's column of any type."""
        codes, distinct = pd.factorize(cells, use_na_sentinel=False)
        if pd.api.types.is_numeric_dtype(distinct):
            held = distinct.to_numpy(float, na_value=np.nan)
        else:
            held = np.array(list(map(_text, distinct)), TEXT)
        return cls(title, codes.astype(np.int32), held, split_unit(title)[1], is_categorical=cells.dtype == "category")

    @classmethod
    def joined(cls, blocks: Sequence[Self]) -> Self:
        starts = np.cumsum([0, *(len(block.distinct) for block in blocks)], dtype=np.int32)
        codes, distinct = pd.factorize(np.concatenate([block.distinct for block in blocks]).astype(object))
        rows = np.concatenate([block.codes + start for block, start in zip(blocks, starts, strict=False)])
        return replace(blocks[0], codes=codes.astype(np.int32)[rows], distinct=distinct.astype(TEXT))

    def __getitem__(self, rows: Bool[np.ndarray, " rows"]) -> Self:
        if rows.all():
            return self
        codes, used = pd.factorize(self.codes[rows])
        return replace(self, codes=codes.astype(np.int32), distinct=self.distinct[used])

    @property
    def name(self) -> str:
        return split_unit(self.title)[0]

    @cached_property
    def plain(self) -> str:
        return plain(self.title)

    @property
    def texts(self) -> pd.Series:
        """Of the distinct cells, as are `blank` and `numbers`."""
        cells = self.distinct.astype(object) if self.distinct.dtype == TEXT else list(map(_text, self.distinct))
        return pd.Series(cells, dtype=object, name=self.title)

    @cached_property
    def sample(self) -> list[str]:
        """Some cells that are not blank."""
        first = replace(self, distinct=self.distinct[: numbers.SAMPLE]).texts
        return first[~numbers.is_blank(first)].tolist()

    @cached_property
    def numbers(self) -> Float[np.ndarray, " distinct"]:
        if self.distinct.dtype != TEXT:
            return self.distinct
        return numbers.to_numbers(texts := self.texts, numbers.thousands_mark(texts, self.marks))

    @cached_property
    def blank(self) -> Bool[np.ndarray, " distinct"]:
        blank = np.isnan(self.numbers)
        blank[blank] = numbers.is_blank(replace(self, distinct=self.distinct[blank]).texts)
        return blank

    @cached_property
    def is_numeric(self) -> bool:
        """By its distinct cells, so that a mark which is often repeated, such as T for a trace, weighs little."""
        cells = pd.Series(self.sample, dtype=object).replace(numbers.LIMIT, r"\1", regex=True)
        return any(2 * np.isfinite(numbers.to_numbers(cells, mark)).sum() >= len(cells) for mark in ",.")

    def limits(self) -> tuple[Float[np.ndarray, " distinct"], Float[np.ndarray, " distinct"]]:
        """Return the number in each cell such as <1 or >50, and −1 or 1 for its side. Both are NaN for other cells."""
        limits, sides = np.full((2, len(self.distinct)), np.nan)
        odd = np.flatnonzero(np.isnan(self.numbers) & ~self.blank)
        texts = replace(self, distinct=self.distinct[odd]).texts
        stated = texts.str.extract(numbers.LIMIT, expand=False).fillna("").rename(self.title)
        limits[odd] = numbers.to_numbers(stated, numbers.thousands_mark(stated, self.marks))
        sides[odd] = np.where(texts.str.match("[>≥]"), 1, -1)
        return limits, sides + 0 * limits

    @property
    def values(self) -> Float[np.ndarray, " rows"]:
        return self.numbers[self.codes]

    def degrees(self, hemispheres: str, stated: str) -> Float[np.ndarray, " rows"]:
        if self.distinct.dtype != TEXT:
            return self.values
        return numbers.to_degrees(self.texts, hemispheres, stated)[self.codes]

    def equals(self, value: str) -> Bool[np.ndarray, " rows"]:
        """As text in any letter case, or as a number."""
        same = (self.texts.str.casefold() == value.casefold()).to_numpy()
        number = pd.to_numeric(value, errors="coerce")
        return (same | np.isclose(self.numbers, number, rtol=1e-6, atol=0) if self.is_numeric else same)[self.codes]


def column_called(name: str, columns: Sequence[Column]) -> Column | None:
    """By its title, or by that with the words in brackets as a part of the name."""
    whole = [column for column in columns if column.unit and find(name, [f"{column.name}_{column.unit}"])]
    title = whole[0].title if len(whole) == 1 else find(name, [column.title for column in columns])
    return next((column for column in columns if column.title == title), None)


def _text(cell: object) -> str:
    if pd.isna(cell) is True:
        return ""
    if isinstance(cell, float):
        return repr(float(cell)).removesuffix(".0")
    return (cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)).strip()
