"""The forecasts of one call, ready to be decoded at any points: from readings, or for the designs of a steady study."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from enfpde.data.clock import as_stamps
from enfpde.data.observations import Frames, Leads, Observations
from enfpde.data.readers.account import Account
from enfpde.data.units import unit_attributes
from enfpde.geometry.grid import Coordinates, Grid
from enfpde.inference.filtering import AbstractFilter, Analysis
from enfpde.inference.forecast import Forecast
from enfpde.inference.forecaster import AbstractForecaster
from enfpde.inference.gaussian_filter import GaussianFilter
from enfpde.inference.quality_control import Flags
from enfpde.messages.errors import ComputationError
from enfpde.models.fitted_run import FittedRun
from enfpde.report.summary import Line
from enfpde.stages.forecast.inputs.starts import Inputs, Start
from enfpde.stages.forecast.inputs.steady import Designs
from enfpde.stages.forecast.request import Request
from enfpde.stages.forecast.run import faults
from enfpde.stages.forecast.run.derivatives import NODES, stencil
from enfpde.stages.forecast.state import SavedState, readings_to_keep

Chosen = Int[np.ndarray, " frames"] | slice
ALL = slice(None)


class FrameAxes(NamedTuple):
    """The dimensions of a result that are not of space, with their coordinates."""

    sizes: dict[Any, int]
    coordinates: dict[str, Any]


@dataclass(frozen=True, eq=False)
class AbstractPrediction(ABC):
    """A prediction has frames: the times of one start after those of another, or else the designs."""

    fitted: FittedRun
    request: Request

    @abstractmethod
    def forecast(self, at: Coordinates, error_bars: bool, chosen: Chosen = ALL) -> Forecast:
        """Return all the frames at some points, or the `chosen` ones of the first start or of the designs."""

    @property
    @abstractmethod
    def frame_axes(self) -> FrameAxes: ...

    @property
    @abstractmethod
    def meshes(self) -> list[Grid | None]:
        """The mesh of each frame, or None for one that has none of its own."""

    @property
    @abstractmethod
    def captions(self) -> dict[int, str]:
        """The caption of each frame that a picture may show, in the order of time."""

    @property
    @abstractmethod
    def account(self) -> Account: ...

    @abstractmethod
    def lines(self) -> Iterator[Line]: ...

    def meshes_of(self, chosen: Chosen) -> list[Grid | None]:
        """Return the `meshes` of the frames that `forecast` gives."""
        return list(np.array(self.meshes, object)[chosen])

    def _forecaster(self, error_bars: bool) -> AbstractForecaster:
        return self.fitted.forecaster if error_bars else self.fitted.forecaster.means_only()


@dataclass(frozen=True, eq=False)
class SteadyPrediction(AbstractPrediction):
    """The fields of a steady study's designs."""

    designs: Designs

    def forecast(self, at: Coordinates, error_bars: bool, chosen: Chosen = ALL) -> Forecast:
        fitted = self.fitted
        forecaster = self._forecaster(error_bars)
        parts = []
        for index in np.arange(len(self.designs.setups))[chosen]:
            conditions = self.designs.setups[index].conditions(fitted)
            no_readings = Observations.none(len(fitted.grid.axes), len(fitted.lift.fields), conditions)
            parts.append(fitted.forecast(forecaster, no_readings, np.zeros(1), at))
        return join_forecasts(parts)

    @property
    def frame_axes(self) -> FrameAxes:
        parameters = pd.DataFrame([setup.parameters for setup in self.designs.setups])
        coordinates: dict[str, Any] = {"trajectory": np.arange(len(self.designs.setups))}
        for name, values in parameters.items():
            coordinates[name] = "trajectory", values.to_numpy(), unit_attributes(self.fitted.run.units.get(name, ""))
        return FrameAxes({"trajectory": len(self.designs.setups)}, coordinates)

    @property
    def meshes(self) -> list[Grid | None]:
        return [each.mesh for each in self.designs.setups]

    @property
    def captions(self) -> dict[int, str]:
        return {index: f"design {index}" for index in range(len(self.meshes))}

    @property
    def account(self) -> Account:
        return self.designs.account

    def lines(self) -> Iterator[Line]:
        return self.designs.lines(self.fitted)


@dataclass(frozen=True, eq=False)
class Prediction(AbstractPrediction):
    """The forecasts from the readings of each start."""

    inputs: Inputs
    flags: list[Flags]  # on each start's observations, by field
    analyses: list[Analysis] | None  # by a model that has a core

    @classmethod
    def analyse(cls, fitted: FittedRun, request: Request, inputs: Inputs) -> "Prediction":
        """Check the readings of each start, and run the filter over them if the model has one."""
        forecaster = fitted.forecaster
        all_flags = []
        analyses = []
        for start in inputs.starts:
            faults.require_familiar(start.observations, fitted, inputs.account, request.keep_all)
            if isinstance(forecaster, AbstractFilter):
                analyses.append(_analyse(forecaster, start, fitted, request))
                flags = _by_field(analyses[-1].flags, start, fitted)
            else:
                flags = faults.flag_wild_values(start.observations, fitted)
                if request.keep_all:
                    flags = flags._replace(faults=np.zeros_like(flags.faults))
                if start.observations.std is not None:
                    inputs.account.note("This model has no error bars, and weighs all readings alike.")
            faults.require_majority(start.observations, flags, fitted)
            faults.count_flags(start, flags, fitted, inputs.account)
            all_flags.append(flags)
        return cls(fitted, request, inputs, all_flags, analyses or None)

    def forecast(self, at: Coordinates, error_bars: bool, chosen: Chosen = ALL) -> Forecast:
        starts = self.inputs.starts if chosen is ALL else self.inputs.starts[:1]
        return self._at_leads([start.timeline.wanted[chosen] for start in starts], at, error_bars)

    def members(self, at: Coordinates) -> Float[np.ndarray, "members frames points fields"]:
        """Draw coherent fields from the forecast of each start."""
        forecaster = self.fitted.forecaster
        count = self.request.members
        parts = []
        assert isinstance(forecaster, AbstractFilter) and self.analyses and count
        for index, (start, analysis) in enumerate(zip(self.inputs.starts, self.analyses, strict=True)):
            parts.append(forecaster.members(analysis, start.timeline.wanted, at, count, [self.request.seed, index]))
        members = np.concatenate(parts, axis=1)
        turning = self.fitted.lift.at(at)
        return members if turning is None else turning.projected(members)

    def rates(self, at: Coordinates) -> Frames:
        """Return the rate of change of the mean in each frame, per unit of the dataset's time."""
        stencils = [self._stencil(start, start.timeline.wanted) for start in self.inputs.starts]
        weights = np.array([weights for _, weights in stencils])  # by start, node and time
        means = self._at_leads([leads.ravel().clip(0) for leads, _ in stencils], at, error_bars=False).mean
        frame_shape = means.shape[1:]
        rates = np.einsum("snt,sntpc->stpc", weights, means.reshape(*weights.shape, *frame_shape))
        return rates.reshape(-1, *frame_shape)

    @property
    def rejected(self) -> pd.DataFrame:
        """The table of the readings that were not used."""
        return faults.rejected(self.inputs.starts, self.flags, self.fitted)

    @property
    def state(self) -> SavedState:
        """The state from which the next forecast can go on."""
        (start,) = self.inputs.starts
        now = start.timeline.observed[-1]
        inputs = readings_to_keep(start.all_observations, now, self.fitted.run.dataset["frame_interval"])
        time = float(start.timeline.on_clock(np.array([now]))[0])
        return SavedState(inputs, time, start.as_read.clock, start.setup.parameters, start.as_read.signed_longitudes)

    @property
    def frame_axes(self) -> FrameAxes:
        starts = self.inputs.starts
        sizes = {}
        coordinates: dict[str, Any] = {}
        if len(starts) > 1:
            sizes["trajectory"] = len(starts)
            coordinates["trajectory"] = [start.as_read.label for start in starts]
        if not self.fitted.run.is_survey:
            sizes["time"] = len(starts[0].timeline.wanted)
            coordinates |= self._time_coordinates()
        return FrameAxes(sizes, coordinates)

    def _time_coordinates(self) -> dict[str, Any]:
        """Return the leads, and the times on the readings' clock. `time` is whichever of them the user asked in."""
        timelines = [start.timeline for start in self.inputs.starts]
        unit = {"time_unit": self.fitted.run.clock.time_unit}
        leads = _time_coordinate([(each.wanted - each.origin).round(9) for each in timelines], unit)
        has_dates = timelines[0].dates is not None
        if has_dates:
            times = _time_coordinate([as_stamps(each.dates) for each in timelines], {})
        else:
            times = _time_coordinate([each.on_clock(each.wanted) for each in timelines], {})
        if timelines[0].as_numbers:
            return {"time": leads, "date": times} if has_dates else {"time": leads}
        if times[0] == "time":  # all the starts share them
            return {"time": times, "lead": leads}
        return {"time": leads, "date" if has_dates else "clock": times}

    @property
    def meshes(self) -> list[Grid | None]:
        return [start.setup.mesh for start in self.inputs.starts for _ in start.timeline.wanted]

    @property
    def captions(self) -> dict[int, str]:
        from enfpde.report.figures import lead_label  # Matplotlib loads slowly

        if self.fitted.run.is_survey:
            return {0: ""}
        timeline = self.inputs.starts[0].timeline
        unit = self.fitted.run.clock.time_unit
        dates = [""] * len(timeline.wanted)
        if timeline.dates is not None:
            hours = " %H:%M" if any(date.hour or date.minute for date in timeline.dates) else ""
            dates = [date.strftime(f"%Y-%m-%d{hours}\n") for date in timeline.dates]
        distinct = np.unique(timeline.wanted, return_index=True)[1]
        return {frame: dates[frame] + lead_label(timeline.wanted[frame] - timeline.origin, unit) for frame in distinct}

    @property
    def account(self) -> Account:
        return self.inputs.account

    def lines(self) -> Iterator[Line]:
        return self.inputs.lines(self.fitted)

    def _stencil(self, start: Start, leads: Leads) -> tuple[np.ndarray, np.ndarray]:
        """Return the leads and the weights from which the rates at some leads follow."""
        schedule = start.observations.conditions.forcing
        first = 0 if self.inputs.saved else start.observations.leads[0]
        last = np.inf if schedule is None else schedule.leads[-1]
        return stencil(leads, self.fitted.run.dataset["frame_interval"], -np.inf if leads.min() < 0 else first, last)

    def _at_leads(self, leads: list[Leads], at: Coordinates, error_bars: bool) -> Forecast:
        """Return the forecasts of the first starts, each at its own `leads`."""
        fitted = self.fitted
        forecaster = self._forecaster(error_bars)
        if isinstance(forecaster, AbstractFilter):
            assert self.analyses is not None
            parts = [fitted.projected(each, at) for each in forecaster.outlooks(self.analyses[: len(leads)], leads, at)]
        else:
            parts = []
            for start, flags, own in zip(self.inputs.starts, self.flags, leads, strict=False):
                values = np.where(flags.faults, np.nan, start.observations.values)
                parts.append(fitted.forecast(forecaster, start.observations._replace(values=values), own, at))
        return self._require_finite(join_forecasts(parts), leads)

    def _require_finite(self, forecast: Forecast, leads: list[Leads]) -> Forecast:
        if (broken := ~np.isfinite(forecast.mean).all(axis=(1, 2))).any():
            raise ComputationError(
                f"The forecast blows up by time {np.concatenate(leads)[broken].min():g}. Ask for earlier times."
            )
        return forecast


def _analyse(forecaster: AbstractFilter, start: Start, fitted: FittedRun, request: Request) -> Analysis:
    """Run the filter over a start's readings. It keeps what it needs to answer any lead from `since` on."""
    since = start.timeline.wanted.min()
    if request.derivatives:  # whose differences reach back
        since -= len(NODES) * fitted.run.dataset["frame_interval"]
    if start.timeline.rows is not None and not isinstance(forecaster, GaussianFilter):
        since = np.inf  # it gives only the flags here, and answers the rows window by window
    if request.keep_all:
        forecaster = replace(forecaster, quality_control=False)
    return forecaster.analyse(fitted.lifted(start.all_observations), since)


def _by_field(flags: Flags, start: Start, fitted: FittedRun) -> Flags:
    """Return the flags of the new observations, and of their fields in place of the model's channels."""
    flags = flags.only(slice(len(flags.faults) - len(start.kept), None))
    if turning := fitted.lift.at(start.observations.coordinates):
        own = turning.ties.argmax(axis=0)
        flags = Flags(flags.faults[:, own], turning.projected(flags.expected), flags.sizes[:, own])
    return flags._replace(faults=flags.faults * np.isfinite(start.observations.values))


def join_forecasts(parts: Sequence[Forecast]) -> Forecast:
    """Return one forecast that has the frames of all the parts."""
    if len(parts) == 1:
        return parts[0]
    means, stds, distributions = zip(*parts, strict=True)
    std = None if stds[0] is None else np.concatenate(stds)
    if distributions[0] is None:
        return Forecast(np.concatenate(means), std)
    centre = np.concatenate([each.centre for each in distributions])
    scale = np.concatenate([each.scale for each in distributions])
    return Forecast(np.concatenate(means), std, distributions[0]._replace(centre=centre, scale=scale))


def _time_coordinate(of_starts: Sequence[np.ndarray], attributes: dict[str, str]) -> tuple[Any, ...]:
    """Return a coordinate along time, which also runs along the trajectories if the starts differ in it."""
    if all(np.array_equal(own, of_starts[0]) for own in of_starts):
        return "time", of_starts[0], attributes
    return ("trajectory", "time"), np.array(of_starts), attributes
