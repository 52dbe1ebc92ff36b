"""Telling places apart. Two places are the same only if all their coordinates are."""

import numpy as np
import pandas as pd
from jaxtyping import Float, Int


def place_numbers(coordinates: Float[np.ndarray, "points axes"]) -> Int[np.ndarray, " points"]:
    """Number the distinct places from zero, in the order in which they first appear."""
    numbers = np.zeros(len(coordinates), np.int64)
    for column in np.transpose(coordinates):
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
        numbers, _ = pd.factorize(numbers * len(distinct) + codes)
    return numbers


def find_places(
    wanted: Float[np.ndarray, "wanted axes"], known: Float[np.ndarray, "known axes"]
) -> Int[np.ndarray, " wanted"]:
    """Return the row of `known` at which each wanted place stands, or −1 where it has none."""
    numbers = place_numbers(np.concatenate([known, wanted]))
    rows = np.full(len(numbers), -1)
    rows[numbers[: len(known)]] = np.arange(len(known))
    return rows[numbers[len(known) :]]
