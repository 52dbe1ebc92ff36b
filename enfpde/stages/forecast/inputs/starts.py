"""What each forecast of a call starts from: readings on a timeline, after any saved state."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Int

from enfpde.data.clock import Clock
from enfpde.data.observations import Observations
from enfpde.data.readers.account import Account
from enfpde.data.readers.intake.series import Series
from enfpde.geometry.places import place_numbers
from enfpde.inference.gaussian_filter import GaussianFilter
from enfpde.messages.console import notice
from enfpde.messages.errors import InputError
from enfpde.messages.options import Option
from enfpde.models.fitted_run import FittedRun
from enfpde.report.summary import Line, account_lines, extent, span
from enfpde.stages.forecast.inputs.covariates import (
    Covariates,
    covariates_of_targets,
    maps_in,
    note_unfamiliar_covariates,
)
from enfpde.stages.forecast.inputs.expectations import account_for
from enfpde.stages.forecast.inputs.forcing import Forcings
from enfpde.stages.forecast.inputs.readings import TrajectoryReadings, read_trajectories
from enfpde.stages.forecast.inputs.selection import Mask, Times, choose_readings
from enfpde.stages.forecast.inputs.setup import CaseSetup, note_extrapolation
from enfpde.stages.forecast.inputs.targets import Targets
from enfpde.stages.forecast.inputs.timeline import Timeline
from enfpde.stages.forecast.request import Request
from enfpde.stages.forecast.state import SavedState


class Start(NamedTuple):
    """All that the forecast of one trajectory starts from."""

    as_read: TrajectoryReadings
    kept: Int[np.ndarray, " observed"]  # which of those readings the observations are
    left_out: dict[str, Mask]  # the others, by reason
    observations: Observations
    timeline: Timeline
    setup: CaseSetup
    earlier: Observations | None  # those of a saved state
    covariates: Covariates | None = None  # at the targets

    @property
    def all_observations(self) -> Observations:
        return self.observations if self.earlier is None else self.observations.after(self.earlier)


class Inputs(NamedTuple):
    """The starts of one call, with the account of the files that they are from."""

    starts: list[Start]
    saved: SavedState | None
    account: Account

    @classmethod
    def read(cls, fitted: FittedRun, request: Request, targets: Targets | None) -> Self:
        """Read the request's files. The `targets` may show the shape, and give times and covariates."""
        account = account_for(fitted)
        saved = SavedState.read(request.state, fitted) if request.state else None
        trajectories = _trajectories(saved, fitted, request, targets, account)
        forcings = Forcings(request, fitted, [each.name for each in trajectories], account)
        starts = []
        for index, readings in enumerate(trajectories):
            start = _start(readings, saved, fitted, request, targets, account)
            schedule = forcings.schedule(index, start.timeline, start.earlier)
            conditions = start.observations.conditions._replace(forcing=schedule)
            start = start._replace(observations=start.observations._replace(conditions=conditions))
            if fitted.run.dataset["covariates"]:
                start = _with_covariates(start, forcings.records(index), targets, fitted, account)
            starts.append(start)
        note_extrapolation([start.setup for start in starts], fitted, account)
        _mention_clock(trajectories[0].clock, fitted)
        return cls(starts, saved, account)

    def lines(self, fitted: FittedRun) -> Iterator[Line]:
        """Describe the inputs to the user."""
        if self.saved and self.saved.clock:
            yield "state", span(np.array([self.saved.time]), self.saved.clock)
        if len(self.starts) > 1:
            yield "starts", f"{len(self.starts):,}"
        coordinates = np.concatenate([start.observations.coordinates for start in self.starts])
        if len(coordinates):
            places = dict(zip(fitted.grid.axes, coordinates.T, strict=True))
            clock = self.starts[0].as_read.clock
            times = np.concatenate([start.as_read.times[start.kept] for start in self.starts])
            yield "readings", f"{len(coordinates):,}, at {extent(places, fitted.run.units)}"
            yield "time", span(times, clock) if clock else "none is given"
        if self.account.read:
            yield from account_lines(self.account.record(), fitted.run.units)


def _trajectories(
    saved: SavedState | None, fitted: FittedRun, request: Request, targets: Targets | None, account: Account
) -> list[TrajectoryReadings]:
    no_readings = None if saved is None else _no_readings(saved, fitted)
    if no_readings and not len(request.observations):
        trajectories = [no_readings]
    else:
        trajectories = read_trajectories(request.observations, fitted, request.options, account, no_readings)
    count = len(trajectories)
    if count > 1 and (request.state or request.save_state):
        raise InputError(f"A state is of one trajectory, and the readings hold {count}. Give one at a time.")
    if count > 1 and targets and targets.times is not None:
        raise InputError(f"Rows with times are of one trajectory, and the readings hold {count}. Give {Option.TIMES}.")
    return list(map(_without_time, trajectories)) if fitted.run.is_survey else trajectories


def _start(
    readings: TrajectoryReadings,
    saved: SavedState | None,
    fitted: FittedRun,
    request: Request,
    targets: Targets | None,
    account: Account,
) -> Start:
    """Choose the readings of one trajectory, and lay them and the state's on one timeline."""
    keeps_state = bool(saved or request.save_state)
    used, left_out, earlier, state_times = choose_readings(readings, saved, keeps_state, fitted, account)
    times = np.unique(np.append(_times_that_count(readings, used, keeps_state, fitted), state_times))
    first = times[0]
    if saved:  # late rows must not move the time from which the user counts
        first = max(readings.times[used].min(), state_times[-1]) if used.any() else state_times[-1]
    if targets and targets.times is not None:
        timeline = Timeline.of_rows(fitted.run, times, readings.clock, targets)
    else:
        timeline = Timeline.of(fitted.run, times, readings.clock, request, int(np.searchsorted(times, first)))

    kept = _in_order(readings, used)
    leads = timeline.observed[np.searchsorted(times, readings.times[kept])]
    _require_answerable(timeline, 0 if saved else leads[0], fitted)
    if earlier is not None:
        state_leads = timeline.observed[np.searchsorted(times, state_times)]
        earlier = earlier._replace(leads=state_leads[:-1], conditions=earlier.conditions.later(-state_leads[-1]))

    setup = readings.setup.with_shape(fitted, targets.mesh if targets else None)
    if saved:
        setup = _as_saved(setup, saved)
        conditions = saved.readings.conditions._replace(forcing=None)
    else:
        conditions = setup.conditions(fitted)
    observations = readings.observations.only(kept)._replace(leads=leads, start=timeline.start, conditions=conditions)
    for name, values in zip(fitted.run.dataset["fields"], observations.values.T, strict=True):
        account.keep(name, values)
    if readings.table:
        _note_repeats(observations, account)
    return Start(readings, kept, left_out, observations, timeline, setup, earlier)


def _times_that_count(readings: TrajectoryReadings, used: Mask, keeps_state: bool, fitted: FittedRun) -> Times:
    """Return the times of those rows from which the user's times and leads may count."""
    if keeps_state:  # whose clock only the readings that are used may move
        return readings.times[used]
    if fitted.run.dataset["covariates"]:  # which rows with no reading may give for the future
        return readings.times[np.isfinite(readings.observations.values).any(axis=1)]
    return readings.times


def _in_order(readings: TrajectoryReadings, used: Mask) -> Int[np.ndarray, " observed"]:
    """Return the used rows by time and place, so that sums round alike whatever the order of the table."""
    rows = np.flatnonzero(used)
    places = readings.observations.coordinates[rows]
    return rows[np.lexsort((*places.T[::-1], readings.times[rows]))]


def _require_answerable(timeline: Timeline, first_lead: float, fitted: FittedRun) -> None:
    is_gaussian = isinstance(fitted.forecaster, GaussianFilter)
    if not is_gaussian:
        timeline.require_few_revisions()
    may_look_back = is_gaussian and timeline.rows is not None
    if timeline.wanted.min() < first_lead - fitted.run.dataset["frame_interval"] / 2 and not may_look_back:
        raise InputError(f"The first usable reading is at time {first_lead:g}, after a time that is asked for.")


def _note_repeats(observations: Observations, account: Account) -> None:
    keys = pd.DataFrame({"place": place_numbers(observations.coordinates), "lead": observations.leads})
    if repeats := keys.duplicated().sum():
        account.note(f"{repeats:,} rows have the place and time of another, and count as further readings of it.")


def _with_covariates(
    start: Start, forcings: list[Series], targets: Targets | None, fitted: FittedRun, account: Account
) -> Start:
    """Return the start with the covariates of its readings, and with a way to find those of the targets."""
    readings = start.as_read
    from_inputs = [*readings.covariates, *maps_in(forcings, readings.clock, fitted, account)]
    from_targets = covariates_of_targets(targets, readings.clock, fitted, account)
    of_readings = Covariates(fitted, readings.covariates, [*from_inputs, *from_targets])
    at_readings = of_readings.at(readings.observations.coordinates, readings.times)[start.kept]
    note_unfamiliar_covariates(at_readings, "readings", fitted, account)

    of_targets = Covariates(fitted, from_targets, from_inputs)
    conditions = start.observations.conditions._replace(
        covariates=lambda at, leads: of_targets.at(at, start.timeline.on_clock(leads))
    )
    observations = start.observations._replace(covariates=at_readings, conditions=conditions)
    return start._replace(observations=observations, covariates=of_targets)


def _without_time(readings: TrajectoryReadings) -> TrajectoryReadings:
    if (count := len(np.unique(readings.times))) > 1:
        raise InputError(
            f"The run is of one survey, but the readings have {count:,} times. Keep one with {Option.SELECT}."
        )
    observations = readings.observations._replace(leads=np.zeros(len(readings.times)))
    return replace(readings, observations=observations, clock=None)


def _as_saved(setup: CaseSetup, saved: SavedState) -> CaseSetup:
    """Return the setup with the state's parameters, which new readings may repeat but not change."""
    for name, value in setup.parameters.items():
        stored = saved.parameters.get(name, np.nan)
        if abs(value - stored) > 1e-6 * abs(stored):
            raise InputError(
                f"{name} is {value:g}, but the state was saved with {stored:g}. Start again without {Option.STATE}."
            )
    return setup._replace(parameters=saved.parameters)


def _no_readings(saved: SavedState, fitted: FittedRun) -> TrajectoryReadings:
    """Return the new readings of a forecast that goes on from its state alone."""
    observations = Observations.none(len(fitted.grid.axes), len(fitted.lift.fields), fitted.usual_conditions)
    setup = CaseSetup({}, observations.coordinates, pd.DataFrame(), None)
    return TrajectoryReadings(observations, saved.clock, saved.signed_longitudes, setup)


def _mention_clock(clock: Clock | None, fitted: FittedRun) -> None:
    if fitted.statistics.climate.cycle.phases and clock is None:
        notice("The observations have no time, so the forecast leaves out the cycle.", style="yellow")
    elif fitted.run.clock.epoch and clock and not clock.epoch:
        notice(f"The observations have no dates, so their times count as {fitted.run.clock.cf_units}.")
