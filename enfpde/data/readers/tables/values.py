"""The cells of a variable as numbers. Each that is none is counted."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from enfpde.data.readers.account import Account, values_of
from enfpde.data.readers.codes import CODES, Codes
from enfpde.data.readers.names import STD, find
from enfpde.data.readers.options import Expected
from enfpde.data.readers.tables.cells import Cells, Rows
from enfpde.data.readers.tables.column import Column
from enfpde.data.store import BEYOND_LIMIT

TRUTHS = {"true": 1, "yes": 1, "false": 0, "no": 0}

Values = Float[np.ndarray, " chosen"]


def read_values(
    name: str, column: Column, cells: Cells, rows: Rows, is_covariate: bool, account: Account
) -> dict[str, Values]:
    """Return a variable in some rows. One with detection limits brings a second, with the side of each limit."""
    numbers, sides = (_covariate_numbers(name, column, account), None) if is_covariate else column.with_limits()
    codes = column.codes[rows]
    account.lose(values_of(name), "empty", int(column.blank[codes].sum()))
    if (worded := rows & (np.isnan(numbers) & ~column.blank)[column.codes]).any():
        example = column.text(int(np.argmax(worded)))[:20]
        account.lose(values_of(name), f"no number, such as {example!r}", int(worded.sum()), cells.places(worded))
    if sides is None:
        return {name: numbers[codes]}
    account.note(f"A value of {name} such as <1 or >1 counts as one somewhere beyond that limit.")
    return {name: numbers[codes], name + BEYOND_LIMIT: sides[codes]}


def without_codes(
    name: str, unit: str, values: Values, missing: Sequence[str], expected: Expected | None, account: Account
) -> Values:
    """Return a variable with a gap for each code that stands for a missing value."""
    if find(name, account.categories):
        return values
    if expected and name.removesuffix(STD) in expected.ranges.keys() - {name}:  # of which 999 says "do not trust it"
        return np.where(np.isin(values, CODES[CODES < 0]), np.nan, values)
    sample = np.append(values, expected.usual_values(name, unit)) if expected else values
    screened = values.copy()
    Codes(name, missing, lambda: sample, unit).screen(screened, account.gaps(name))
    return screened


def _covariate_numbers(name: str, column: Column, account: Account) -> Float[np.ndarray, " distinct"]:
    """Return a covariate's cells as numbers. Text is a category, unless a run knows the covariate as a number."""
    is_text = column.is_categorical or not column.is_numeric
    if is_text and not column.is_categorical and not find(name, account.categories):
        truths = column.texts.str.casefold().map(TRUTHS).to_numpy(float)
        if np.all(np.isfinite(truths) | column.blank):  # which a data frame holds as numbers
            return truths
    if not (find(name, account.categories) or (is_text and not account.is_for_a_run)):
        return column.numbers
    numbers = np.full(len(column.blank), np.nan)
    numbers[~column.blank] = account.category_numbers(name, column.texts[~column.blank])
    return numbers
