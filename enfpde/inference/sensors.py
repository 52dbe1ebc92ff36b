"""What each sensor has read so far, which shows those that are stuck and those that have lately been at fault."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.spatial import KDTree

from enfpde.geometry.grid import Coordinates
from enfpde.geometry.places import place_numbers
from enfpde.inference.quality_control import NEIGHBOURHOOD

STICKING = 1e-4  # the chance that a sound sensor sticks before its next reading

Values = Float[np.ndarray, "readings channels"]
Mask = Bool[np.ndarray, "readings channels"]


class Suspicions(NamedTuple):
    """What their sensors' past says of some readings."""

    stuck: Mask
    suspect: Mask  # whether the sensor's last reading was set aside


class SensorHistory:
    """It follows the rows of one table of readings, which it is given one time after another."""

    def __init__(self, coordinates: Coordinates, places: Float[np.ndarray, "readings chart"], channels: int) -> None:
        self._sensors = place_numbers(coordinates)
        self._places = places
        shape = self._sensors.max(initial=-1) + 1, channels
        self._last = np.full(shape, np.nan)
        self._set_aside = np.zeros(shape, bool)
        self._run = np.zeros(shape)  # how often each has repeated its last value
        self._log_odds = np.zeros(shape)  # that those repeats give to its being stuck
        self._repeats, self._changes = np.zeros((2, *shape))  # before that run

    def add(self, rows: slice, values: Values) -> Suspicions:
        """Take in simultaneous readings, one for each sensor, and return what the past says of them.

        A stuck sensor repeats itself for certain. A sound one does so as often as it and the network did before.
        Where its neighbours read the very same value, as when rain has stopped, a repeat says nothing.
        """
        sensors = self._sensors[rows]
        repeated = values == self._last[sensors]
        changed = abs(values - self._last[sensors]) > 0
        self._repeats[sensors] += changed * self._run[sensors]
        self._changes[sensors] += changed
        self._run[sensors] = ~changed * (self._run[sensors] + repeated)
        self._last[sensors] = np.where(np.isnan(values), self._last[sensors], values)

        telling = repeated & ~self._shared_by_neighbours(rows, values, repeated)
        evidence = -np.log(self._chance_of_a_repeat(sensors, repeated, changed))
        self._log_odds[sensors] = ~changed * (self._log_odds[sensors] + telling * evidence)
        stuck = telling & (self._log_odds[sensors] > -np.log(STICKING))
        return Suspicions(stuck, self._set_aside[sensors])

    def note_faults(self, rows: slice, values: Values, set_aside: Mask) -> None:
        sensors = self._sensors[rows]
        self._set_aside[sensors] = np.where(np.isnan(values), self._set_aside[sensors], set_aside)

    def _chance_of_a_repeat(self, sensors: np.ndarray, repeated: Mask, changed: Mask) -> Values:
        repeats = self._repeats[sensors]
        changes = self._changes[sensors]
        of_network = (repeats.sum(axis=0) + 1) / (np.sum(repeats + changes, axis=0) + 2)
        of_sensor = (repeats + NEIGHBOURHOOD * of_network) / (repeats + changes + NEIGHBOURHOOD)
        # When most of a network repeats at once, the field is at rest.
        surplus = (repeated.sum(axis=0) - changed.sum(axis=0)) / np.maximum(np.sum(repeated | changed, axis=0), 1)
        return np.maximum(of_sensor, surplus)

    def _shared_by_neighbours(self, rows: slice, values: Values, repeated: Mask) -> Mask:
        shared = np.zeros_like(repeated)
        if len(asked := np.flatnonzero(repeated.any(axis=1))):
            places = self._places[rows]
            near = KDTree(places).query(places[asked], range(1, min(NEIGHBOURHOOD, len(places)) + 1))[1]
            shared[asked] = np.sum(values[near] == values[asked, None], axis=1) > 2
        return shared
