"""What a model with a network knows of any places, worked out on the host."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np
from jaxtyping import Float, PyTree
from scipy.spatial import KDTree

from enfpde.geometry.grid import Coordinates
from enfpde.geometry.kriging import Stencil
from enfpde.inference.ensemble.sites import EnsembleSites, Groups
from enfpde.inference.ensemble.support import Support
from enfpde.inference.normaliser import Normaliser, Summarise

AROUND = 9  # points, which surround any place between them


@dataclass(frozen=True, eq=False)
class SiteBuilder:
    """The part of a filter that runs on the host, and that no compiled program depends on."""

    normaliser: Normaliser
    support: Support
    basis_at: Callable[[Float[np.ndarray, "points dim"], Stencil | None], PyTree]
    summarise: Summarise
    has_fine: bool
    values_per_site: int  # of the basis

    def sites(
        self, coordinates: Coordinates, weights: np.ndarray | None = None, size: int | None = None
    ) -> EnsembleSites:
        """Prepare places for the filter. Those with readings need `weights`, and may be padded to a `size`."""
        support = self.support
        normaliser = self.normaliser
        places = normaliser.study_area.domain.places(coordinates)
        stencil = None
        climate = normaliser.scaling.background(coordinates)[:, None]
        variance = np.zeros_like(climate[:, 0])
        if self.has_fine:
            stencil, variance = support.of_anomalies.stencil(self._support, places)
        else:  # the basis fades beyond the training points, and would claim to know a field of zero there
            beyond = np.maximum(self._support.query(places)[0] / self._widest_gap - 1, 0)
            variance = variance - np.expm1(-(beyond[:, None] ** 2))
        if support.climate.size:
            usual, of_climate = support.of_climate.stencil(self._support, places)
            climate = usual(support.climate) + np.eye(support.climate.shape[1], 1) * climate
            variance = variance + of_climate
        basis = self.basis_at(normaliser.embed(coordinates), stencil)
        sites = EnsembleSites(
            places, np.ones(len(places)) if weights is None else weights, climate, basis, stencil, variance, None
        )
        sites = sites.padded(size or len(places))
        if weights is not None and self.has_fine:
            sites = sites._replace(groups=Groups.of(places, support.places, len(sites.places)))
        return jax.device_put(sites)

    def crowding(self, coordinates: Coordinates) -> Float[np.ndarray, " points"]:
        """Return the weight of the training point nearest to each place."""
        return self.support.weights[self._support.query(self.normaliser.study_area.domain.places(coordinates))[1]]

    @cached_property
    def _widest_gap(self) -> float:
        return self._support.query(self.support.places, [min(AROUND, self._support.n)])[0].max() + 1e-30

    @cached_property
    def _support(self) -> KDTree:
        return KDTree(self.support.places)
