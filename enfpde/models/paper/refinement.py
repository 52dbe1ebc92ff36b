"""Readings at several times: move the starting latents until their forecast meets all of them."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from enfpde.inference.model import Sample
from enfpde.models.paper.decoder import EquivariantField
from enfpde.models.paper.latents import LatentChange, Latents, advance

STEPS = 60  # of Adam on the start
RATE = 0.02  # of those steps
POINTS = 512  # of each moment


def refine(
    decoder: EquivariantField, onward: Callable[[Latents], Latents], start: Latents, observed: Sequence[Sample]
) -> Latents:
    """Return a start that fits all the `observed` samples better. `onward` gives the states at their times."""
    size = min(max(np.shape(sample.points)[0] for sample in observed), POINTS)
    readings = Sample(*map(np.stack, zip(*(_resize(sample, size) for sample in observed), strict=True)))

    @jax.jit
    @jax.value_and_grad
    def misfit(change: LatentChange) -> Float[Array, ""]:
        states = onward(advance(decoder.geometry, start, change))
        decoded = jax.vmap(decoder)(states, jnp.asarray(readings.points))
        return jnp.sum(readings.weights * (decoded - readings.values) ** 2) / jnp.sum(readings.weights)

    tangents = jnp.zeros((len(start.contexts), decoder.geometry.tangent_size))
    change = LatentChange(tangents, jnp.zeros_like(start.contexts))
    optimiser = optax.adam(RATE)
    best = change
    least = np.inf
    memory = optimiser.init(change)
    for _ in range(STEPS):
        error, slope = misfit(change)
        if error < least:
            best, least = change, error
        step, memory = optimiser.update(slope, memory)
        change = optax.apply_updates(change, step)
    return advance(decoder.geometry, start, best)


def _resize(sample: Sample, size: int) -> Sample:
    """Return a choice of its points, or all of them and some of no weight."""
    chosen = np.random.default_rng(0).permutation(np.shape(sample.points)[0])[:size]
    points, values, weights = (np.asarray(part)[np.resize(chosen, size)] for part in sample)
    return Sample(points, values, weights * (np.arange(size) < len(chosen))[:, None])
