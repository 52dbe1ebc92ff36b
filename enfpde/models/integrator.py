"""The midpoint rule on a manifold, as a diffrax solver.

diffrax's own solvers add a velocity to the state. This one takes every step with `advance`, an exponential map,
so poses stay on their group. It is of second order, between steps too.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import diffrax
import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from enfpde.models.midpoint import Advance, Velocity, midpoint_step, partial_increment, scaled


def integrate(
    velocity: Velocity,
    advance: Advance,
    start: PyTree,
    times: Float[Array, " times"],
    frames: int,
    steps_per_frame: int,
) -> PyTree:
    """Return the states at ascending `times` in [0, frames]. Steps are fixed, so no time depends on the others."""
    steps = frames * steps_per_frame
    solution = diffrax.diffeqsolve(
        _TangentTerm(velocity),
        _ManifoldMidpoint(advance),
        t0=0.0,
        t1=float(steps),
        dt0=None,
        y0=start,
        args=1 / steps_per_frame,
        # Time runs in steps here, so that the ends of steps are exact in floating point.
        saveat=diffrax.SaveAt(ts=times * steps_per_frame),
        stepsize_controller=diffrax.StepTo(jnp.arange(steps + 1.0)),
        adjoint=diffrax.RecursiveCheckpointAdjoint(checkpoints=steps),
        max_steps=steps,
        throw=False,
    )
    return solution.ys


class _TangentTerm(diffrax.AbstractTerm):
    """Unlike `ODETerm`, it lets the tangent differ in shape from the state."""

    velocity: Velocity

    def vf(self, t: Any, y: PyTree, args: Any) -> PyTree:
        return self.velocity(t, y)

    def contr(self, t0: Any, t1: Any, **kwargs: Any) -> Any:
        return t1 - t0

    def prod(self, vf: PyTree, control: Any) -> PyTree:
        return scaled(vf, control)


class _WithinStep(diffrax.AbstractLocalInterpolation):
    advance: Advance = eqx.field(static=True)
    t0: Any  # type: ignore[misc]
    t1: Any  # type: ignore[misc]
    start: PyTree
    first: PyTree
    second: PyTree

    def evaluate(self, t0: Any, t1: Any = None, left: bool = True) -> PyTree:
        share = (t0 - self.t0) / (self.t1 - self.t0)
        return self.advance(self.start, partial_increment(share, self.first, self.second))


class _ManifoldMidpoint(diffrax.AbstractSolver):
    advance: Advance = eqx.field(static=True)

    term_structure: ClassVar = diffrax.AbstractTerm

    @property
    def interpolation_cls(self) -> Callable[..., _WithinStep]:  # type: ignore[override]
        return partial(_WithinStep, self.advance)

    def order(self, terms: Any) -> int:
        return 2

    def init(self, terms: Any, t0: Any, t1: Any, y0: PyTree, args: Any) -> None:
        return None

    def func(self, terms: Any, t0: Any, y0: PyTree, args: Any) -> PyTree:
        return terms.vf(t0, y0, args)

    def step(
        self, terms: Any, t0: Any, t1: Any, y0: PyTree, args: Any, solver_state: None, made_jump: Any
    ) -> tuple[PyTree, None, dict[str, PyTree], None, Any]:
        size = args * terms.contr(t0, t1)
        y1, first, second = midpoint_step(partial(terms.vf, args=args), self.advance, args * t0, y0, size)
        return y1, None, {"start": y0, "first": first, "second": second}, None, diffrax.RESULTS.successful
