"""Rows that share a place, a time or any other key. Nothing here sorts the rows unless some of them are repeats."""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

Key: TypeAlias = np.ndarray | pd.Series  # with a value for each row


def group_numbers(keys: Iterable[Key]) -> Int[np.ndarray, " rows"]:
    """Number the distinct combinations of the keys from zero, in ascending order."""
    return pd.factorize(_combine(keys), sort=True)[0].astype(np.int32)


def first_rows(groups: Int[np.ndarray, " rows"]) -> Int[np.ndarray, " groups"]:
    """Return the first row of each group. A number that no row has gets the last row."""
    firsts = np.full(groups.max(initial=-1) + 1, len(groups) - 1, np.int32)
    np.minimum.at(firsts, groups, np.arange(len(groups), dtype=np.int32))
    return firsts


def find_repeats(keys: Iterable[Key]) -> Bool[np.ndarray, " rows"]:
    """Mark each row whose keys another row has too."""
    combined = _combine(keys)
    ordered = np.sort(combined)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeated):
        return np.zeros(len(combined), bool)
    return pd.Series(combined, copy=False).isin(repeated).to_numpy()


def value_of_each(groups: Int[np.ndarray, " rows"], values: Float[np.ndarray, " rows"]) -> Float[np.ndarray, " groups"]:
    """Return the largest value in each group, or NaN for a group with none."""
    largest = np.full(groups.max(initial=-1) + 1, np.nan)
    np.fmax.at(largest, groups, values)
    return largest


def is_constant_within(groups: Int[np.ndarray, " rows"], values: Float[np.ndarray, " rows"]) -> bool:
    """Return whether no group has two different values. NaN is no value."""
    some_value = np.full(groups.max(initial=-1) + 1, np.nan)
    known = ~np.isnan(values)
    some_value[groups[known]] = values[known]
    return not np.any((values != some_value[groups]) & known)


def _combine(keys: Iterable[Key]) -> Int[np.ndarray, " rows"]:
    """Return one integer for each row, which is ordered as the rows' keys are."""
    combined = np.zeros((), np.int64)
    for key in keys:
        codes, distinct = pd.factorize(key, sort=True, use_na_sentinel=False)
        if (int(combined.max(initial=0)) + 1) * len(distinct) > np.iinfo(np.int64).max:
            combined = pd.factorize(combined, sort=True)[0]
        combined *= len(distinct)
        codes += combined
        combined = codes
    return combined
