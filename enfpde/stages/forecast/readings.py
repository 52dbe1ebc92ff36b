"""What each forecast of a call starts from: readings on a timeline, after any saved state."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from enfpde.console import notice
from enfpde.data.clock import Clock
from enfpde.data.readers.account import Account
from enfpde.data.readers.intake.series import Series
from enfpde.errors import InputError
from enfpde.forecaster import Observations
from enfpde.geometry.places import find_places, place_numbers
from enfpde.inference.dynamics import WELL_READ
from enfpde.inference.gaussian_filter import GaussianFilter
from enfpde.models.contents import Contents
from enfpde.report.summary import Line, account_lines, extent, span
from enfpde.stages.forecast.covariates import Covariates, count_doubtful, known_at, maps_in
from enfpde.stages.forecast.expectations import Sites, account_for, domain_of
from enfpde.stages.forecast.forcing import Forcings
from enfpde.stages.forecast.found import Found, found_in
from enfpde.stages.forecast.givens import Givens, note_extrapolation
from enfpde.stages.forecast.request import Request
from enfpde.stages.forecast.state import REMEMBERED_FRAMES, SavedState
from enfpde.stages.forecast.timeline import Timeline

LATE, MISDATED = "too late for the state", "dated far after the other readings"
LONE_LEAD = 2.5  # frames by which a few readings may be ahead of all the others

Mask = Bool[np.ndarray, " readings"]


class Start(NamedTuple):
    found: Found
    kept: Int[np.ndarray, " observed"]  # which of those readings the observations are
    left_out: dict[str, Bool[np.ndarray, " readings"]]  # by reason
    observations: Observations
    timeline: Timeline
    givens: Givens
    earlier: Observations | None  # those of a saved state
    covariates: Covariates | None = None  # at the targets

    @property
    def all_observations(self) -> Observations:
        return self.observations if self.earlier is None else self.observations.after(self.earlier)


class Readings(NamedTuple):
    starts: list[Start]
    saved: SavedState | None
    account: Account

    @classmethod
    def of(cls, contents: Contents, request: Request, sites: Sites | None) -> Self:
        """The `sites` to forecast at may show the shape, and give times and covariates."""
        account = account_for(contents)
        saved = SavedState.read(request.state, contents) if request.state else None
        if not len(request.observations):
            assert saved is not None
            found = [_nothing_since(saved, contents)]
        else:
            nothing = saved and _nothing_since(saved, contents)
            found = found_in(request.observations, contents, request.options, account, nothing)
        if len(found) > 1 and (request.state or request.save_state):
            raise InputError(f"A state is of one trajectory, and the readings hold {len(found)}. Give one at a time.")
        if len(found) > 1 and sites and sites.times is not None:
            raise InputError(
                f"Rows with times are of one trajectory, and the readings hold {len(found)}. Give --times."
            )
        if contents.run.is_survey:
            found = list(map(_without_time, found))
        forcings = Forcings(request, contents, [each.name for each in found], account)
        starts = [_start(each, saved, contents, request, sites, account) for each in found]
        for index, start in enumerate(starts):
            schedule = forcings.schedule(index, start.timeline, start.earlier)
            observations = start.observations._replace(
                conditions=start.observations.conditions._replace(forcing=schedule)
            )
            starts[index] = start._replace(observations=observations)
            if contents.run.dataset["covariates"]:
                starts[index] = _with_covariates(starts[index], forcings.records(index), sites, contents, account)
        note_extrapolation([start.givens for start in starts], contents, account)
        _mention_clock(found[0].clock, contents)
        return cls(starts, saved, account)

    def lines(self, contents: Contents) -> Iterator[Line]:
        if self.saved and self.saved.clock:
            yield "state", span(np.array([self.saved.time]), self.saved.clock)
        if len(self.starts) > 1:
            yield "starts", f"{len(self.starts):,}"
        if len(coordinates := np.concatenate([start.observations.coordinates for start in self.starts])):
            places = dict(zip(contents.grid.axes, coordinates.T, strict=True))
            clock = self.starts[0].found.clock
            times = np.concatenate([start.found.times[start.kept] for start in self.starts])
            yield "readings", f"{len(coordinates):,}, at {extent(places, contents.run.units)}"
            yield "time", span(times, clock) if clock else "none is given"
        if self.account.read:
            yield from account_lines(self.account.record(), contents.run.units)


def _start(
    found: Found, saved: SavedState | None, contents: Contents, request: Request, sites: Sites | None, account: Account
) -> Start:
    usable = np.isfinite(found.values).any(axis=1)
    inside = contents.grid.contains(found.coordinates)
    if not (saved or np.any(usable & inside)):
        raise InputError(f"No reading has a value inside the run's domain, which is {domain_of(contents)}.")
    left_out = {f"outside the run's domain, {domain_of(contents)}": usable & ~inside}
    used = usable & inside
    known_times = np.zeros(0)
    earlier = None
    if saved:
        leads = np.append(saved.readings.leads, 0)
        unit = contents.run.clock.time_unit
        known_times = saved.times_on(found.clock, leads, unit) if len(found.times) or saved.clock else 0 * leads
        ages = _frames_in(known_times[-1] - found.times, found, contents)
        left_out[LATE] = used & (ages > REMEMBERED_FRAMES)
        used &= ~left_out[LATE]
        earlier, repeated = _merge_repeats(saved.readings, found, used, ages, contents)
        account.lose("readings", "the state has them already", repeated.sum())
        used &= ~repeated
    if saved or request.save_state:
        left_out[MISDATED] = used & (found.times > _last_credible_time(found, used, known_times[:-1], contents))
        used &= ~left_out[MISDATED]
    for reason, rows in left_out.items():
        account.lose("readings", reason, rows.sum())

    # With a state, only the readings that are used may move its clock.
    timed = used if saved or request.save_state else np.ones_like(used)
    if contents.run.dataset["covariates"]:  # which rows with no reading may give for the future
        timed = timed & usable
    distinct = np.unique(np.append(found.times[timed], known_times))
    kept = np.flatnonzero(used)
    first = max(found.times[kept].min() if len(kept) else -np.inf, known_times[-1]) if saved else distinct[0]
    if sites and sites.times is not None:
        timeline = Timeline.of_rows(contents.run, distinct, found.clock, sites)
    else:
        timeline = Timeline.of(contents.run, distinct, found.clock, request, int(np.searchsorted(distinct, first)))
    if not (is_gaussian := isinstance(contents.forecaster, GaussianFilter)):
        timeline.require_few_revisions()
    # In one order whatever the table's, so that sums round alike.
    kept = kept[np.lexsort((*found.coordinates[kept].T[::-1], found.times[kept]))]
    leads = timeline.observed[np.searchsorted(distinct, found.times[kept])]
    if earlier is not None:
        known_leads = timeline.observed[np.searchsorted(distinct, known_times)]
        earlier = earlier._replace(leads=known_leads[:-1], conditions=earlier.conditions.later(-known_leads[-1]))
    earliest = 0 if saved else leads[0]
    may_look_back = is_gaussian and timeline.rows is not None
    if timeline.wanted.min() < earliest - contents.run.dataset["frame_interval"] / 2 and not may_look_back:
        raise InputError(f"The first usable reading is at time {earliest:g}, after a time that is asked for.")

    givens = found.givens.shaped(contents, sites and sites.mesh)
    if saved:
        givens = _as_saved(givens, saved)
    conditions = saved.readings.conditions._replace(forcing=None) if saved else givens.conditions(contents)
    parts = found.coordinates[kept], found.values[kept], found.weights[kept], leads
    observations = Observations(*parts, timeline.start, conditions, None if found.std is None else found.std[kept])
    if found.sides is not None:
        observations = observations._replace(sides=found.sides[kept])
    for name, values in zip(contents.run.dataset["fields"], observations.values.T, strict=True):
        account.keep(name, values)
    if found.table and (repeats := pd.DataFrame({"place": place_numbers(parts[0]), "lead": leads}).duplicated().sum()):
        account.note(f"{repeats:,} rows have the place and time of another, and count as further readings of it.")
    return Start(found, kept, left_out, observations, timeline, givens, earlier)


def _without_time(found: Found) -> Found:
    if (count := len(np.unique(found.times))) > 1:
        raise InputError(f"The run is of one survey, but the readings have {count:,} times. Keep one with --select.")
    return found._replace(times=np.zeros(len(found.times)), clock=None)


def _with_covariates(
    start: Start, forcings: list[Series], sites: Sites | None, contents: Contents, account: Account
) -> Start:
    """Return the start with the covariates of its readings, and with a way to find those of the targets."""
    found, timeline, observations = start.found, start.timeline, start.observations
    given = [*found.covariates, *maps_in(forcings, found.clock, contents, account)]
    of_sites = known_at(sites, found.clock, contents, account)
    of_readings = Covariates(contents, found.covariates, [*given, *of_sites])
    at_readings = of_readings.at(found.coordinates, found.times)[start.kept]
    count_doubtful(at_readings, "readings", contents, account)

    covariates = Covariates(contents, of_sites, given)
    conditions = observations.conditions._replace(
        covariates=lambda at, leads: covariates.at(at, timeline.on_clock(leads))
    )
    return start._replace(
        observations=observations._replace(covariates=at_readings, conditions=conditions), covariates=covariates
    )


def _frames_in(spans: Float[np.ndarray, " times"], found: Found, contents: Contents) -> Float[np.ndarray, " times"]:
    """Return spans of time on the readings' clock as numbers of frames."""
    run = contents.run
    clock = found.clock or Clock()
    return run.clock.converted(spans, Clock(clock.time_unit)) / run.dataset["frame_interval"]


def _merge_repeats(
    earlier: Observations, found: Found, used: Mask, ages: Float[np.ndarray, " readings"], contents: Contents
) -> tuple[Observations, Mask]:
    """Return a state's readings without the values that new rows correct, and which new rows only repeat it."""
    earlier_ages = -earlier.leads / contents.run.dataset["frame_interval"]
    match = find_places(
        np.column_stack([found.coordinates, ages.round(3)]),
        np.column_stack([earlier.coordinates, earlier_ages.round(3)]),
    )
    rows = np.flatnonzero(used & (match >= 0))
    given = np.isfinite(found.values[rows])
    values = earlier.values.copy()
    is_news = (given & ~np.isclose(found.values[rows], values[match[rows]], rtol=1e-7, atol=0)).any(axis=1)
    values[match[rows[is_news]]] = np.where(given[is_news], np.nan, values[match[rows[is_news]]])
    return earlier._replace(values=values), np.isin(np.arange(len(used)), rows[~is_news])


def _last_credible_time(found: Found, used: Mask, known_times: np.ndarray, contents: Contents) -> float:
    """Return the time after which rows are misdated: a few that lie well ahead of the network, as a clock's slip does.

    After a real outage, the network returns with about as many readings as it had.
    """
    times = np.sort(np.append(found.times[used], known_times))
    frames = _frames_in(times - times[0], found, contents)
    for gap in np.flatnonzero(np.diff(frames) > LONE_LEAD):
        usual = np.sum(frames[: gap + 1] > frames[gap] - 1)
        if len(frames) - (gap + 1) < WELL_READ * usual:
            return times[gap]
    return np.inf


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
