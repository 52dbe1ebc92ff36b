"""What each sensor has read lately, which shows those that stick."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from enfpde.forecaster import Coordinates, Observations
from enfpde.geometry.kriging import Places
from enfpde.geometry.places import find_places
from enfpde.inference.screening import NEIGHBOURS, Fault, Mask, Neighbourhoods, Values, Verdict

ALIKE = 3  # readings in a neighbourhood with one value, which is then the field's own
FLUKE = 1e-4  # the chance under which a run of one value is a fault
FORGOTTEN = 48  # frames of silence, after which a sensor's record goes


class Record(NamedTuple):
    """What their sensors' past says of some readings."""

    stuck: Mask
    doubted: Mask


class Sensors(NamedTuple):
    addresses: Float[np.ndarray, " sensors"]
    leads: Float[np.ndarray, " sensors"]  # of its last reading
    values: Values  # its last
    counts: Int[np.ndarray, "3 sensors channels"]  # its repeats of that value, its repeats of earlier ones, its changes
    doubted: Mask  # whether that value was set aside

    @classmethod
    def none(cls, channels: int) -> Self:
        return cls(
            np.zeros(0),
            np.zeros(0),
            np.zeros((0, channels)),
            np.zeros((3, 0, channels), int),
            np.zeros((0, channels), bool),
        )

    def rows_of(self, coordinates: Coordinates) -> Int[np.ndarray, " readings"]:
        """−1 for a new place."""
        return (
            find_places(coordinates, self.addresses.reshape(-1, coordinates.shape[1]))
            if self.addresses.ndim > 1
            else np.full(len(coordinates), -1)
        )

    def after(self, readings: Observations, places: Callable[[], Places], frame_interval: float) -> tuple[Self, Record]:
        """With simultaneous readings, one for each place; and what the record says of them.

        How often a sound sensor repeats itself is learned from its own record and the network's. Rain that has
        stopped and water that has frozen repeat too, but so do their neighbours.
        """
        rows, values = self.rows_of(readings.coordinates), readings.values
        before, (run, repeats, changes) = np.full(values.shape, np.nan), np.zeros((3, *values.shape), int)
        old = np.flatnonzero(rows >= 0)
        before[old], (run[old], repeats[old], changes[old]) = self.values[rows[old]], self.counts[:, rows[old]]
        doubted = np.zeros(values.shape, bool)
        doubted[old] = self.doubted[rows[old]]
        same, changed = values == before, abs(values - before) > 0
        run, repeats, changes = (run + same) * ~changed, repeats + run * changed, changes + changed

        usual = (repeats.sum(axis=0) + 1) / (np.sum(repeats + changes, axis=0) + 2)
        chance = (repeats + NEIGHBOURS * usual) / (repeats + changes + NEIGHBOURS)
        stuck = same & (run > 1) & (chance**run < FLUKE) & (same.sum(axis=0) <= changed.sum(axis=0))
        if len(suspects := np.flatnonzero(stuck.any(axis=1))):
            alike = values[Neighbourhoods(places()).of(suspects)] == values[suspects, None]
            stuck[suspects] &= alike.sum(axis=1) < ALIKE

        silent = self.leads > readings.leads.max() - FORGOTTEN * frame_interval
        silent[rows[old]] = False
        return type(self)(
            np.vstack([self.addresses[silent].reshape(-1, readings.coordinates.shape[1]), readings.coordinates]),
            np.append(self.leads[silent], readings.leads),
            np.vstack([self.values[silent], np.where(np.isnan(values), before, values)]),
            np.hstack([self.counts[:, silent], [run, repeats, changes]]),
            np.vstack([self.doubted[silent], doubted]),
        ), Record(stuck, doubted)

    def judged(self, verdict: Verdict) -> Self:
        """On the readings that `after` was last given."""
        doubted = np.vstack([self.doubted[: len(self.leads) - len(verdict.faults)], verdict.faults != Fault.NONE])
        return self._replace(doubted=doubted)
