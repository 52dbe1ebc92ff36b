"""Readings and what drives them, as every model and baseline takes them, in the dataset's coordinates and units."""

from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from jaxtyping import Float

from enfpde.geometry.grid import Coordinates

ROW_PARTS = ("coordinates", "values", "weights", "leads")  # of `Observations`
OPTIONAL_PARTS = {"std": np.nan, "covariates": np.nan, "sides": 0.0}  # each with what stands for none

Frames = Float[np.ndarray, "frames points channels"]
Leads = Float[np.ndarray, " leads"]  # times since the earliest observation: not negative, in any order


class Schedule(NamedTuple):
    """The forcings at some times, which count from the earliest observation and ascend."""

    leads: Float[np.ndarray, " times"]
    numbers: Float[np.ndarray, "times numbers"]
    coordinates: Coordinates
    fields: Float[np.ndarray, "times points fields"]

    def at(self, leads: Leads) -> Self:
        """Interpolate linearly in time. Before the first time and after the last, the forcings stay as they are."""
        before, share = np.divmod(np.interp(leads, self.leads, np.arange(len(self.leads))), 1)
        after = np.ceil(before + share).astype(int)
        before = before.astype(int)
        numbers, fields = (
            (part[before].T + share * (part[after] - part[before]).T).T for part in (self.numbers, self.fields)
        )
        return type(self)(leads, numbers, self.coordinates, fields)


class CovariateSource(Protocol):
    def __call__(
        self, at: Coordinates, leads: Float[np.ndarray, " points"], /
    ) -> Float[np.ndarray, "points covariates"]:
        """Return the covariates at places that each have a lead, with NaN where one is unknown."""


class Conditions(NamedTuple):
    """What is known of a whole trajectory. NaN stands for the mean of the training data."""

    parameters: Float[np.ndarray, " parameters"]
    coordinates: Coordinates
    static: Float[np.ndarray, "points static"]
    forcing: Schedule | None = None
    covariates: CovariateSource | None = None  # at the targets

    def later(self, lead: float) -> Self:
        """Return the conditions with their leads counted from a later time."""
        source = self.covariates
        return self._replace(
            forcing=self.forcing and self.forcing._replace(leads=self.forcing.leads - lead),
            covariates=source and (lambda at, leads: source(at, leads + lead)),
        )


class Observations(NamedTuple):
    """A table of readings. Each row has a place, a lead and a value for each channel. A whole frame is many rows."""

    coordinates: Float[np.ndarray, "observed axes"]
    values: Float[np.ndarray, "observed channels"]  # NaN where a channel was not observed
    weights: Float[np.ndarray, " observed"]  # smaller where points crowd
    leads: Float[np.ndarray, " observed"]
    start: float  # the time of the earliest, on the dataset's clock; NaN if that is unknown
    conditions: Conditions
    std: Float[np.ndarray, "observed channels"] | None = None  # of each reading's noise, or NaN if it is a usual one
    covariates: Float[np.ndarray, "observed covariates"] | None = None
    # −1 where a value is a detection limit that the field lies below, 1 where it lies above, and otherwise 0.
    sides: Float[np.ndarray, "observed channels"] | None = None

    @classmethod
    def none(cls, axes: int, channels: int, conditions: Conditions) -> Self:
        return cls(np.zeros((0, axes)), np.zeros((0, channels)), np.zeros(0), np.zeros(0), 0.0, conditions)

    def only(self, rows: Any) -> Self:
        """Return some rows. Their leads count from the same time as before."""
        parts = {part: getattr(self, part) for part in (*ROW_PARTS, *OPTIONAL_PARTS)}
        return self._replace(**{part: values[rows] for part, values in parts.items() if values is not None})

    def after(self, earlier: Self) -> Self:
        """Return these with some earlier ones before them, whose leads count from the same time."""
        parts: dict[str, Any] = {
            part: np.concatenate([getattr(each, part) for each in (earlier, self)]) for part in ROW_PARTS
        }
        for part, blank in OPTIONAL_PARTS.items():
            first = getattr(earlier, part)
            second = getattr(self, part)
            if first is not None or second is not None:
                first = np.full((len(earlier.leads), second.shape[1]), blank) if first is None else first
                second = np.full((len(self.leads), first.shape[1]), blank) if second is None else second
                parts[part] = np.concatenate([first, second])
        return self._replace(**parts)

    def latest(self) -> Self:
        """Return the rows of the last time, with leads that count from it."""
        last = self.only(self.leads == (lead := self.leads.max(initial=0)))
        return last._replace(leads=0 * last.leads, start=self.start + lead, conditions=self.conditions.later(lead))
