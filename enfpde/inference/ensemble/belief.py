"""All that is known of a field at one time, in arrays of a fixed size. Values are scaled, and time counts frames."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax.scipy.fft import dct, idct
from jaxtyping import Array, Bool, Float, Int

from enfpde.inference.model import Drivers
from enfpde.inference.stepping import Extrapolation

Map = Float[Array, "points channels"]
State = Float[Array, " size"]
States = Float[Array, "size columns"]


class FineBelief(NamedTuple):
    """The fine scales at the points of the support, whose errors are correlated only with those nearby."""

    mean: Map
    variance: Map  # as the last update left it


class Excursion(NamedTuple):
    """How far a forecast has left the range of the training states since the last update."""

    allowed: Float[Array, ""]  # the magnitude that it may reach, where one is that of the largest training state
    rate: Float[Array, ""]  # per frame, at which it now gives way to the climate
    lost: Float[Array, ""]  # −log of the share of its variance that it has kept


class Belief(NamedTuple):
    """An ensemble about a best guess.

    The best guess, or control, is `state`. The members have the mean `state + drift` and the covariance
    `root @ root.T`. The model's own error over `age` frames is not among them until the next update.
    """

    state: State
    drift: State
    root: States
    fine: FineBelief | None
    drivers: Drivers  # of the time at which `age` ends
    age: Float[Array, ""]  # frames that the dynamics have run since the last update
    pending: Float[Array, ""]  # the part of a frame that has passed since, which they have yet to run
    updates: Int[Array, ""]  # that it has had. The prior has had none.
    fresh: Bool[Array, ""]  # whether this is still the prior
    inflation: Float[Array, ""]  # the factor by which the next update multiplies the ensemble's covariance
    activity: Float[Array, "2 nodes groups"]  # the square change per frame, in the last step and summed over `age`
    excursion: Excursion
    extrapolation: Extrapolation

    @property
    def columns(self) -> int:
        return self.root.shape[1]

    @property
    def error_patterns(self) -> States:
        """The root of the members' mean square departure from the control."""
        return jnp.column_stack([self.root, self.drift]) if self.columns else self.root

    def ensemble(self) -> Float[Array, "size members"]:
        """Return the control, followed by members that have exactly the belief's mean and covariance.

        A cosine transform with random signs mixes every column into every member, so each member is a typical draw.
        """
        if not self.columns:
            return self.state[:, None]
        coefficients = jnp.pad(self.root * self._signs(), ((0, 0), (1, 0)))
        departures = self.drift[:, None] + self.columns**0.5 * idct(coefficients, axis=1, norm="ortho")
        return self.state[:, None] + jnp.pad(departures, ((0, 0), (1, 0)))

    def with_ensemble(self, ensemble: Float[Array, "size members"]) -> Self:
        """Return the belief whose `ensemble` this is. Under linear dynamics each column keeps its identity."""
        control = ensemble[:, 0]
        if not self.columns:
            return self._replace(state=control)
        departures = ensemble[:, 1:] - control[:, None]
        coefficients = dct(departures, axis=1, norm="ortho")
        root = coefficients[:, 1:] * self._signs() / self.columns**0.5
        return self._replace(state=control, drift=departures.mean(axis=1), root=root)

    def without_patterns(self) -> Self:
        """Return the belief with no members beside its control, which is much quicker to advance."""
        root: Any = np.zeros((len(self.state), 0), np.float32)
        drift: Any = np.zeros(len(self.state), np.float32)
        return self._replace(root=root, drift=drift)

    def thinned(self, columns: int) -> Self:
        """Return the belief with fewer members, whose spread is about the same.

        Half of the columns span the largest errors, and half sample the rest, as in Hutch++ (Meyer et al., 2021).
        """
        if columns >= self.columns:
            return self
        exact = columns // 2
        normals = np.random.default_rng(0).standard_normal((self.columns, columns), np.float32)
        largest = self.root.T @ (self.root @ normals[:, :exact])
        directions = jnp.linalg.qr(jnp.hstack([largest, normals[:, exact:]]))[0]
        sampled_scale = np.sqrt((self.columns - exact) / (columns - exact))
        scales = np.where(np.arange(columns) < exact, 1, sampled_scale)
        return self._replace(root=self.root @ (directions * scales))

    def _signs(self) -> Float[Array, " columns"]:
        """Return random signs. New ones after each update keep outliers from growing (Sakov and Oke, 2008)."""
        signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), self.columns)
        return jnp.roll(signs, self.updates)
