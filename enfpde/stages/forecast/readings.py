"""What each forecast of a call starts from: readings on a timeline, after any saved state."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from enfpde.console import notice
from enfpde.data.clock import Clock
from enfpde.data.readers.account import Account
from enfpde.errors import InputError
from enfpde.forecaster import Observations
from enfpde.geometry.grid import Grid
from enfpde.geometry.places import place_numbers
from enfpde.inference.binning import PER_FRAME
from enfpde.models.contents import Contents
from enfpde.report.summary import Line, account_lines, extent, span
from enfpde.stages.forecast.expectations import domain_of
from enfpde.stages.forecast.forcing import Forcings
from enfpde.stages.forecast.found import Found, found_in
from enfpde.stages.forecast.givens import Givens, note_extrapolation
from enfpde.stages.forecast.request import Request
from enfpde.stages.forecast.state import SavedState
from enfpde.stages.forecast.timeline import Timeline

LATE = "too late for the state"


class Start(NamedTuple):
    found: Found
    kept: Int[np.ndarray, " observed"]  # which of those readings the observations are
    left_out: dict[str, Bool[np.ndarray, " readings"]]  # by reason
    observations: Observations
    timeline: Timeline
    givens: Givens


class Readings(NamedTuple):
    starts: list[Start]
    saved: SavedState | None
    account: Account

    @classmethod
    def of(cls, contents: Contents, request: Request, asked: Grid | None) -> Self:
        """`asked` are the points to forecast at, which may show the shape."""
        account, saved = Account(), SavedState.read(request.state, contents) if request.state else None
        if request.observations is None:
            assert saved is not None
            found = [_nothing_since(saved, contents)]
        else:
            found = found_in(request.observations, contents, request.options, account)
        if len(found) > 1 and (request.state or request.save_state):
            raise InputError(f"A state is of one trajectory, and the readings hold {len(found)}. Give one at a time.")
        forcings = Forcings(request.forcing, contents, len(found), account)
        starts = [_start(each, saved, contents, request, asked, account) for each in found]
        for index, start in enumerate(starts):
            conditions = start.observations.conditions._replace(forcing=forcings.schedule(index, start.timeline))
            starts[index] = start._replace(observations=start.observations._replace(conditions=conditions))
        note_extrapolation([start.givens for start in starts], contents, account)
        _mention_clock(found[0].clock, contents)
        return cls(starts, saved, account)

    def lines(self, contents: Contents) -> Iterator[Line]:
        if self.saved and self.saved.clock:
            yield "state", span(np.array([self.saved.time]), self.saved.clock)
        if len(self.starts) > 1:
            yield "starts", f"{len(self.starts):,}"
        if len(coordinates := np.concatenate([start.observations.coordinates for start in self.starts])):
            places, clock = dict(zip(contents.grid.axes, coordinates.T, strict=True)), self.starts[0].found.clock
            times = np.concatenate([start.found.times[start.kept] for start in self.starts])
            yield "readings", f"{len(coordinates):,}, at {extent(places, contents.run.units)}"
            yield "time", span(times, clock) if clock else "none is given"
        if self.account.read:
            yield from account_lines(self.account.record(), contents.run.units)


def _start(
    found: Found, saved: SavedState | None, contents: Contents, request: Request, asked: Grid | None, account: Account
) -> Start:
    usable, inside = np.isfinite(found.values).any(axis=1), contents.grid.contains(found.coordinates)
    if not (saved or np.any(usable & inside)):
        raise InputError(f"No reading has a value inside the run's domain, which is {domain_of(contents)}.")
    left_out = {f"outside the run's domain, {domain_of(contents)}": usable & ~inside}
    times, used = found.times, usable & inside
    if saved:
        now = saved.time_on(found.clock) if len(times) else saved.time
        repeated, late = (used & each for each in _before(saved, now, found, contents))
        account.lose("readings", "the state has their places up to their times", repeated.sum())
        left_out[LATE], used = late, used & ~repeated & ~late
        times = np.append(np.where(used, np.maximum(times, now), now), now)
    for reason, rows in left_out.items():
        account.lose("readings", reason, rows.sum())

    distinct, moments = np.unique(times, return_inverse=True)
    kept = np.flatnonzero(used)
    first = int(moments[kept].min()) if saved and len(kept) else 0
    timeline = Timeline.of(contents.run, distinct, found.clock, request, first)
    # In one order whatever the table's, so that sums round alike.
    kept = kept[np.lexsort((*found.coordinates[kept].T[::-1], timeline.observed[moments[kept]]))]
    leads = timeline.observed[moments[kept]]
    if not saved and timeline.wanted.min() < leads[0] - contents.run.dataset["frame_interval"] / 2:
        raise InputError(f"The first usable reading is at time {leads[0]:g}, after a time that is asked for.")

    givens = found.givens.shaped(contents, asked)
    if saved:
        givens = _as_saved(givens, saved)
    conditions = contents.usual_conditions if saved else givens.conditions(contents)
    parts = found.coordinates[kept], found.values[kept], found.weights[kept], leads
    observations = Observations(*parts, timeline.start, conditions, None if found.std is None else found.std[kept])
    for name, values in zip(contents.run.dataset["fields"], observations.values.T, strict=True):
        account.keep(name, values)
    if found.table and (repeats := pd.DataFrame({"place": place_numbers(parts[0]), "lead": leads}).duplicated().sum()):
        account.note(f"{repeats:,} rows have the place and time of another, and count as further readings of it.")
    return Start(found, kept, left_out, observations, timeline, givens)


def _before(saved: SavedState, now: float, found: Found, contents: Contents) -> tuple[np.ndarray, np.ndarray]:
    """Which readings the state has taken in, and which others are older than it."""
    run, sensors, clock = contents.run, saved.state.sensors, found.clock or Clock()
    leads, reach = (
        run.clock.converted(found.times - now, Clock(clock.time_unit)),
        run.dataset["frame_interval"] / PER_FRAME / 2,
    )
    last = np.append(sensors.leads, -np.inf)[sensors.rows_of(found.coordinates)]
    repeated = leads < last + reach
    return repeated, ~repeated & (leads <= -reach)


def _as_saved(givens: Givens, saved: SavedState) -> Givens:
    for name, value in givens.parameters.items():
        if abs(value - (own := saved.parameters.get(name, np.nan))) > 1e-6 * abs(own):
            raise InputError(f"{name} is {value:g}, but the state was saved with {own:g}. Start again without --state.")
    return givens._replace(parameters=saved.parameters)


def _nothing_since(saved: SavedState, contents: Contents) -> Found:
    at, values, _, times, *_ = Observations.none(
        len(contents.grid.axes), len(contents.lift.fields), contents.usual_conditions
    )
    return Found(
        0, at, values, None, times, times, saved.clock, saved.signed_longitudes, Givens({}, at, pd.DataFrame(), None)
    )


def _mention_clock(clock: Clock | None, contents: Contents) -> None:
    if contents.statistics.climate.cycle.phases and clock is None:
        notice("The observations have no time, so the forecast leaves out the cycle.", style="yellow")
    elif contents.run.clock.epoch and clock and not clock.epoch:
        notice(f"The observations have no dates, so their times count as {contents.run.clock.cf_units}.")
