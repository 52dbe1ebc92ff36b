"""The form `anchors`, as the filter sees it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from enfpde.geometry.kriging import Stencil
from enfpde.inference.ensemble.belief import Belief, Map, State, States
from enfpde.inference.ensemble.constraints import Nodal
from enfpde.inference.ensemble.process import AbstractLocalProcess, AbstractProcess, Fields
from enfpde.inference.ensemble.sites import EnsembleSites
from enfpde.inference.model import Drivers
from enfpde.models.anchored.anchors.blocks import BlockProduct
from enfpde.models.anchored.anchors.design import SparseRows
from enfpde.models.anchored.anchors.dynamics import Velocity, to_flat, to_state
from enfpde.models.anchored.anchors.prior import Prior
from enfpde.models.midpoint import midpoint_step

NEARLY_WHOLE = 0.9  # of a frame
FEW = 0.1  # of a frame's points, below which the ridge is left out
TOLERANCE = 1e-4  # of conjugate gradients, about the best that single precision allows
MAX_ITERATIONS = 2000


class BasisAtSites(NamedTuple):
    matrix: Float[Any, "sites channels size"] | SparseRows  # from contexts
    variability: Float[Any, "sites channels"]
    blend: Float[Any, "sites anchors"] | None  # interpolates from the anchors. A product is quicker than a stencil.


class AbstractAnchorsProcess(AbstractProcess):
    velocity: Velocity | None  # None while the prior is tuned, and then nothing moves
    mixing: Float[Array, "size size"] | BlockProduct  # from a state to contexts
    penalty: Float[Array, ""]  # the ridge on contexts, per unit of weight
    full_weight: Float[Array, ""]
    mean_shapes: Float[Array, "anchors features"]  # of the training mean, if it is a static field
    anchors_of_support: Stencil

    def observe(self, sites: EnsembleSites, states: States) -> Float[Array, "sites channels columns"]:
        return sites.basis.matrix @ (self.mixing @ states)

    def propagate(self, states: States, drivers: Drivers, frames: Array) -> States:
        if self.velocity is None:
            return states
        velocity = partial(self.velocity, drivers)
        steps = self.velocity.steps_per_frame

        def substep(index: Array, state: Array) -> Array:
            return midpoint_step(velocity, jnp.add, index * frames / steps, state, frames / steps)[0]

        return to_flat(jax.lax.fori_loop(0, steps, substep, to_state(states.T, self.velocity.anchors))).T

    def by_node(self, state: State) -> Nodal:
        return state.reshape(len(self.mean_shapes), 1, -1)

    def from_nodes(self, values: Float[Array, "anchors channels"]) -> Map:
        return self.anchors_of_support(values)

    def _belief_from(self, root: States, drivers: Drivers) -> Belief:
        return super()._belief_from(root, drivers._replace(static=jnp.hstack([self.mean_shapes, drivers.static])))


class DenseProcess(AbstractAnchorsProcess):
    """A small model on anchors. Its ensemble has a column for each value of the state, so it needs no localisation."""

    start: Prior

    def prior(self, drivers: Drivers) -> Belief:
        return self._belief_from(self.start.root, drivers)

    def error_root(self, belief: Belief) -> States:
        return jnp.sqrt(self._usual_error(belief).mean()) * self.errors.pattern

    def error_variance(self, belief: Belief, sites: EnsembleSites) -> Map:
        return self._usual_error(belief) * sites.basis.variability * (sites.basis.blend @ self.error_factor(belief))

    def misfit(self, sites: EnsembleSites) -> Map | None:
        return self.start.misfit / sites.weights[:, None]

    def restraint(self, weight: Array, sites: EnsembleSites) -> Float[Array, "size size"] | None:
        """Return the ridge that the dynamics were trained with, for a whole frame. Few points are left to the prior."""
        if len(sites.places) < FEW * len(self.anchors_of_support.near):
            return None
        assert not isinstance(self.mixing, BlockProduct)
        ridge = self.penalty * weight * jnp.minimum(weight / self.full_weight, 1)
        return jnp.sqrt(ridge / self.start.misfit) * self.mixing

    def first_spread(self, root: States) -> Float[Array, ""]:
        return self.start.calibration.spread(jnp.sum(root**2) / len(root))

    @property
    def sharpens(self) -> bool:
        return self.start.analogues.neighbours > 1

    def sharpen(self, prior: Belief, weight: Array, analyse: Callable[[Belief], Belief]) -> Belief:
        is_sparse = prior.fresh & (weight <= NEARLY_WHOLE * self.full_weight)
        return jax.lax.cond(is_sparse, lambda: self.start.analogues.sharpen(prior, analyse(prior)), lambda: prior)

    def _usual_error(self, belief: Belief) -> Float[Array, " channels"]:
        own = -jnp.expm1(-self.lost(belief)[0]) * self.errors.ceiling
        return own + belief.extrapolation.variance(belief.age)


class ManyAnchorsProcess(AbstractAnchorsProcess, AbstractLocalProcess):
    basis_on_support: SparseRows
    weights: Float[Array, " points"]

    def to_support(self, states: States) -> Fields:
        return self.basis_on_support @ (self.mixing @ states)

    def from_support(self, fields: Fields) -> States:
        """Take one step of steepest descent, which is nearly enough since the basis is nearly orthonormal."""
        like = jax.ShapeDtypeStruct((len(self.climate), fields.shape[-1]), fields.dtype)
        weights = self.weights[:, None, None]
        direction = jax.linear_transpose(self.to_support, like)(weights * fields)[0]
        return direction * jnp.sum(direction**2) / (jnp.sum(weights * self.to_support(direction) ** 2) + 1e-20)

    def absorb(self, belief: Belief) -> Belief:
        """Solve the ridge regression of training. If conjugate gradients do not converge, the state is NaN."""
        import lineax  # which only a large model should wait for

        assert belief.fine is not None

        def show(state: State) -> tuple[Map, State]:
            contexts = self.mixing @ state[:, None]
            return (self.basis_on_support @ contexts)[..., 0], contexts[:, 0]

        def pull_back(field: Map, contexts: State) -> State:
            weighted = self.weights[:, None] * field / self.full_weight, self.penalty * contexts
            return len(contexts) * jax.linear_transpose(show, belief.state)(weighted)[0]

        gram = lineax.FunctionLinearOperator(
            lambda state: pull_back(*show(state)), belief.state, lineax.positive_semidefinite_tag
        )
        pull = pull_back(belief.fine.mean, -show(belief.state)[1])
        size = jax.lax.stop_gradient(jnp.max(abs(pull))) + 1e-30
        solver = lineax.CG(0.0, TOLERANCE, max_steps=MAX_ITERATIONS)
        solution = lineax.linear_solve(gram, pull / size, solver, throw=False)
        change = jnp.where(solution.result == lineax.RESULTS.successful, size * solution.value, jnp.nan)
        fine = belief.fine._replace(mean=belief.fine.mean - show(change)[0])
        return belief._replace(state=belief.state + change, fine=fine)
