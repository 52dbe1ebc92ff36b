"""The errors of a belief at some sites, as the placement of sensors needs them."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from enfpde.geometry.kriging import Matern, Places
from enfpde.inference.distribution import Bounds, Distribution
from enfpde.inference.ensemble.belief import Belief
from enfpde.inference.ensemble.decoding import local_variance, mean_at
from enfpde.inference.ensemble.process import AbstractProcess
from enfpde.inference.ensemble.sites import EnsembleSites
from enfpde.inference.ensemble.units import Units

Map = Float[np.ndarray, "sites channels"]


class BeliefErrors(NamedTuple):
    """They come in the three parts that the filter knows, and are scaled."""

    places: Places
    shared: Float[np.ndarray, "sites channels columns"]
    local: Map  # the standard deviation
    own: Map  # the variance of what no other site shares
    mean: Map  # in the dataset's units
    correlation: Matern | None
    spread: Float[np.ndarray, " channels"]
    bounds: Bounds | None

    @classmethod
    def of(cls, process: AbstractProcess, units: Units, belief: Belief, sites: EnsembleSites) -> Self:
        local = np.maximum(local_variance(process, belief, sites) - sites.variance, 0)
        misfit = process.misfit(sites)
        own = np.maximum(process.errors.noise + sites.variance, 0 if misfit is None else misfit - local)
        shared = np.asarray(process.observe(sites, belief.root))
        mean = np.asarray(units.unscaled(belief, sites, mean_at(process, belief, sites)))
        correlation = process.fine and Matern(*map(np.asarray, process.fine.correlation))
        places = np.asarray(sites.places)
        spread = np.asarray(units.spread)
        return cls(places, shared, local**0.5, own, mean, correlation, spread, units.bounds)

    @property
    def variance(self) -> Map:
        return np.sum(self.shared**2, axis=-1) + self.local**2 + self.own

    def only(self, rows: np.ndarray) -> Self:
        return self._replace(
            **{name: getattr(self, name)[rows] for name in ("places", "shared", "local", "own", "mean")}
        )

    def covariance(self, other: Self) -> Float[np.ndarray, "values other_values"]:
        first, second = (each.shared.reshape(each.own.size, -1) for each in (self, other))
        whole = (first @ second.T).reshape(*self.own.shape, *other.own.shape)
        if self.correlation is not None:
            near = self.correlation.between(self.places, other.places)
            for channel, (mine, theirs) in enumerate(zip(self.local.T, other.local.T, strict=True)):
                whole[:, channel, :, channel] += mine[:, None] * near * theirs
        return whole.reshape(len(first), len(second))

    def std_for(self, variance: Map) -> Map:
        return Distribution(self.mean, self.spread * np.sqrt(variance), self.bounds).with_mean_at_centre().moments()[1]
