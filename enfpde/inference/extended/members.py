"""Fields that a belief allows, each of them one history through space and time."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from enfpde.inference import stepping
from enfpde.inference.extended import filter
from enfpde.inference.extended.belief import Belief, Map
from enfpde.inference.extended.process import AbstractProcess
from enfpde.inference.extended.sites import Sites
from enfpde.inference.extended.units import Units
from enfpde.inference.model import Forcing


class Draws(NamedTuple):
    """The standard normal numbers behind the members' errors at one lead, and how large those errors were."""

    model: Float[Array, "members columns"]
    local: Float[Array, "members points channels"]
    size: Float[Array, ""]
    lost: Float[Array, " channels"]


def members(
    process: AbstractProcess,
    units: Units,
    belief: Belief,
    sites: Sites,
    keys: PRNGKeyArray,
    leads: Iterable[float | Array],
    forcing: Forcing | None,
    part: int = 0,
) -> Iterator[Float[Array, "members points channels"]]:
    """At each of the leads, which ascend and count frames. With the same keys, another `part` of the sites gets the
    same fields, and sensors with noise of their own.
    """
    nothing = jnp.zeros((len(keys), belief.root.shape[1])), jnp.zeros((len(keys), *sites.variance.shape))
    draws = Draws(*nothing, jnp.zeros(()), jnp.full(sites.variance.shape[1], -jnp.inf))
    for index, (before, lead) in enumerate(pairwise([0.0, *leads])):
        belief, settled = stepping.advance(process, belief, lead - before, forcing and forcing.later(before), True)
        draws, fields = _at_lead(process, units, settled, sites, keys, draws, jnp.asarray([index, part]))
        yield fields


@stepping.compiled
def _at_lead(
    process: AbstractProcess, units: Units, belief: Belief, sites: Sites, keys: PRNGKeyArray, last: Draws, turn: Array
) -> tuple[Draws, Array]:
    """The model's error and the local one each keep, from lead to lead, as much as they had of their variance."""
    root = process.error_root(belief)
    lost = process.fine_lost(belief)
    shape = sites.variance.shape
    size = jnp.sum(root**2)
    local = jnp.sqrt(filter.local_variance(belief, sites))
    kept = jnp.minimum(last.size / (size + 1e-30), 1), jnp.exp(jnp.minimum(last.lost - lost, 0))
    patterns = process.observe(sites, root)
    gain = jnp.sqrt(process.error_variance(belief, sites) / (jnp.sum(patterns**2, axis=-1) + 1e-30))
    mean, variance = filter.decoded(process, belief, sites)
    distribution = units.distribution(belief, sites, mean, variance)

    def member(key: PRNGKeyArray, *old: Array) -> tuple[Array, Map, Map]:
        model_key, local_key, own_key = jax.random.split(jax.random.fold_in(key, turn[0]), 3)
        noise, unrelated = jax.random.normal(jax.random.fold_in(own_key, turn[1]), (2, *shape))
        detail = unrelated if process.fine is None else process.fine.draw(sites.places, local_key)
        new = jax.random.normal(model_key, old[0].shape), detail
        error, detail = (
            jnp.sqrt(share) * a + jnp.sqrt(1 - share) * b for share, a, b in zip(kept, old, new, strict=True)
        )
        field = filter.realised(process, belief, sites, jax.random.normal(key, belief.root.shape[1:]))
        field += gain * (patterns @ error) + local * detail + jnp.sqrt(process.noise) * noise
        return error, detail, distribution.value_at((field - mean) / jnp.sqrt(variance + 1e-30))

    model, detail, fields = jax.vmap(member)(keys, last.model, last.local)
    return Draws(model, detail, size, lost), fields
