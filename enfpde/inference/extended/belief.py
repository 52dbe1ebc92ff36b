"""All that is known of a field at one time, in arrays of a fixed size. Values are scaled, and time counts frames."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from enfpde.inference.model import Drivers
from enfpde.inference.stepping import Extrapolation

Map = Float[Array, "points channels"]


class FineBelief(NamedTuple):
    """Of what the basis misses, at the points of the support."""

    mean: Map
    variance: Map  # of the error that is correlated only with that nearby


class Belief(NamedTuple):
    """The state's error is `root` times standard normal numbers, plus the model's own over `age` frames."""

    state: Float[Array, " size"]
    root: Float[Array, "size columns"]
    fine: FineBelief | None
    drivers: Drivers  # of the time at which `age` ends
    age: Float[Array, ""]  # frames that the dynamics have run since the last update
    pending: Float[Array, ""]  # the part of a frame that has passed since, which they have yet to run
    fresh: Bool[Array, ""]  # whether this is still the prior
    extrapolation: Extrapolation

    def recombined(self, mixing: Float[Array, "columns new"], shift: Float[Array, " columns"] | None = None) -> Self:
        """With `shift + mixing @ new` in the place of the standard normal numbers."""
        state = self.state if shift is None else self.state + self.root @ shift
        return self._replace(state=state, root=self.root @ mixing)

    def without_patterns(self) -> Self:
        """With no columns, on the host."""
        root: Any = np.zeros((len(self.state), 0), np.float32)
        return self._replace(root=root)

    def thinned(self, columns: int) -> Self:
        """With fewer columns, which are quicker to advance, and about equally large.

        Half span the largest errors, and half are samples of the rest, as in Hutch++ (Meyer et al., 2021).
        """
        if columns >= (count := self.root.shape[1]):
            return self
        normals, exact = np.random.default_rng(0).standard_normal((count, columns), np.float32), columns // 2
        largest = self.root.T @ (self.root @ normals[:, :exact])
        directions = jnp.linalg.qr(jnp.hstack([largest, normals[:, exact:]]))[0]
        scales = np.where(np.arange(columns) < exact, 1, np.sqrt((count - exact) / (columns - exact)))
        return self.recombined(directions * scales @ np.linalg.qr(normals[:columns])[0])
