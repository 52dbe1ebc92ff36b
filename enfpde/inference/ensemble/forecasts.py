"""Beliefs, advanced and decoded: many at a time, and what they have in common only once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from enfpde.inference import stepping
from enfpde.inference.ensemble.belief import Belief
from enfpde.inference.ensemble.decoding import decode
from enfpde.inference.ensemble.localisation import MEMBERS
from enfpde.inference.ensemble.process import AbstractProcess
from enfpde.inference.ensemble.sites import EnsembleSites
from enfpde.inference.ensemble.units import Units
from enfpde.inference.model import Forcing
from enfpde.inference.programs import compiled

FOLLOWED = 32  # columns of a full root, which error bars follow through the dynamics
FEWEST_LEADS = 32  # up to which leads are padded, so that few programs are compiled
FEW_VALUES = 2**17  # of a forecast, within which that padding costs nothing
STARTS_AT_ONCE = 256  # which bounds the memory
LEADS_AT_ONCE = 32  # of all starts together, which makes a pass over the basis worth its while
VALUES_AT_ONCE = 2**26  # that are in the beliefs of a batch, or decoded from them in a step


class InitialBelief(NamedTuple):
    belief: Belief
    forcing: Forcing | None


class Detail(Enum):
    """How closely a forecast follows its errors. Each level costs more than the one before."""

    NONE = auto()
    GROWTH = auto()  # the model's own and the local ones, where the start has no others to speak of
    PATTERNS = auto()  # those of the start too, through the dynamics

    @property
    def moments(self) -> int:
        return 1 if self is Detail.NONE else 2

    def of(self, start: InitialBelief) -> InitialBelief:
        return start if self is Detail.PATTERNS else start._replace(belief=start.belief.without_patterns())


class Batch(NamedTuple):
    """Starts, with a leading axis on the leaves in which they differ."""

    starts: InitialBelief
    axes: tuple[int | None, ...]  # of each leaf
    size: int

    @classmethod
    def of(cls, starts: Sequence[InitialBelief]) -> "Batch":
        """Stack some starts. They are padded to a power of two, so that few programs are compiled."""
        padding = [starts[0]] * (_power_of_two(len(starts)) - len(starts))
        leaves = []
        axes = []
        for first, *others in zip(*map(jax.tree.leaves, [*starts, *padding]), strict=True):
            is_shared = all(_same(first, other) for other in others)  # and then what follows from it is computed once
            leaves.append(first if is_shared else np.stack([first, *others]))
            axes.append(None if is_shared else 0)
        return cls(jax.tree.unflatten(jax.tree.structure(starts[0]), leaves), tuple(axes), len(starts))


def outlooks(
    process: AbstractProcess,
    units: Units,
    starts: Sequence[InitialBelief],
    frames: Float[np.ndarray, " leads"],
    sites: EnsembleSites,
    error_bars: bool,
) -> Iterator[tuple[int, Float[np.ndarray, "leads moments sites channels"]]]:
    """Yield each start's number, with the centre of its distribution at each lead, and for `error_bars` the scale.

    The leads ascend. Starts from the same sensors have the same errors, and are batched.
    """
    for (detail, _), rows in _alike(starts, error_bars).items():
        size = sum(map(np.size, jax.tree.leaves(detail.of(starts[rows[0]])))) + 32 * sites.variance.size
        most = min(2 ** max((VALUES_AT_ONCE // size).bit_length() - 1, 0), STARTS_AT_ONCE)
        for own in np.split(rows, range(most, len(rows), most)):
            moments = _outlook(process, units, Batch.of([detail.of(starts[row]) for row in own]), frames, sites, detail)
            yield from zip(own, moments, strict=True)


def _alike(starts: Sequence[InitialBelief], error_bars: bool) -> dict[tuple[Detail, bool], list[int]]:
    """Group the starts' numbers by the detail that they need, and by whether they have the commonest patterns."""
    marks = np.array([np.asarray(start.belief.root)[0].sum() for start in starts])
    common = marks == np.sort(marks)[len(marks) // 2]
    groups = defaultdict(list)
    common &= 2 * common.sum() > len(starts)
    for row, start in enumerate(starts):
        if error_bars and start.belief.columns:
            groups[Detail.PATTERNS, bool(common[row])].append(row)
        else:
            groups[Detail.GROWTH if error_bars else Detail.NONE, False].append(row)
    return groups


def _outlook(
    process: AbstractProcess,
    units: Units,
    batch: Batch,
    frames: Float[np.ndarray, " leads"],
    sites: EnsembleSites,
    detail: Detail,
) -> Float[np.ndarray, "starts leads moments sites channels"]:
    starts = _power_of_two(batch.size)
    fewest = min(FEWEST_LEADS, FEW_VALUES // (starts * sites.variance.size))
    steps = np.full(_power_of_two(max(len(frames), fewest)), np.nan, np.float32)
    steps[: len(frames)] = np.diff(frames, prepend=0)
    together = 1 if detail is Detail.PATTERNS else min(max(LEADS_AT_ONCE // starts, 1), len(steps))
    blocks = steps.reshape(-1, together)
    found = np.asarray(_outlooks(process, units, batch.starts, batch.axes, sites, blocks, detail))
    return np.broadcast_to(found[: batch.size, : len(frames)], (batch.size, len(frames), *found.shape[2:]))


@compiled
def _outlooks(
    process: AbstractProcess,
    units: Units,
    starts: InitialBelief,
    axes: tuple[int | None, ...],
    sites: EnsembleSites,
    steps: Float[Any, "blocks leads"],
    detail: Detail,
) -> Array:
    """Advance and decode a batch. The leads of a block share one pass over the basis, and NaN blocks cost nothing."""

    def reach(start: InitialBelief, frames: Array) -> tuple[InitialBelief, Belief]:
        span = jnp.nan_to_num(frames)
        later, settled = stepping.advance(process, start.belief, span, start.forcing, ~jnp.isnan(frames))
        return InitialBelief(later, start.forcing and start.forcing.later(span)), settled

    def summarise(belief: Belief) -> Array:
        distribution = units.distribution(belief, sites, *decode(process, belief, sites))
        return jnp.stack([distribution.centre, distribution.scale][: detail.moments])

    def block(start: InitialBelief, frames: Array) -> tuple[InitialBelief, Array]:
        start, beliefs = jax.lax.scan(reach, start, frames)
        skipped = jnp.zeros((len(frames), detail.moments, *sites.variance.shape))
        return start, jax.lax.cond(jnp.isnan(frames[0]), lambda: skipped, lambda: jax.vmap(summarise)(beliefs))

    def onward(start: InitialBelief) -> Array:
        belief = start.belief.thinned(FOLLOWED) if start.belief.columns > MEMBERS else start.belief
        _, blocks = jax.lax.scan(block, InitialBelief(belief, start.forcing), jnp.asarray(steps))
        return jax.lax.collapse(blocks, 0, 2)

    if 0 not in axes:
        return onward(starts)[None]
    batched_axes = jax.tree.unflatten(jax.tree.structure(starts), axes)
    return jax.vmap(onward, (batched_axes,))(starts)


def _same(first: Any, second: Any) -> bool:
    return first is second or np.array_equal(first, second, equal_nan=True)


def _power_of_two(least: int) -> int:
    return 2 ** (least - 1).bit_length()
