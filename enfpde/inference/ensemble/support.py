"""What a model knows of places: its support, the climate there, and how both carry over to any other place."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from enfpde.data.climate import Climate
from enfpde.geometry.kriging import Kriging, Places
from enfpde.inference.mean import harmonics

PHASES = 8  # of a cycle, at which the climate is compared between places


class Support(NamedTuple):
    places: Places  # of the support: the training points that had values
    weights: Float[np.ndarray, " points"]  # smaller where they crowd
    climate: Float[np.ndarray, "points harmonics channels"]  # in the dataset's units, beside the scaling's background
    of_climate: Kriging
    of_anomalies: Kriging

    @classmethod
    def of(
        cls, places: Places, weights: np.ndarray, climate: np.ndarray, spread: np.ndarray, of_anomalies: Kriging
    ) -> Self:
        """Fit the kriging of the climate between the places. A climate with no harmonics at all has no map."""
        of_climate = of_anomalies._replace(sill=0 * spread)
        if climate.size:
            maps = harmonics(np.arange(PHASES) / PHASES, climate.shape[1]) @ (climate - climate.mean(axis=0)) / spread
            of_climate = Kriging.fitted(places, maps, of_anomalies.correlation)
        return cls(places, weights, climate, of_climate, of_anomalies)

    @classmethod
    def empty(cls) -> Self:
        """Return the structure that a stored one is loaded into."""
        nothing = np.zeros(0)
        return cls(nothing, nothing, nothing, Kriging.empty(), Kriging.empty())


def in_harmonics(climate: Climate) -> Float[np.ndarray, "points harmonics channels"]:
    """Return the coefficients of the harmonics that pass through the climate's mean at every phase."""
    if not (phases := climate.cycle.phases):
        return climate.mean[:, None]
    waves = np.linalg.pinv(harmonics(np.arange(phases) / phases, phases))
    return np.tensordot(waves, climate.mean + climate.swing, 1).swapaxes(0, 1)
