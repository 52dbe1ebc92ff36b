"""The forecasts of one call, ready to be decoded at any points: from readings, or for the designs of a steady study."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from enfpde.data.readers.account import Account
from enfpde.data.units import unit_attributes
from enfpde.errors import ComputationError
from enfpde.forecaster import Coordinates, Forecast, Frames, Leads
from enfpde.geometry.grid import Grid
from enfpde.inference.filtering import AbstractFilter, Analysis
from enfpde.inference.forecaster import AbstractForecaster
from enfpde.inference.gaussian_filter import GaussianFilter
from enfpde.inference.quality_control import Flags
from enfpde.models.contents import Contents
from enfpde.report.summary import Line
from enfpde.stages.forecast import faults
from enfpde.stages.forecast.derivatives import NODES, stencil
from enfpde.stages.forecast.designs import Designs
from enfpde.stages.forecast.readings import Readings, Start
from enfpde.stages.forecast.request import Request
from enfpde.stages.forecast.state import SavedState, worth_keeping

Chosen = Int[np.ndarray, " frames"] | slice
ALL = slice(None)


class Outer(NamedTuple):
    """The dimensions of a result that are not of space."""

    sizes: dict[Any, int]
    coordinates: dict[str, Any]


@dataclass(frozen=True, eq=False)
class AbstractPrediction(ABC):
    """Its frames are the times of one start after those of another, or the designs."""

    contents: Contents
    request: Request

    @abstractmethod
    def forecast(self, at: Coordinates, error_bars: bool, chosen: Chosen = ALL) -> Forecast:
        """`chosen` picks among the frames of the first start, or among the designs."""

    @property
    @abstractmethod
    def outer(self) -> Outer: ...

    @property
    @abstractmethod
    def meshes(self) -> list[Grid | None]:
        """Of each frame, where it has its own."""

    @property
    @abstractmethod
    def captions(self) -> dict[int, str]:
        """Of the frames that a picture may show, in their order."""

    @property
    @abstractmethod
    def account(self) -> Account: ...

    @abstractmethod
    def lines(self) -> Iterator[Line]: ...

    def meshes_of(self, chosen: Chosen) -> list[Grid | None]:
        """Return the `meshes` of the frames that `forecast` gives."""
        return list(np.array(self.meshes, object)[chosen])

    def _forecaster(self, error_bars: bool) -> AbstractForecaster:
        return self.contents.forecaster if error_bars else self.contents.forecaster.means_only()


@dataclass(frozen=True, eq=False)
class SteadyPrediction(AbstractPrediction):
    designs: Designs

    def forecast(self, at: Coordinates, error_bars: bool, chosen: Chosen = ALL) -> Forecast:
        givens = [self.designs.givens[index] for index in np.arange(len(self.meshes))[chosen]]
        starts, forecaster = (
            self.designs._replace(givens=givens).observations(self.contents),
            self._forecaster(error_bars),
        )
        return joined([self.contents.forecast(forecaster, each, np.zeros(1), at) for each in starts])

    @property
    def outer(self) -> Outer:
        parameters, units = pd.DataFrame([each.parameters for each in self.designs.givens]), self.contents.run.units
        about = {
            name: ("trajectory", each.to_numpy(), unit_attributes(units.get(name, "")))
            for name, each in parameters.items()
        }
        return Outer({"trajectory": len(self.meshes)}, {"trajectory": np.arange(len(self.meshes))} | about)

    @property
    def meshes(self) -> list[Grid | None]:
        return [each.mesh for each in self.designs.givens]

    @property
    def captions(self) -> dict[int, str]:
        return {index: f"design {index}" for index in range(len(self.meshes))}

    @property
    def account(self) -> Account:
        return self.designs.account

    def lines(self) -> Iterator[Line]:
        return self.designs.lines(self.contents)


@dataclass(frozen=True, eq=False)
class Prediction(AbstractPrediction):
    readings: Readings
    flags: list[Flags]  # on each start's observations, by field
    analyses: list[Analysis] | None  # by a model that has a core

    @classmethod
    def of(cls, contents: Contents, request: Request, readings: Readings) -> "Prediction":
        all_flags, analyses, forecaster = [], [], contents.forecaster
        for start in readings.starts:
            faults.require_familiar(observations := start.observations, contents, readings.account, request.keep_all)
            if isinstance(forecaster, AbstractFilter):
                analyses.append(_analyse(forecaster, start, contents, request))
                flags = _by_field(analyses[-1].flags, start, contents)
            else:
                flags = faults.wild(observations, contents)
                flags = flags._replace(faults=flags.faults * (not request.keep_all))
                if observations.std is not None:
                    readings.account.note("This model has no error bars, and weighs all readings alike.")
            faults.require_majority(observations, flags, contents)
            faults.count(start, flags, contents, readings.account)
            all_flags.append(flags)
        return cls(contents, request, readings, all_flags, analyses or None)

    def forecast(self, at: Coordinates, error_bars: bool, chosen: Chosen = ALL) -> Forecast:
        starts = self.readings.starts if chosen is ALL else self.readings.starts[:1]
        return self._at_leads([start.timeline.wanted[chosen] for start in starts], at, error_bars)

    def members(self, at: Coordinates) -> Float[np.ndarray, "members frames points fields"]:
        forecaster, count, parts = self.contents.forecaster, self.request.members, []
        assert isinstance(forecaster, AbstractFilter) and self.analyses and count
        for index, (start, analysis) in enumerate(zip(self.readings.starts, self.analyses, strict=True)):
            parts.append(forecaster.members(analysis, start.timeline.wanted, at, count, [self.request.seed, index]))
        members, turning = np.concatenate(parts, axis=1), self.contents.lift.at(at)
        return members if turning is None else turning.projected(members)

    def rates(self, at: Coordinates) -> Frames:
        """Per unit of the dataset's time."""
        stencils = [self._stencil(start, start.timeline.wanted) for start in self.readings.starts]
        means = self._at_leads([leads.ravel().clip(0) for leads, _ in stencils], at, False).mean
        weights = np.array([weights for _, weights in stencils])
        return np.einsum("snt,sntpc->stpc", weights, means.reshape(*weights.shape, *means.shape[1:])).reshape(
            -1, *means.shape[1:]
        )

    @property
    def rejected(self) -> pd.DataFrame:
        return faults.rejected(self.readings.starts, self.flags, self.contents)

    @property
    def state(self) -> SavedState:
        (start,) = self.readings.starts
        now = start.timeline.observed[-1]
        readings = worth_keeping(start.all_observations, now, self.contents.run.dataset["frame_interval"])
        time = float(start.timeline.on_clock(np.array([now]))[0])
        return SavedState(readings, time, start.found.clock, start.givens.parameters, start.found.signed_longitudes)

    @property
    def outer(self) -> Outer:
        starts, unit = self.readings.starts, {"time_unit": self.contents.run.clock.time_unit}
        timelines, sizes = [start.timeline for start in starts], {"time": len(starts[0].timeline.wanted)}

        def coordinate(each: Sequence[np.ndarray], attributes: dict[str, str]) -> tuple[Any, ...]:
            if all(np.array_equal(own, each[0]) for own in each):
                return "time", each[0], attributes
            return ("trajectory", "time"), np.array(each), attributes

        labels = {"trajectory": [each.found.label for each in starts]} if len(starts) > 1 else {}
        if self.contents.run.is_survey:
            return Outer({name: len(each) for name, each in labels.items()}, labels)
        leads = coordinate([(each.wanted - each.origin).round(9) for each in timelines], unit)
        if timelines[0].dates is not None:
            name, times = "date", coordinate([as_stamps(each.dates) for each in timelines], {})
        else:
            name, times = "clock", coordinate([each.on_clock(each.wanted) for each in timelines], {})
        if timelines[0].as_numbers:
            coordinates = {"time": leads} | ({name: times} if name == "date" else {})
        else:
            coordinates = {"time": times, "lead": leads} if times[0] == "time" else {"time": leads, name: times}
        return Outer({name: len(each) for name, each in labels.items()} | sizes, labels | coordinates)

    @property
    def meshes(self) -> list[Grid | None]:
        return [start.givens.mesh for start in self.readings.starts for _ in start.timeline.wanted]

    @property
    def captions(self) -> dict[int, str]:
        from enfpde.report.figures import lead_label  # Matplotlib loads slowly

        if self.contents.run.is_survey:
            return {0: ""}
        timeline, unit = self.readings.starts[0].timeline, self.contents.run.clock.time_unit
        dates = [""] * len(timeline.wanted)
        if timeline.dates is not None:
            hours = " %H:%M" * any(date.hour or date.minute for date in timeline.dates)
            dates = [date.strftime(f"%Y-%m-%d{hours}\n") for date in timeline.dates]
        distinct = np.unique(timeline.wanted, return_index=True)[1]
        return {frame: dates[frame] + lead_label(timeline.wanted[frame] - timeline.origin, unit) for frame in distinct}

    @property
    def account(self) -> Account:
        return self.readings.account

    def lines(self) -> Iterator[Line]:
        return self.readings.lines(self.contents)

    def _stencil(self, start: Start, leads: Leads) -> tuple[np.ndarray, np.ndarray]:
        """Return the leads and the weights from which the rates at some leads follow."""
        schedule = start.observations.conditions.forcing
        first = 0 if self.readings.saved else start.observations.leads[0]
        last = np.inf if schedule is None else schedule.leads[-1]
        return stencil(leads, self.contents.run.dataset["frame_interval"], -np.inf if leads.min() < 0 else first, last)

    def _at_leads(self, leads: list[Leads], at: Coordinates, error_bars: bool) -> Forecast:
        """Of as many starts as there are `leads`."""
        contents, forecaster = self.contents, self._forecaster(error_bars)
        if isinstance(forecaster, AbstractFilter):
            assert self.analyses is not None
            parts = [
                contents.projected(each, at) for each in forecaster.outlooks(self.analyses[: len(leads)], leads, at)
            ]
        else:
            parts = []
            for start, flags, own in zip(self.readings.starts, self.flags, leads, strict=False):
                values = np.where(flags.faults, np.nan, start.observations.values)
                parts.append(contents.forecast(forecaster, start.observations._replace(values=values), own, at))
        return self._require_finite(joined(parts), leads)

    def _require_finite(self, forecast: Forecast, leads: list[Leads]) -> Forecast:
        if (broken := ~np.isfinite(forecast.mean).all(axis=(1, 2))).any():
            raise ComputationError(
                f"The forecast blows up by time {np.concatenate(leads)[broken].min():g}. Ask for earlier times."
            )
        return forecast


def _analyse(forecaster: AbstractFilter, start: Start, contents: Contents, request: Request) -> Analysis:
    since = start.timeline.wanted.min() - request.derivatives * len(NODES) * contents.run.dataset["frame_interval"]
    if start.timeline.rows is not None and not isinstance(forecaster, GaussianFilter):
        since = np.inf  # it gives only the flags here, and answers the rows window by window
    forecaster = replace(forecaster, quality_control=False) if request.keep_all else forecaster
    return forecaster.analyse(contents.lifted(start.all_observations), since)


def _by_field(flags: Flags, start: Start, contents: Contents) -> Flags:
    """Return the flags of the new observations, and of their fields in place of the model's channels."""
    flags = flags.only(slice(len(flags.faults) - len(start.kept), None))
    if turning := contents.lift.at(start.observations.coordinates):
        own = turning.ties.argmax(axis=0)
        flags = Flags(flags.faults[:, own], turning.projected(flags.expected), flags.sizes[:, own])
    return flags._replace(faults=flags.faults * np.isfinite(start.observations.values))


def joined(parts: Sequence[Forecast]) -> Forecast:
    if len(parts) == 1:
        return parts[0]
    means, stds, exact = zip(*parts, strict=True)
    distribution = exact[0] and exact[0]._replace(
        centre=np.concatenate([each.centre for each in exact]), scale=np.concatenate([each.scale for each in exact])
    )
    return Forecast(np.concatenate(means), None if stds[0] is None else np.concatenate(stds), distribution)


def as_stamps(dates: Any) -> np.ndarray:
    """NumPy's dates where the calendar is the everyday one, and cftime's elsewhere."""
    everyday = (
        dates[0].calendar in ("standard", "proleptic_gregorian") and 1678 < min(dates).year <= max(dates).year < 2262
    )
    return np.array([date.isoformat() for date in dates], "datetime64[ns]") if everyday else dates
