"""A forecast for a table of targets in which each row has a time of its own."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from enfpde.data.observations import Frames, Leads, Observations
from enfpde.geometry.grid import Coordinates, Grid
from enfpde.geometry.places import place_numbers
from enfpde.inference.forecast import Forecast
from enfpde.inference.forecaster import AbstractForecaster
from enfpde.inference.gaussian_filter import GaussianAnalysis, GaussianFilter
from enfpde.messages.errors import InputError
from enfpde.messages.options import Option
from enfpde.stages.forecast.run.prediction import ALL, Chosen, FrameAxes, Prediction, as_stamps, join_forecasts

WINDOW = 32  # frames of targets that a network answers at once, which bounds its memory
BEFORE = 48  # frames of readings before a window, in which the filter forgets its start
AFTER = 16  # and after it, for the smoother


@dataclass(frozen=True, eq=False)
class RowPrediction(Prediction):
    """The answer is one frame, whose points are the rows. A picture shows whole frames at some of their times."""

    def forecast(self, at: Coordinates, error_bars: bool, chosen: Chosen = ALL) -> Forecast:
        (start,) = self.inputs.starts
        if chosen is ALL:
            return self._at_rows(self._leads, at, error_bars)
        return self._at_leads([start.timeline.wanted[chosen]], at, error_bars)

    def members(self, at: Coordinates) -> Float[np.ndarray, "members 1 rows fields"]:
        forecaster = self.fitted.forecaster
        request = self.request
        if not isinstance(forecaster, GaussianFilter):
            raise InputError(
                f"A network draws members in whole frames. Give {Option.TIMES}, or leave out {Option.MEMBERS}."
            )
        members = forecaster.members_of_rows(self._analysis, self._leads, at, request.members or 0, [request.seed, 0])
        turning = self.fitted.lift.at(at)
        return members if turning is None else turning.projected(members)

    def rates(self, at: Coordinates) -> Frames:
        leads, weights = self._stencil(self.inputs.starts[0], self._leads)
        means = [self._at_rows(own, at, False).mean for own in leads]
        return np.einsum("nr,ntrc->trc", weights, means)

    @property
    def frame_axes(self) -> FrameAxes:
        timeline = self.inputs.starts[0].timeline
        times = timeline.on_clock(timeline.wanted) if timeline.dates is None else as_stamps(timeline.dates)
        return FrameAxes({}, {"time": ("row", times[timeline.rows])})

    def meshes_of(self, chosen: Chosen) -> list[Grid | None]:
        return self.meshes[:1] if chosen is ALL else super().meshes_of(chosen)

    @property
    def _leads(self) -> Leads:
        timeline = self.inputs.starts[0].timeline
        return timeline.wanted[timeline.rows]

    @property
    def _analysis(self) -> GaussianAnalysis:
        analysis = self.analyses and self.analyses[0]
        assert isinstance(analysis, GaussianAnalysis)
        return analysis

    def _at_leads(self, leads: list[Leads], at: Coordinates, error_bars: bool) -> Forecast:
        return join_forecasts([self._at_rows(np.full(len(at), lead), at, error_bars) for lead in leads[0]])

    def _at_rows(self, leads: Leads, at: Coordinates, error_bars: bool) -> Forecast:
        fitted = self.fitted
        forecaster = self._forecaster(error_bars)
        if isinstance(forecaster, GaussianFilter):
            found = forecaster.outlook_of_rows(self._analysis, leads, at)
        else:
            (start,) = self.inputs.starts
            sound = start.observations._replace(
                values=np.where(self.flags[0].faults, np.nan, start.observations.values)
            )
            observations = sound if start.earlier is None else sound.after(start.earlier)
            found = forecast_rows(forecaster, fitted.lifted(observations), leads, at)
        return self._require_finite(fitted.projected(found, at), [leads.max(keepdims=True)])


def forecast_rows(
    forecaster: AbstractForecaster, observations: Observations, leads: Leads, at: Coordinates
) -> Forecast:
    """Answer rows with any model, in frames. It reads a window at a time, so that a record may be of any length."""
    interval = forecaster.normaliser.study_area.frame_interval
    windows = np.floor(leads / (WINDOW * interval))
    order = np.argsort(windows, kind="stable")
    parts = []
    for rows in np.split(order, np.flatnonzero(np.diff(windows[order])) + 1):
        times, time = np.unique(leads[rows], return_inverse=True)
        place = place_numbers(at[rows])
        latest = observations.leads[observations.leads <= times[0]].max(initial=observations.leads.min())
        near = (observations.leads >= latest - BEFORE * interval) & (observations.leads <= times[-1] + AFTER * interval)
        frames = forecaster.forecast(observations.only(near), times, at[rows[np.unique(place, return_index=True)[1]]])
        parts.append(_pick(frames, time[:, None], place[:, None]))
    return _pick(join_forecasts(parts), np.argsort(order)[None], np.zeros((1, 1), int))


def _pick(forecast: Forecast, frames: Int[np.ndarray, "_ _"], points: Int[np.ndarray, "_ _"]) -> Forecast:
    """Return the values of a forecast at pairs of a frame and a point."""
    mean, std, exact = forecast
    exact = exact and exact._replace(centre=exact.centre[frames, points], scale=exact.scale[frames, points])
    return Forecast(mean[frames, points], None if std is None else std[frames, points], exact)
