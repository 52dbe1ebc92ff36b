"""How much of a pattern is left after each lead, by least squares."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from enfpde.data.observations import Frames


class Damping(NamedTuple):
    factors: Float[np.ndarray, "leads channels"]  # a frame apart, from lead zero

    @classmethod
    def fitted(cls, cases: Iterable[tuple[Frames, Frames]], weights: Float[np.ndarray, " points"]) -> "Damping":
        """Fit the factor at each lead. Each case is a pattern, as one frame, and what it should have become."""
        products = np.zeros(1)
        squares = np.zeros(1)
        for pattern, outcome in cases:
            pattern = np.nan_to_num(pattern[0].astype(float))
            known = np.isfinite(outcome)
            weighted = weights[:, None] * pattern
            products = products + np.einsum("pc,tpc->tc", weighted, np.where(known, outcome, 0))
            squares = squares + np.einsum("pc,tpc->tc", weighted * pattern, known)
        factors = np.divide(products, squares, out=np.zeros_like(products), where=squares > 0)
        factors[0] = 1
        return cls(factors.clip(-1, 1))

    def at(self, leads: Float[np.ndarray, " leads"]) -> Float[np.ndarray, "leads 1 channels"]:
        """Return the factors at `leads` in frames.

        Past the last that was fitted, the decay goes on at its mean rate.
        """
        last = len(self.factors) - 1
        beyond = abs(self.factors[-1]) ** (np.maximum(leads - last, 0)[:, None] / max(last, 1))
        return between_frames(self.factors, leads) * beyond[:, None]


def between_frames(
    table: Float[np.ndarray, "frames channels"], leads: Float[np.ndarray, " leads"]
) -> Float[np.ndarray, "leads 1 channels"]:
    return np.stack([np.interp(leads, np.arange(len(table)), channel) for channel in table.T], axis=1)[:, None]
