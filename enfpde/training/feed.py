"""A phase's examples on the device: all of them while they fit, and else one pool after another, read ahead."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Int, PyTree, Shaped

from enfpde.training.devices import room_for_data
from enfpde.training.phase import MAX_STEPS

USES = 4  # of an example in a pool, on average, so that reading keeps up with training
POOLS = 4  # that must fit in the room: one in use, one being read, and their copies on the way to the device


@dataclass(frozen=True, eq=False)
class SharedRows:
    """A column of examples that share rows, as overlapping windows share frames. Rows are read once, when needed."""

    read: Callable[[Int[np.ndarray, " rows"]], Shaped[np.ndarray, "rows ..."]]  # by their numbers, which ascend
    numbers: Int[np.ndarray, "examples ..."]


class Indexed(NamedTuple):
    """`SharedRows` that have been read."""

    rows: Shaped[Array, "rows ..."]
    numbers: Int[Array, "examples ..."]

    def whole(self) -> Shaped[Array, "examples ..."]:
        return self.rows[self.numbers]

    def at(self, entries: Int[Array, "*examples entries"]) -> Shaped[Array, "examples ..."]:
        """Return some entries of each row, without copying the others."""
        return self.rows[self.numbers[..., None], entries]


def load(examples: PyTree, chosen: Any = slice(None), padded: bool = False) -> PyTree:
    """Read the chosen examples. Pools that are `padded` have one shape, whatever rows their examples share."""

    def column(part: SharedRows | np.ndarray) -> Any:
        if not isinstance(part, SharedRows):
            return part[chosen]
        wanted, places = np.unique(part.numbers[chosen], return_inverse=True)
        rows = part.read(wanted)
        spare = padded * (min(places.size, np.ptp(part.numbers) + 1) - len(wanted))
        parts: Any = np.pad(rows, [(0, spare)] + [(0, 0)] * (rows.ndim - 1)) if spare else rows, places
        return Indexed(*parts)

    return jax.tree.map(column, examples)


def draw(pool: PyTree, count: int, key: jax.Array) -> PyTree:
    """Draw so many of a pool's examples, at random."""

    def column(part: Indexed | Array) -> Indexed | Array:
        return part._replace(numbers=part.numbers[chosen]) if isinstance(part, Indexed) else part[chosen]

    first = jax.tree.leaves(pool, is_leaf=_is_indexed)[0]
    chosen = jax.random.randint(key, (count,), 0, len(first.numbers if isinstance(first, Indexed) else first))
    return jax.tree.map(column, pool, is_leaf=_is_indexed)


def gather_rows(examples: PyTree) -> PyTree:
    """Return the examples with the whole rows of each `Indexed`."""
    return jax.tree.map(lambda part: part.whole() if _is_indexed(part) else part, examples, is_leaf=_is_indexed)


def _is_indexed(part: object) -> bool:
    return isinstance(part, Indexed)


class Feed:
    """The pool that a step draws from follows from its number, so that a resumed phase sees the same."""

    def __init__(self, examples: PyTree, batch: int, steps: int, seed: list[int], place: Callable) -> None:
        """Feed a tree of arrays and `SharedRows`, which has an example in each row.

        `place` puts a pool on the devices. No pool is larger than so many `steps` can use.
        """
        self._examples = examples
        self._seed = seed
        self._place = place
        counts, each, whole = np.transpose(list(map(_measure, jax.tree.leaves(examples))))
        self._count = int(counts[0])
        self.streams = whole.sum() > (room := room_for_data())
        self._size = max(min(room // POOLS // int(each.sum()), ceil(steps * batch / USES)), batch)
        self._span = USES * self._size // batch if self.streams else MAX_STEPS  # of a pool, in steps
        self._reader = ThreadPoolExecutor(1)
        self._pools = dict[int, Future]()

    def pool(self, step: int, steps: int) -> tuple[PyTree, int]:
        """Return the pool for one of so many steps, and the first step that it no longer serves."""
        number = step // self._span
        wanted = range(number, min(number + 2, ceil(steps / self._span)))
        self._pools = {each: self._pools.get(each) or self._reader.submit(self._read, each) for each in wanted}
        return self._pools[number].result(), min((number + 1) * self._span, steps)

    def close(self) -> None:
        self._reader.shutdown(wait=False, cancel_futures=True)

    def _read(self, number: int) -> PyTree:
        if not self.streams:
            return self._place(load(self._examples))
        chosen = np.random.default_rng([*self._seed, number]).integers(self._count, size=self._size)
        return self._place(load(self._examples, chosen, padded=True))


def _measure(part: SharedRows | np.ndarray) -> tuple[int, int, int]:
    """Return a column's number of examples, the bytes of one, and the bytes of all."""
    if not isinstance(part, SharedRows):
        return len(part), part[:1].nbytes, part.nbytes
    numbers = np.unique(part.numbers)
    row = part.read(numbers[-1:]).nbytes
    return len(part.numbers), row * min(part.numbers[:1].size, len(numbers)), row * len(numbers)
