"""One step of the optimiser, compiled."""

from collections.abc import Callable
from functools import partial

import equinox as eqx
import jax
import optax
from jaxtyping import Array, Float, PyTree

from enfpde.errors import InputError
from enfpde.training.devices import Sharding, memory_size
from enfpde.training.phase import AbstractPhase, Model


def clipped(phase: AbstractPhase) -> optax.GradientTransformation:
    return optax.chain(optax.clip_by_global_norm(1.0), phase.optimiser())


def compiled_update(
    phase: AbstractPhase[Model], model: Model, optimiser: optax.GradientTransformation, sharding: Sharding, like: tuple
) -> Callable:
    """For arguments `like` these: those of `update`, from the weights on."""
    arrays, rest = eqx.partition(model, eqx.is_array)  # once, where `filter_jit` would at every step
    arrays = sharding.copied(arrays)
    jitted = jax.jit(partial(update, phase, optimiser, rest), out_shardings=sharding.whole)
    compiled = jitted.lower(arrays, *like).compile()
    if (needed := getattr(compiled.memory_analysis(), "temp_size_in_bytes", 0)) > memory_size():
        raise InputError(
            f"A step of the {phase.name} phase needs {needed / 1e9:.0f} GB, and there are {memory_size() / 1e9:.0f}. "
            "Fit again with --overwrite, and a smaller batch or model."
        )
    return partial(compiled, arrays)


def update(
    phase: AbstractPhase[Model],
    optimiser: optax.GradientTransformation,
    rest: Model,
    arrays: Model,
    weights: PyTree,
    optimiser_state: optax.OptState,
    batch: PyTree,
    rate_factor: float,
    error_sum: Float[Array, ""],
) -> tuple[PyTree, optax.OptState, Float[Array, ""], Float[Array, ""]]:
    model = eqx.combine(arrays, rest)
    gradients, error = jax.grad(
        lambda weights: phase.loss(eqx.tree_at(phase.trainable, model, weights), batch), has_aux=True
    )(weights)
    updates, optimiser_state = optimiser.update(gradients, optimiser_state, weights)
    weights = optax.apply_updates(weights, optax.tree.scale(rate_factor, updates))
    return weights, optimiser_state, error, error_sum + error
