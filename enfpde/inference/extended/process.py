"""What the filter needs to know of a model: a basis, a prior, dynamics and their error."""

from abc import abstractmethod
from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from enfpde.inference.extended.belief import Belief, Map
from enfpde.inference.extended.fine import Fine
from enfpde.inference.extended.sites import Sites
from enfpde.inference.model import Drivers
from enfpde.inference.stepping import Extrapolation

States = Float[Array, "size columns"]


class AbstractProcess(eqx.Module):
    """reading = basis · state + fine + noise, less the climate. Values are scaled, and time counts frames."""

    fine: eqx.AbstractVar[Fine | None]
    noise: eqx.AbstractVar[Float[Array, " channels"]]  # the variance of a sound sensor

    @abstractmethod
    def prior(self, drivers: Drivers) -> Belief: ...

    @abstractmethod
    def observe(self, sites: Sites, states: States) -> Float[Array, "sites channels columns"]:
        """The basis times the states."""

    @abstractmethod
    def step(self, belief: Belief, frames: Float[Array, ""]) -> Belief:
        """At most a frame later. `stepped` keeps the age and the drivers' time."""

    @abstractmethod
    def error_root(self, belief: Belief) -> States:
        """Of the covariance that the model's own error has added to the state since the last update."""

    @abstractmethod
    def error_variance(self, belief: Belief, sites: Sites) -> Map:
        """What that comes to at the sites."""

    @abstractmethod
    def fine_lost(self, belief: Belief) -> Float[Array, " channels"]:
        """−log of the share of the fine part's variance that has lasted since the last update."""

    def stepped(self, belief: Belief, frames: Float[Array, ""]) -> Belief:
        later = self.step(belief, frames)
        return later._replace(age=belief.age + frames, drivers=belief.drivers.later(frames), fresh=jnp.zeros((), bool))

    def misfit(self, sites: Sites) -> Map | None:
        """The variance of all but the state in a reading, if the state is to take that as independent noise."""
        return None

    def restraint(self, weight: Float[Array, ""], sites: Sites) -> Float[Array, "rows size"] | None:
        """Rows whose products with the state count as readings of zero, beside real ones of this total weight."""
        return None

    def sharpened(self, prior: Belief, weight: Float[Array, ""], guess: Callable[[], Belief]) -> Belief:
        """A better prior for the first readings, of this total weight, given the posterior that this one leads to."""
        return prior

    @property
    def sharpens(self) -> bool:
        """Whether `sharpened` ever changes the prior."""
        return False

    def updated(self, before: Belief, after: Belief) -> Belief:
        """The last word on a belief that readings have corrected."""
        return after

    def has_patterns(self, belief: Belief) -> bool:
        """Whether the errors in its root matter to error bars. It runs on the host."""
        return bool(np.any(np.asarray(belief.root)))

    def lightened(self, belief: Belief) -> Belief:
        """With about the same error bars, now and later, but quicker to advance. It takes no more readings."""
        return belief


def first_belief(state: Array, root: States, drivers: Drivers, fine: Fine | None) -> Belief:
    zero, fresh = jnp.zeros(()), jnp.ones((), bool)
    return Belief(state, root, fine and fine.prior(), drivers, zero, zero, fresh, Extrapolation(zero, zero))
