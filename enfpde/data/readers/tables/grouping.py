"""Rows that share a place, a time or any other key. A table may have millions, so each step is one pass over them."""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

Key: TypeAlias = np.ndarray | pd.Series  # with a value for each row
Groups = Int[np.ndarray, " rows"]


def group_numbers(keys: Iterable[Key], rows: int) -> Groups:
    """Number the distinct combinations of the keys from zero, in ascending order."""
    combined = _combine(keys, rows)
    if combined.max(initial=0) > rows:
        return pd.factorize(combined, sort=True)[0].astype(np.int32)
    is_used = np.zeros(rows + 1, bool)
    is_used[combined] = True
    return (np.cumsum(is_used, dtype=np.int32) - 1)[combined]


def count_groups(groups: Groups) -> int:
    return int(groups.max(initial=-1)) + 1


def first_rows(groups: Groups) -> Int[np.ndarray, " groups"]:
    """Return the first row of each group."""
    firsts = np.full(count_groups(groups), len(groups) - 1, np.int32)
    np.minimum.at(firsts, groups, np.arange(len(groups), dtype=np.int32))
    return firsts


def find_repeats(keys: Iterable[Key], rows: int) -> Bool[np.ndarray, " rows"]:
    """Mark each row whose keys another row has too."""
    combined = _combine(keys, rows)
    ordered = np.sort(combined)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeated):
        return np.zeros(rows, bool)
    return pd.Series(combined, copy=False).isin(repeated).to_numpy()


def is_constant_within(groups: Groups, values: Float[np.ndarray, " rows"]) -> bool:
    """Return whether no group has two different values. NaN is no value."""
    known = ~np.isnan(values)
    if not known.all():
        groups = groups[known]
        values = values[known]
    some_value = np.zeros(count_groups(groups), values.dtype)
    some_value[groups] = values
    return np.array_equal(values, some_value[groups])


def _combine(keys: Iterable[Key], rows: int) -> Int[np.ndarray, " rows"]:
    """Return one integer for each row, which is ordered as the rows' keys are."""
    combined = np.zeros(rows, np.int32)
    size = 1
    for key in keys:
        codes = np.asarray(key.cat.codes if isinstance(key, pd.Series) and key.dtype == "category" else key)
        if codes.dtype.kind != "i" or codes.min(initial=0) < 0:
            codes = pd.factorize(codes, sort=True, use_na_sentinel=False)[0]
        count = count_groups(codes)
        if size * count > np.iinfo(np.int64).max:
            combined = pd.factorize(combined, sort=True)[0]
            size = count_groups(combined)
        size *= count
        if size > np.iinfo(np.int32).max:
            combined = combined.astype(np.int64, copy=False)
        if count > 1:
            combined *= count
            combined += codes
    return combined
