"""What the filter needs to know of a model: a basis, a prior, dynamics and their error.

    reading = climate + basis · state + fine scales + noise

Values are scaled, and time counts frames.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from enfpde.inference.algebra import safe_norm
from enfpde.inference.ensemble.belief import Belief, Map, State, States
from enfpde.inference.ensemble.constraints import Constraints, Nodal
from enfpde.inference.ensemble.errors import ByChannel, ErrorModel
from enfpde.inference.ensemble.fine import Fine
from enfpde.inference.ensemble.localisation import MEMBERS
from enfpde.inference.ensemble.sites import EnsembleSites
from enfpde.inference.model import Drivers
from enfpde.inference.stepping import Extrapolation

NEGLIGIBLE = 0.05  # of the variance that the model's own error has after one frame
FARTHEST = 2  # times the magnitude that a forecast is allowed. No member goes beyond, so that all stay finite.

Fields = Float[Array, "points channels columns"]


class AbstractProcess(eqx.Module):
    errors: ErrorModel
    constraints: Constraints
    climate: State  # the mean of the training states

    @abstractmethod
    def prior(self, drivers: Drivers) -> Belief: ...

    @abstractmethod
    def observe(self, sites: EnsembleSites, states: States) -> Float[Array, "sites channels columns"]:
        """Return the basis at the sites times the states."""

    @abstractmethod
    def propagate(self, states: States, drivers: Drivers, frames: Float[Array, ""]) -> States:
        """Return the states at most one frame later, by the dynamics alone."""

    @abstractmethod
    def by_node(self, state: State) -> Nodal:
        """Return the state as groups of values at each node. A symmetry leaves the norm of each group alone."""

    @abstractmethod
    def from_nodes(self, values: Float[Array, "nodes channels"]) -> Map:
        """Return positive values of the nodes, interpolated to the support."""

    @abstractmethod
    def error_root(self, belief: Belief) -> States:
        """Return the root of the covariance that the model's own error has added to the state since the last update."""

    @abstractmethod
    def error_variance(self, belief: Belief, sites: EnsembleSites) -> Map:
        """Return what that error comes to at the sites."""

    @property
    def fine(self) -> Fine | None:
        return self.errors.fine if len(self.errors.fine.places) else None

    def stepped(self, belief: Belief, frames: Float[Array, ""]) -> Belief:
        """Return the belief at most one frame later. The constraints come last, so that nothing undoes them."""
        before = belief.ensemble()
        after = self.propagate(before, belief.drivers, frames)
        damping = self.errors.skill.over(belief.age, frames, jnp.ones(1))[1] * jnp.exp(-frames * belief.excursion.rate)
        after = after + (1 - damping) * (self.climate[:, None] - after)
        limit = FARTHEST * belief.excursion.allowed * jnp.max(self.constraints.extent)
        later = belief.with_ensemble(self.constraints.project(jnp.clip(after, -limit, limit), before))

        square_change = jnp.sum(self.by_node(later.state - belief.state) ** 2, axis=-1) / jnp.maximum(frames, 1e-6) ** 2
        fine = belief.fine and belief.fine._replace(mean=self.errors.persistence**frames * belief.fine.mean)
        return later._replace(
            fine=fine,
            drivers=belief.drivers.later(frames),
            age=belief.age + frames,
            fresh=jnp.zeros((), bool),
            activity=jnp.stack([square_change, belief.activity[1] + frames * square_change]),
            excursion=self.constraints.follow_excursion(belief.excursion, self.by_node(later.state), frames),
        )

    def trust(self, belief: Belief) -> Float[Array, ""]:
        """Return the weight of a forecast against the climate: one at measured leads within the training range."""
        return jnp.exp(-(self.errors.lost_past_the_last_lead(belief.age) + belief.excursion.lost) / 2)

    def blend_with_climate(self, belief: Belief) -> Belief:
        """Return the belief as it is to be read.

        The dynamics go on from the belief itself, since they would pull a blended state back onto their attractor.
        """
        trust = self.trust(belief)
        state = belief.state + (1 - trust) * (self.climate - belief.state)
        if self.constraints.integrals.size:
            projected = self.constraints.project(state[:, None], belief.state[:, None])[:, 0]
            state = jnp.where(trust < 1, projected, state)
        return belief._replace(state=state, drift=trust * belief.drift, root=trust * belief.root)

    def lost(self, belief: Belief) -> tuple[ByChannel, ByChannel]:
        """Return −log of the share of the variance that is still forecast, of the state and of the fine scales."""
        of_state, of_fine = self.errors.lost(belief.age)
        return of_state + belief.excursion.lost, of_fine + belief.excursion.lost

    def error_factor(self, belief: Belief) -> Float[Array, "nodes channels"]:
        """Return the variance of the model's own error at each node, over what is usual at this lead."""
        head = self.errors.head
        state = self.by_node(belief.state)
        if not head.is_trained:
            return jnp.ones((len(state), len(self.errors.noise)))
        log_factor = head.log_factor(head.features(state, belief.activity, belief.age))
        return jnp.exp(self.trust(belief) ** 2 * log_factor)  # a forecast that is not trusted cannot place its errors

    def fine_variance(self, belief: Belief) -> Map:
        """Return the variance of the fine scales now, as new detail has taken the place of some of the old."""
        assert belief.fine is not None
        lost = self.lost(belief)[1]
        renewed = -jnp.expm1(-lost) * self.errors.fine.variance * self.from_nodes(self.error_factor(belief))
        return jnp.exp(-lost) * belief.fine.variance + renewed

    def restart(self, belief: Belief) -> Belief:
        """Return a belief that readings have corrected, as the start of a new forecast."""
        excursion = self.constraints.start_excursion(self.by_node(belief.state))
        return belief._replace(age=jnp.zeros(()), activity=jnp.zeros_like(belief.activity), excursion=excursion)

    def needs_members(self, belief: Belief) -> bool:
        """Tell on the host whether readings have left enough unknown to matter beside the model's own error.

        That error was measured from whole frames, so it includes the little that those leave unknown.
        """
        root = np.asarray(belief.root)
        return bool(np.einsum("ij,ij->i", root, root).max() > self._negligible_variance())

    def misfit(self, sites: EnsembleSites) -> Map | None:
        """Return the variance of all but the state in a reading, if the state is to take that as independent noise."""
        return None

    def restraint(self, weight: Float[Array, ""], sites: EnsembleSites) -> Float[Array, "rows size"] | None:
        """Return rows whose products with the state count as readings of zero, beside real ones of this weight."""
        return None

    def first_spread(self, root: States) -> Float[Array, ""]:
        """Return the factor that calibrates the errors which the first readings leave of the prior's."""
        return jnp.ones(())

    @property
    def sharpens(self) -> bool:
        """Whether `sharpen` ever changes the prior."""
        return False

    def sharpen(self, prior: Belief, weight: Float[Array, ""], analyse: Callable[[Belief], Belief]) -> Belief:
        """Return a better prior for the first readings, which have this total weight and which `analyse` takes in."""
        return prior

    def _belief_from(self, root: States, drivers: Drivers) -> Belief:
        """Return the prior that has this root about the climate."""
        zero = jnp.zeros(())
        nodal = self.by_node(self.climate)
        return Belief(
            state=self.climate,
            drift=jnp.zeros_like(self.climate),
            root=root,
            fine=self.fine and self.fine.prior(),
            drivers=drivers,
            age=zero,
            pending=zero,
            updates=jnp.zeros((), int),
            fresh=jnp.ones((), bool),
            inflation=jnp.ones(()),
            activity=jnp.zeros((2, *nodal.shape[:2])),
            excursion=self.constraints.start_excursion(nodal),
            extrapolation=Extrapolation(zero, zero),
        )

    def _negligible_variance(self) -> float:
        lost, ceiling, noise = map(np.asarray, (self.errors.skill.lost, self.errors.ceiling, self.errors.noise))
        after_a_frame = noise - np.expm1(-self._own_part(lost[0, 1])) * ceiling
        return NEGLIGIBLE * float(after_a_frame.min())

    def _own_part(self, parts: Float[np.ndarray, " parts"]) -> Float[np.ndarray, " channels"]:
        """Return those parts of the skill that hold the model's own error."""
        return np.split(parts, 2)[0]


class AbstractLocalProcess(AbstractProcess):
    """A process whose state is too large for a dense covariance, so that its ensemble is small and localised.

    The prior's error and the model's own are local ones, which the fine scales hold. After each update the state takes
    over the mean of the fine scales, and the members take over their variance.
    """

    @abstractmethod
    def to_support(self, states: States) -> Fields:
        """Return the fields that these states stand for."""

    @abstractmethod
    def from_support(self, fields: Fields) -> States:
        """Return states that stand for these fields, nearly enough for the departures of members."""

    @abstractmethod
    def absorb(self, belief: Belief) -> Belief:
        """Return the belief with as much of the fine scales' mean in its state as that can show."""

    def prior(self, drivers: Drivers) -> Belief:
        return self._belief_from(jnp.zeros((len(self.climate), MEMBERS)), drivers)

    def error_root(self, belief: Belief) -> States:
        return jnp.zeros((len(belief.state), 0))

    def error_variance(self, belief: Belief, sites: EnsembleSites) -> Map:
        return jnp.zeros(sites.variance.shape)

    def fine_variance(self, belief: Belief) -> Map:
        return super().fine_variance(belief) + belief.extrapolation.variance(belief.age) * self.errors.variability

    def restart(self, belief: Belief) -> Belief:
        return super().restart(self.absorb(belief))

    def needs_members(self, belief: Belief) -> bool:
        """Judge by the mean variance, so that a few missing points do not call for a whole ensemble."""
        assert belief.fine is not None
        of_members = np.sum(np.asarray(belief.root) ** 2) / len(belief.state)
        return bool(of_members + np.mean(belief.fine.variance) > self._negligible_variance())

    def _own_part(self, parts: Float[np.ndarray, " parts"]) -> Float[np.ndarray, " channels"]:
        return np.split(parts, 2)[1]


def extrapolate(process: AbstractProcess, belief: Belief, edge: Float[Any, " parameters"]) -> Belief:
    """Return a prior whose parameters lie beyond the training data's, of which `edge` is the nearest."""
    scalars = belief.drivers.scalars
    typical = belief.state + belief.root @ jax.random.normal(jax.random.key(0), (belief.columns,))

    def step_under(parameters: Array) -> States:
        drivers = belief.drivers._replace(scalars=scalars._replace(parameters=parameters))
        return process.propagate(typical[:, None], drivers, jnp.ones(()))

    usual, extreme = jax.vmap(step_under)(jnp.stack([0 * edge, edge]))
    effect = jnp.mean((extreme - usual) ** 2) / jnp.maximum(edge @ edge, 1)
    hidden_by_its_error = jnp.sum(process.error_root(belief._replace(age=jnp.ones(()))) ** 2) / len(belief.state)
    distance = safe_norm(scalars.parameters - edge)
    return belief._replace(extrapolation=Extrapolation(distance, jnp.sqrt(effect + hidden_by_its_error)))
