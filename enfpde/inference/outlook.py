"""Beliefs, advanced and decoded: many at a time, and what they have in common only once."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from enfpde.inference import filter
from enfpde.inference.belief import Belief
from enfpde.inference.core import Core, law_of
from enfpde.inference.model import Forcing
from enfpde.inference.process import AbstractProcess
from enfpde.inference.sites import Sites
from enfpde.inference.units import Units

FEWEST_LEADS, FEW_VALUES = 32, 2**20  # up to which leads are padded, so that few programs are compiled
STARTS_AT_ONCE = 256
VALUES_AT_ONCE = 2**26  # that are in the beliefs of a batch, or decoded from them in a step


class Start(NamedTuple):
    belief: Belief
    forcing: Forcing | None


class Batch(NamedTuple):
    """Starts, with a leading axis on the leaves in which they differ."""

    starts: Start
    axes: tuple[int | None, ...]  # of each leaf
    size: int

    @classmethod
    def of(cls, starts: Sequence[Start]) -> "Batch":
        """They are padded to a power of two, so that few programs are compiled."""
        padded = [*starts, *[starts[0]] * (_power_of_two(len(starts)) - len(starts))]
        leaves = list(zip(*map(jax.tree.leaves, padded), strict=True))
        axes = tuple(None if all(_same(own[0], other) for other in own[1:]) else 0 for own in leaves)
        stacked = (own[0] if axis is None else np.stack(own) for own, axis in zip(leaves, axes, strict=True))
        return cls(jax.tree.unflatten(jax.tree.structure(starts[0]), stacked), axes, len(starts))


def outlooks(
    core: Core, starts: Sequence[Start], frames: Float[np.ndarray, " leads"], sites: Sites, error_bars: bool
) -> Iterator[tuple[int, Float[np.ndarray, "2 leads sites channels"]]]:
    """Each start's number, with the centre and the scale of its law at each of the leads, which ascend.

    Starts from the same sensors have the same errors, and go together.
    """
    size = sum(map(np.size, jax.tree.leaves(starts[0]))) // 4 + 32 * sites.variance.size
    most = min(2 ** max((VALUES_AT_ONCE // size).bit_length() - 1, 0), STARTS_AT_ONCE)
    errors = np.array([np.asarray(start.belief.root)[0].sum() for start in starts])
    common = errors == np.median(errors)
    for rows in map(np.flatnonzero, (common, ~common) if 2 * common.sum() > len(starts) else [np.ones_like(common)]):
        for own in np.split(rows, range(most, len(rows), most)) if len(rows) else ():
            yield from zip(
                own, _outlook(core, Batch.of([starts[row] for row in own]), frames, sites, error_bars), strict=True
            )


def _outlook(
    core: Core, batch: Batch, frames: Float[np.ndarray, " leads"], sites: Sites, error_bars: bool
) -> Float[np.ndarray, "starts 2 leads sites channels"]:
    fewest = min(FEWEST_LEADS, FEW_VALUES // (_power_of_two(batch.size) * sites.variance.size))
    steps = np.full(_power_of_two(max(len(frames), fewest)), np.nan, np.float32)
    steps[: len(frames)] = np.diff(frames, prepend=0)
    found = np.asarray(_outlooks(core.process, core.units, batch.starts, batch.axes, sites, steps, error_bars))
    return np.broadcast_to(
        found[: batch.size, : len(frames)].swapaxes(1, 2), (batch.size, 2, len(frames), *found.shape[3:])
    )


@filter.compiled
def _outlooks(
    process: AbstractProcess,
    units: Units,
    starts: Start,
    axes: tuple[int | None, ...],
    sites: Sites,
    steps: Float[Any, " leads"],
    error_bars: bool,
) -> Array:
    """A step that is NaN costs nothing."""

    def at_lead(start: Start, frames: Array) -> tuple[Start, Array]:
        belief = filter.advanced(process, start.belief, span := jnp.nan_to_num(frames), start.forcing)
        skipped = jnp.zeros((2, *sites.variance.shape))
        return Start(belief, start.forcing and start.forcing.later(span)), jax.lax.cond(
            jnp.isnan(frames), lambda: skipped, lambda: jnp.stack(law_of(process, units, belief, sites)[:2])
        )

    def onward(start: Start) -> Array:
        belief = process.lightened(start.belief) if error_bars else start.belief.thinned(1)
        return jax.lax.scan(at_lead, Start(belief, start.forcing), jnp.asarray(steps))[1]

    if 0 not in axes:
        return onward(starts)[None]
    return jax.vmap(onward, (jax.tree.unflatten(jax.tree.structure(starts), axes),))(starts)


def _same(first: Any, second: Any) -> bool:
    return first is second or np.array_equal(first, second, equal_nan=True)


def _power_of_two(least: int) -> int:
    return 2 ** (least - 1).bit_length()
