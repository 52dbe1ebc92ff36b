"""The model with a network, as the filter sees it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from enfpde.inference.extended.belief import Belief, Map
from enfpde.inference.extended.fine import Fine
from enfpde.inference.extended.process import AbstractProcess, States, first_belief
from enfpde.inference.extended.sites import Sites
from enfpde.inference.model import Drivers
from enfpde.models.anchored.blocks import BlockProduct
from enfpde.models.anchored.design import SparseRows
from enfpde.models.anchored.dynamics import State, Velocity, to_flat, to_state
from enfpde.models.anchored.errors import Errors, Prior
from enfpde.models.midpoint import midpoint_step

MEMBERS = 32  # that error bars follow through the network
NEGLIGIBLE = 0.05  # of a variance
NEARLY_WHOLE = 0.9  # of a frame
FEW = 0.1  # of a frame's points, below which the ridge is left out
TOLERANCE, MAX_ITERATIONS = 1e-4, 2000

ONE_ORDER = (1.0,)


class Rows(NamedTuple):
    """The basis at some sites."""

    matrix: Float[Any, "sites channels size"] | SparseRows  # from contexts
    variability: Float[Any, "sites channels"]


class NetworkProcess(AbstractProcess):
    """The filter is an extended one: a step of one standard deviation in each direction stands in for the Jacobian."""

    fine: Fine | None
    noise: Float[Array, " channels"]
    velocity: Velocity | None  # None while the prior is tuned, and then nothing moves
    mixing: Float[Array, "size size"] | BlockProduct  # from a state to contexts
    penalty: Float[Array, ""]  # the ridge on contexts, per unit of weight
    full_weight: Float[Array, ""]
    start: Prior
    errors: Errors
    mean_shapes: Float[Array, "anchors features"]  # of the training mean, if it is a static field
    points: int = eqx.field(static=True)  # in a whole frame

    @property
    def sharpens(self) -> bool:
        return self.start.analogues.neighbours > 1

    def has_patterns(self, belief: Belief) -> bool:
        """The model's own error was measured from whole frames, so it holds the little that those leave unknown."""
        lost, ceiling, noise = map(np.asarray, (self.errors.skill.lost, self.errors.ceiling, self.noise))
        after_a_frame, root = noise - np.expm1(-lost[0, 1, : len(noise)]) * ceiling, np.asarray(belief.root)
        return bool(np.einsum("ij,ij->i", root, root).max() > NEGLIGIBLE * after_a_frame.min())

    def lightened(self, belief: Belief) -> Belief:
        return belief.thinned(MEMBERS)

    def prior(self, drivers: Drivers) -> Belief:
        drivers = drivers._replace(static=jnp.hstack([self.mean_shapes, drivers.static]))
        return first_belief(self.start.mean, jnp.sqrt(self.start.level) * self.start.root, drivers, self.fine)

    def observe(self, sites: Sites, states: States) -> Float[Array, "sites channels columns"]:
        return sites.basis.matrix @ (self.mixing @ states)

    def step(self, belief: Belief, frames: Array) -> Belief:
        if self.velocity is None:
            return belief
        velocity, steps = partial(self.velocity, belief.drivers), self.velocity.steps_per_frame
        size, columns = belief.root.shape
        reach = 1 if columns == size else columns**0.5  # a thinned root's columns are samples, scaled down

        def substep(index: Array, states: State) -> State:
            return midpoint_step(velocity, jnp.add, index * frames / steps, states, frames / steps)[0]

        starts = belief.state + jnp.pad(reach * belief.root.T, ((1, 0), (0, 0)))
        ends = to_flat(jax.lax.fori_loop(0, steps, substep, to_state(starts, self.velocity.anchors)))
        (lost, damping), fine = self.errors.skill.over(belief.age, frames, jnp.array(ONE_ORDER)), belief.fine
        if self.fine is not None and fine is not None:
            fine = self.fine.faded(fine, self.errors.persistence**frames * fine.mean, jnp.split(lost, 2)[1])
        state = ends[0] + (1 - damping) * (self.start.mean - ends[0])
        return belief._replace(state=state, root=damping * (ends[1:] - ends[0]).T / reach, fine=fine)

    def error_root(self, belief: Belief) -> States:
        return jnp.sqrt(self._error(belief).mean()) * self.errors.pattern

    def error_variance(self, belief: Belief, sites: Sites) -> Map:
        return self._error(belief) * sites.basis.variability

    def fine_lost(self, belief: Belief) -> Float[Array, " channels"]:
        return self._lost(belief)[1]

    def misfit(self, sites: Sites) -> Map | None:
        return self.start.level * self.start.misfit / sites.weights[:, None]

    def restraint(self, weight: Array, sites: Sites) -> Float[Array, "size size"] | None:
        """A whole frame meets the ridge that the dynamics were trained with. Few points are left to the prior."""
        if isinstance(self.mixing, BlockProduct) or len(sites.places) < FEW * self.points:
            return None
        ridge = self.penalty * weight * jnp.minimum(weight / self.full_weight, 1)
        return jnp.sqrt(ridge / (self.start.level * self.start.misfit)) * self.mixing

    def sharpened(self, prior: Belief, weight: Array, guess: Callable[[], Belief]) -> Belief:
        analogues = self.start.analogues
        sparse = prior.fresh & (weight <= NEARLY_WHOLE * self.full_weight)
        return jax.lax.cond(sparse, lambda: analogues.sharpened(prior, guess(), self.start.level), lambda: prior)

    def _lost(self, belief: Belief) -> list[Float[Array, " channels"]]:
        return jnp.split(self.errors.skill.at(belief.age, jnp.array(ONE_ORDER))[0], 2)

    def _error(self, belief: Belief) -> Float[Array, " channels"]:
        return -jnp.expm1(-self._lost(belief)[0]) * self.errors.ceiling + belief.extrapolation.variance(belief.age)


class LargeProcess(NetworkProcess):
    """Too large for a dense covariance. Readings correct the fine part, and the state takes over what it can show."""

    home: SparseRows  # the basis on the support
    weights: Float[Array, " points"]

    def misfit(self, sites: Sites) -> None:
        return None

    def updated(self, before: Belief, after: Belief) -> Belief:
        """By ridge regression, as in training. If conjugate gradients do not converge, the state is NaN."""
        import lineax  # which only a large model should wait for

        assert after.fine is not None

        def shown(state: Float[Array, " size"]) -> tuple[Map, Float[Array, " size"]]:
            contexts = self.mixing @ state[:, None]
            return (self.home @ contexts)[..., 0], contexts[:, 0]

        def pulled_back(field: Map, contexts: Array) -> Float[Array, " size"]:
            weighted = self.weights[:, None] * field / self.full_weight, self.penalty * contexts
            return len(contexts) * jax.linear_transpose(shown, after.state)(weighted)[0]

        gram = lineax.FunctionLinearOperator(
            lambda state: pulled_back(*shown(state)), after.state, lineax.positive_semidefinite_tag
        )
        pull = pulled_back(after.fine.mean, -shown(after.state)[1])
        size = jax.lax.stop_gradient(jnp.max(abs(pull))) + 1e-30
        solver = lineax.CG(0.0, TOLERANCE, max_steps=MAX_ITERATIONS)
        solution = lineax.linear_solve(gram, pull / size, solver, throw=False)
        change = jnp.where(solution.result == lineax.RESULTS.successful, size * solution.value, jnp.nan)
        fine = after.fine._replace(mean=after.fine.mean - shown(change)[0])
        return after._replace(state=after.state + change, fine=fine)
