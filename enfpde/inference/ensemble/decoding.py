"""From a belief to the field at some sites."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from enfpde.inference.ensemble.belief import Belief, Map
from enfpde.inference.ensemble.process import AbstractProcess
from enfpde.inference.ensemble.sites import EnsembleSites
from enfpde.inference.programs import compiled


@compiled
def decode(process: AbstractProcess, belief: Belief, sites: EnsembleSites) -> tuple[Map, Map]:
    """Return the mean and the variance of what a sound sensor would read. No part of a frame may be pending."""
    blended = process.blend_with_climate(belief)
    of_members = jnp.sum(member_errors(process, blended, sites) ** 2, axis=-1)
    of_model = process.error_variance(belief, sites) + local_variance(process, belief, sites)
    return mean_at(process, blended, sites), of_members + of_model + process.errors.noise


@compiled
def decode_some(
    process: AbstractProcess, belief: Belief, sites: EnsembleSites, rows: Int[Array, " rows"]
) -> tuple[Map, Map]:
    """Do as `decode`, at some of the sites."""
    return decode(process, belief, sites.only(rows))


def mean_at(process: AbstractProcess, belief: Belief, sites: EnsembleSites) -> Map:
    mean = process.observe(sites, belief.state[:, None])[..., 0]
    if belief.fine is None or sites.stencil is None:
        return mean
    return mean + sites.stencil(belief.fine.mean)


def member_errors(
    process: AbstractProcess, belief: Belief, sites: EnsembleSites
) -> Float[Array, "sites channels columns"]:
    """Return the patterns of error that the members show at the sites."""
    if not belief.columns:
        return jnp.zeros((*sites.variance.shape, 0))
    return process.observe(sites, belief.error_patterns)


def local_variance(process: AbstractProcess, belief: Belief, sites: EnsembleSites) -> Map:
    """Return the variance of the fine scales, and of what lies between the points of the support."""
    if belief.fine is None or sites.stencil is None:
        return jnp.asarray(sites.variance)
    return sites.variance + sites.stencil.averaged(process.fine_variance(belief))
