"""exponax's ETDRK4, on the reference's modes."""

from collections.abc import Sequence
from functools import partial
from math import ceil
from typing import NamedTuple

import exponax
import jax
import jax.numpy as jnp
import numpy as np
from exponax.nonlin_fun import VorticityConvection2d
from jaxtyping import Array, Float

from .stepping import Step, repeated, trajectory

STRIDE = 2  # reference steps in one of ours, since viscosity no longer limits them


class Flow(NamedTuple):
    resolution: int
    viscosity: float
    forcing: float


def solve(
    flow: Flow, starts: Sequence[np.ndarray], spans: tuple[float, ...], steps: tuple[int, ...], frames: int
) -> Float[Array, "batch 1 frames x y"]:
    """Solve from each start.

    `spans` lead to the first frame and to each next one, and the reference takes them in so many `steps`.
    """
    evolved = partial(_evolved, flow, spans, steps, frames, starts=np.stack(starts)[:, None])
    quick = evolved(STRIDE)
    stable = np.isfinite(quick).all(axis=(1, 2, 3, 4), keepdims=True)  # a fast flow limits the step itself
    return quick if stable.all() else jnp.where(stable, quick, evolved(1))


def stepper(flow: Flow, span: float, steps: int) -> Step:
    """Advances a spectrum by `span`."""
    count = flow.resolution
    convection = _convection(flow)
    wave = flow.forcing * np.cos(4 * np.pi * np.arange(count) / count)
    forcing = convection.fft(np.add.outer(wave, wave)[None])
    diffusion = flow.viscosity * exponax.spectral.build_laplace_operator(_derivative(count))
    scheme = exponax.etdrk.ETDRK4(span / max(steps, 1), diffusion, lambda spectrum: convection(spectrum) + forcing)
    return repeated(scheme.step_fourier, steps)


@partial(jax.jit, static_argnums=(0, 1, 2, 3, 4))
def _evolved(
    flow: Flow, spans: tuple[float, ...], steps: tuple[int, ...], frames: int, stride: int, starts: Array
) -> Float[Array, "batch 1 frames x y"]:
    convection = _convection(flow)
    counts = (ceil(count / stride) for count in steps)
    to_first, to_next = map(partial(stepper, flow), spans, counts)

    def one(start: Array) -> Array:
        return convection.ifft(trajectory(to_first, to_next, convection.fft(start), frames)[:, 0])[None]

    return jax.vmap(one)(starts)


def _convection(flow: Flow) -> VorticityConvection2d:
    count = flow.resolution
    return VorticityConvection2d(
        2,
        count,
        convection_scale=-1,  # its stream function has the other sign
        derivative_operator=_derivative(count),
        dealiasing_fraction=(ceil(count / 3) + 0.5) / (count // 2),  # it keeps one mode fewer than this share
    )


def _derivative(count: int) -> Array:
    return exponax.spectral.build_derivative_operator(2, 1.0, count)
