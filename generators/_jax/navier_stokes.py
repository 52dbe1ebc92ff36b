"""exponax's ETDRK4, on the reference's modes."""

from collections.abc import Sequence
from functools import partial
from math import ceil

import exponax
import jax
import jax.numpy as jnp
import numpy as np
from exponax.nonlin_fun import VorticityConvection2d
from jaxtyping import Array, Float

from ..navier_stokes import NavierStokes
from .stepping import Step, repeated, trajectory

STRIDE = 2  # reference steps in one of ours, since viscosity no longer limits them


def solve(problem: NavierStokes, starts: Sequence[np.ndarray], frames: int) -> Float[Array, "batch 1 frames x y"]:
    evolved = partial(_evolved, problem, frames, starts=np.stack(starts)[:, None])
    quick = evolved(STRIDE)
    stable = np.isfinite(quick).all(axis=(1, 2, 3, 4), keepdims=True)  # a fast flow limits the step itself
    return quick if stable.all() else jnp.where(stable, quick, evolved(1))


def stepper(problem: NavierStokes, span: float, steps: int) -> Step:
    """Advances a spectrum by `span`."""
    count, convection = problem.resolution, _convection(problem)
    wave = problem.forcing * np.cos(4 * np.pi * problem.grid().axes["x"])
    forcing = convection.fft(np.add.outer(wave, wave)[None])
    diffusion = problem.viscosity * exponax.spectral.build_laplace_operator(_derivative(count))
    scheme = exponax.etdrk.ETDRK4(span / max(steps, 1), diffusion, lambda spectrum: convection(spectrum) + forcing)
    return repeated(scheme.step_fourier, steps)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _evolved(problem: NavierStokes, frames: int, stride: int, starts: Array) -> Float[Array, "batch 1 frames x y"]:
    spans, convection = (problem.first_frame, problem.frame_interval), _convection(problem)
    counts = (ceil(steps / stride) for steps in problem.steps_before_each(2))
    to_first, to_next = map(partial(stepper, problem), spans, counts)

    def one(start: Array) -> Array:
        return convection.ifft(trajectory(to_first, to_next, convection.fft(start), frames)[:, 0])[None]

    return jax.vmap(one)(starts)


def _convection(problem: NavierStokes) -> VorticityConvection2d:
    count = problem.resolution
    return VorticityConvection2d(
        2,
        count,
        convection_scale=-1,  # its stream function has the other sign
        derivative_operator=_derivative(count),
        dealiasing_fraction=(ceil(count / 3) + 0.5) / (count // 2),  # it keeps one mode fewer than this share
    )


def _derivative(count: int) -> Array:
    return exponax.spectral.build_derivative_operator(2, 1.0, count)
