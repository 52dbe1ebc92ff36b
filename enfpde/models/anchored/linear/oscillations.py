"""Principal oscillation patterns: pairs of patterns that the propagator turns into each other while they fade.

They give the modes' covariance between any two times in closed form, which the Gaussian process needs.
"""

import jax
import numpy as np
import scipy
from jaxtyping import Float

from enfpde.inference.covariance import Oscillations, pattern_groups
from enfpde.models.anchored.linear.propagator import Driving, Propagator, Weights

SLOWEST = 0.999  # the highest correlation after one frame, so that every pattern fades
FASTEST = 0.02  # and the lowest


def oscillations_of(propagator: Propagator, spreads: Float[np.ndarray, " modes"]) -> Oscillations:
    """Find them from the real Schur form of the step between modes of variance one. The slowest come first."""
    spreads = spreads + 1e-3 * spreads.max() + 1e-30
    left, gains, right = np.linalg.svd(_step_between_modes(propagator) * spreads / spreads[:, None])
    step = (left * np.minimum(gains, SLOWEST)) @ right  # no pattern grows, in a field whose variance is steady
    triangle, basis = scipy.linalg.schur(np.pad(step, (0, len(step) % 2)))

    turning = np.flatnonzero(np.diagonal(triangle, -1))
    still = np.setdiff1d(np.arange(len(triangle)), [*turning, *turning + 1])
    still = still[np.argsort(np.diagonal(triangle)[still])]
    first = np.append(turning, still[0::2])
    second = np.append(turning + 1, still[1::2])
    cosine = (triangle[first, first] + triangle[second, second]) / 2
    sine = (triangle[second, first] - triangle[first, second]) / 2 * (np.arange(len(first)) < len(turning))

    correlation = np.hypot(cosine, sine).clip(FASTEST, SLOWEST)
    order = np.argsort(-correlation, kind="stable")
    columns = np.column_stack([first, second])[order].ravel()
    return Oscillations(basis[: len(step), columns], np.arctan2(sine, cosine)[order], -1 / np.log(correlation[order]))


def group_memories(oscillations: Oscillations, groups: int) -> Float[np.ndarray, " groups"]:
    """Return the typical memory of each group of patterns."""
    memories = np.repeat(oscillations.memory, 2)
    typical = [np.median(memories[columns]) for columns in pattern_groups(len(memories))]
    return np.pad(typical, (0, groups - len(typical)), mode="edge")


def _step_between_modes(propagator: Propagator) -> Float[np.ndarray, "modes modes"]:
    """Return what the propagator from one frame makes of each mode, with no drivers."""
    kernel, coupling, own, beyond = (part[0] for part in propagator.weights)
    first = propagator._replace(weights=Weights(kernel[:, :1], coupling[:1], own[:, :1], beyond))
    points, channels, count = first.modes.shape
    numbers = first.responses.output.shape[-1]
    maps = np.zeros((points, kernel.shape[2] - channels, count), np.float32)
    undriven = Driving(np.zeros((numbers, count), np.float32), maps)
    no_phase = np.full(count, np.nan, np.float32)
    moved = jax.jit(Propagator.__call__)(first, first.modes[:, None], no_phase, undriven)
    weighted = propagator.areas[:, None, None] * propagator.modes
    return np.tensordot(weighted, np.asarray(moved), ((0, 1), (0, 1))).astype(float)
