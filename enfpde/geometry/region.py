"""Part of the globe, as a plane."""

import numpy as np
from jaxtyping import Float

from enfpde.geometry.plane import Plane


class Region(Plane):
    """Coordinates are longitude, modulo 360, and latitude. Distances are true at the middle latitude."""

    @property
    def _stretch(self) -> Float[np.ndarray, "2"]:
        return np.array([np.cos(np.radians(np.mean(self.bounds[1]))), 1])

    def embed(self, coordinates: Float[np.ndarray, "points 2"]) -> Float[np.ndarray, "points 2"]:
        turns = np.round((coordinates[:, :1] - np.mean(self.bounds[0])) / 360)
        return super().embed(coordinates - turns * [360, 0])

    def places(self, coordinates: Float[np.ndarray, "points 2"]) -> Float[np.ndarray, "points 3"]:
        """On the globe: to the east, to the north and up, as seen from the middle of the map."""
        middle = np.mean(self.bounds, axis=1)
        (lon, lat), tilt = np.radians(coordinates - [middle[0], 0]).T, np.radians(middle[1])
        outward, axial = np.cos(lat) * np.cos(lon), np.sin(lat)
        north, up = np.cos(tilt) * axial - np.sin(tilt) * outward, np.sin(tilt) * axial + np.cos(tilt) * outward - 1
        return np.column_stack([np.cos(lat) * np.sin(lon), north, up]) / np.radians(self._unit[1])
