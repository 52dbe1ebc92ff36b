"""Fields that a belief allows, each of them one history through space and time."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from enfpde.inference import stepping
from enfpde.inference.ensemble.belief import Belief
from enfpde.inference.ensemble.decoding import decode, local_variance, member_errors
from enfpde.inference.ensemble.process import AbstractProcess
from enfpde.inference.ensemble.sites import EnsembleSites
from enfpde.inference.ensemble.units import Units
from enfpde.inference.model import Forcing
from enfpde.inference.programs import compiled

TINY = 1e-30  # which keeps a ratio of zeros finite


class Draws(NamedTuple):
    """The whitened coefficients of the errors that arise along the way, and how large those errors were at one lead."""

    model: Float[Array, "columns members"]
    local: Float[Array, "points channels members"]
    model_variance: Float[Array, ""]
    fine_lost: Float[Array, " channels"]


def members(
    process: AbstractProcess,
    units: Units,
    belief: Belief,
    sites: EnsembleSites,
    key: PRNGKeyArray,
    count: int,
    leads: Iterable[float | Array],
    forcing: Forcing | None,
    part: int = 0,
) -> Iterator[Float[Array, "members points channels"]]:
    """Yield so many members at each of the leads, which ascend and count frames.

    With the same key, another `part` of the sites gets the same fields, and sensors with noise of their own.
    """
    draws = Draws(
        model=jnp.zeros((jax.eval_shape(process.error_root, belief).shape[1], count)),
        local=jnp.zeros((*sites.variance.shape, count)),
        model_variance=jnp.zeros(()),
        fine_lost=jnp.full(sites.variance.shape[1], -jnp.inf),
    )
    for index, (before, lead) in enumerate(pairwise([0.0, *leads])):
        belief, settled = stepping.advance(process, belief, lead - before, forcing and forcing.later(before), True)
        draws, fields = _at_lead(process, units, settled, sites, key, draws, jnp.asarray([index, part]))
        yield fields


@compiled
def _at_lead(
    process: AbstractProcess,
    units: Units,
    belief: Belief,
    sites: EnsembleSites,
    key: PRNGKeyArray,
    last: Draws,
    turn: Array,
) -> tuple[Draws, Array]:
    """Return the draws and the members at one lead. `turn` has the number of the lead and that of the sites' part."""
    start_key, later_key = jax.random.split(key)
    model_key, local_key, sensor_key = jax.random.split(jax.random.fold_in(later_key, turn[0]), 3)
    count = last.local.shape[-1]
    noise, unrelated = jax.random.normal(jax.random.fold_in(sensor_key, turn[1]), (2, *last.local.shape))

    # From lead to lead, each error keeps as much of itself as it had of its variance.
    error_root = process.error_root(belief)
    model_variance = jnp.sum(error_root**2)
    fine_lost = process.lost(belief)[1]
    model_kept = jnp.minimum(last.model_variance / (model_variance + TINY), 1)
    local_kept = jnp.exp(jnp.minimum(last.fine_lost - fine_lost, 0))[:, None]
    new_local = unrelated if process.fine is None else process.fine.draw(sites.places, local_key, count)
    model = _renew(last.model, jax.random.normal(model_key, last.model.shape), model_kept)
    local = _renew(last.local, new_local, local_kept)

    of_start = member_errors(process, process.blend_with_climate(belief), sites)
    errors = of_start @ jax.random.normal(start_key, (of_start.shape[-1], count))
    errors += jnp.sqrt(local_variance(process, belief, sites))[..., None] * local
    errors += jnp.sqrt(process.errors.noise)[:, None] * noise
    if error_root.size:
        patterns = process.observe(sites, error_root)
        scale = jnp.sqrt(process.error_variance(belief, sites) / (jnp.sum(patterns**2, axis=-1) + TINY))
        errors += scale[..., None] * (patterns @ model)

    mean, variance = decode(process, belief, sites)
    standard = jnp.moveaxis(errors, -1, 0) / jnp.sqrt(variance + TINY)
    fields = units.distribution(belief, sites, mean, variance).value_at(standard)
    return Draws(model, local, model_variance, fine_lost), fields


def _renew(old: Array, new: Array, kept: Array) -> Array:
    return jnp.sqrt(kept) * old + jnp.sqrt(1 - kept) * new
