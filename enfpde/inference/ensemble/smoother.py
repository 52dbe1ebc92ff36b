"""The ensemble smoother: Rauch, Tung and Striebel's backward pass, on the whitened coefficients of each analysis.

Each column of the root keeps its identity as the members advance, so no covariance of states is formed or inverted.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp

from enfpde.inference.ensemble.belief import Belief, Map
from enfpde.inference.ensemble.fine import LEAST_VARIANCE
from enfpde.inference.ensemble.localisation import Shift, Square, matrix_root
from enfpde.inference.ensemble.process import AbstractProcess
from enfpde.inference.ensemble.update import SmootherGain
from enfpde.inference.programs import compiled


class SmootherIncrement(NamedTuple):
    """What later readings add to an analysis."""

    shift: Shift  # the mean of its whitened coefficients
    covariance: Square  # of them
    fine: tuple[Map, Map] | None  # the changes to the mean and to the variance of its fine scales


def smooth(process: AbstractProcess, analyses: Sequence[Belief], links: Sequence[SmootherGain]) -> list[Belief]:
    """Revise each analysis of a series by the later readings. Each link came with the analysis after its own number."""
    smoothed = [analyses[-1]]
    increment = None
    for analysis, link in zip(analyses[-2::-1], links[::-1], strict=True):
        increment = _step_back(link, increment, analysis)
        smoothed.append(_revise(process, analysis, increment))
    return smoothed[::-1]


@compiled
def _step_back(link: SmootherGain, later: SmootherIncrement | None, analysis: Belief) -> SmootherIncrement:
    """Return the increment of an analysis, from that of the next one."""
    (carried, fine_lost), (shift, shrink, fine_increment) = link
    identity = jnp.eye(shift.shape[1])
    covariance = shrink @ shrink.mT
    # The columns differ where the next analysis dropped its members or drew its first, and then they tell nothing.
    if later is not None and later.shift.shape[1] == shift.shape[1]:
        shift = shift + (shrink @ later.shift[..., None])[..., 0]
        covariance = shrink @ later.covariance @ shrink.mT

    fine = None
    if fine_increment is not None and analysis.fine is not None:
        change, before, after = fine_increment
        later_change, later_variance_change = later.fine if later and later.fine else (0, 0)
        gain = jnp.exp(-fine_lost / 2) * analysis.fine.variance / jnp.maximum(before, LEAST_VARIANCE)
        fine = gain * (change + later_change), gain**2 * (after - before + later_variance_change)
    covariance = jnp.eye(len(carried)) + carried @ (covariance - identity) @ carried.T
    return SmootherIncrement(shift @ carried.T, covariance, fine)


@compiled
def _revise(process: AbstractProcess, analysis: Belief, increment: SmootherIncrement) -> Belief:
    state = analysis.state
    root = analysis.root
    fine = analysis.fine
    if analysis.columns:
        multiply = process.errors.localisation.multiply
        state = state + multiply(root, increment.shift[..., None])[:, 0]
        root = multiply(root, matrix_root(increment.covariance, 1))
    if fine is not None and increment.fine is not None:
        mean_change, variance_change = increment.fine
        fine = fine._replace(mean=fine.mean + mean_change, variance=jnp.maximum(fine.variance + variance_change, 0))
    return process.restart(analysis._replace(state=state, root=root, fine=fine))
