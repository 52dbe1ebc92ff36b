"""Windows of the encoded data."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, Int

from enfpde.data.windows import MISSING
from enfpde.inference.model import Drivers
from enfpde.models.anchored.training.latents import EncodedFrames, EncodedSplit
from enfpde.models.data import held
from enfpde.training.feed import SharedRows


class StateWindows(NamedTuple):
    states: Float[ArrayLike, "batch frames size"]  # NaN where a frame is missing
    times: Float[ArrayLike, "batch frames"]
    drivers: Drivers


def rollouts_of(
    encoded: EncodedFrames, split: str, length: int | None = None, limit: int | None = None, at_home: bool = False
) -> StateWindows:
    """Return each window under each placement, as examples for a feed.

    With a `limit`, so many windows at placement 0.
    """
    placed = encoded.train[: 1 if at_home or limit else None] if split == "train" else [encoded.val]
    table = encoded.data.table(split, length, limit)
    count = len(placed)
    windows, placements = np.divmod(np.arange(len(table.frames) * count), count)
    frames = table.frames[windows]
    trajectories = table.trajectories[windows] % len(placed[0].static)

    def rows(part: str, numbers: Int[np.ndarray, "examples ..."]) -> Any:
        index = np.where(numbers.T == MISSING, MISSING, count * numbers.T + placements).T
        return SharedRows(lambda numbers: _read(placed, part, numbers), index)

    scalars, forcing = jax.tree.map(lambda part: np.asarray(part)[windows], (table.scalars, table.forcing))
    if placed[0].forcing is not None:
        forcing = forcing._replace(fields=rows("forcing", held(frames)))
    drivers = Drivers(rows("static", trajectories), scalars, forcing)
    return StateWindows(rows("states", frames), table.times[windows], drivers)


def _read(placed: list[EncodedSplit], part: str, numbers: Int[np.ndarray, " rows"]) -> np.ndarray:
    arrays = [getattr(each, part) for each in placed]
    rows, placements = np.divmod(numbers, len(placed))
    values = np.full((len(numbers), *arrays[0].shape[1:]), np.nan, np.float32)
    for placement, array in enumerate(arrays):
        own = (placements == placement) & (numbers != MISSING)
        values[own] = array[rows[own]]
    return values
