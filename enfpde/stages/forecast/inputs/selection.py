"""Which readings of a file a forecast uses. It leaves out those that lie outside, come too late or are misdated."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from enfpde.data.clock import Clock
from enfpde.data.observations import Observations
from enfpde.data.readers.account import Account
from enfpde.geometry.places import find_places
from enfpde.inference.dynamics import WELL_READ
from enfpde.messages.errors import InputError
from enfpde.models.fitted_run import FittedRun
from enfpde.stages.forecast.inputs.expectations import describe_domain
from enfpde.stages.forecast.inputs.readings import TrajectoryReadings
from enfpde.stages.forecast.state import REMEMBERED_FRAMES, SavedState

LATE = "too late for the state"
MISDATED = "dated far after the other readings"
LONE_LEAD = 2.5  # frames by which a few readings may be ahead of all the others, as the first of a new hour are

Mask = Bool[np.ndarray, " readings"]
Times = Float[np.ndarray, " times"]


class ChosenReadings(NamedTuple):
    """The readings that are used, and what a saved state adds to them."""

    used: Mask
    left_out: dict[str, Mask]  # by reason
    earlier: Observations | None  # the state's readings, without those that new rows correct
    state_times: Times  # on the file's clock: that of each earlier reading, and last the state's own


def choose_readings(
    readings: TrajectoryReadings, saved: SavedState | None, keeps_state: bool, fitted: FittedRun, account: Account
) -> ChosenReadings:
    """Choose the readings to use, and count the others. A forecast `keeps_state` if it reads one or saves one."""
    has_value = np.isfinite(readings.observations.values).any(axis=1)
    inside = fitted.grid.contains(readings.observations.coordinates)
    used = has_value & inside
    if not (saved or used.any()):
        raise InputError(f"No reading has a value inside the run's domain, which is {describe_domain(fitted)}.")
    left_out = {f"outside the run's domain, {describe_domain(fitted)}": has_value & ~inside}

    earlier = None
    state_times = np.zeros(0)
    if saved:
        state_times = _times_of_state(saved, readings, fitted)
        ages = _in_frames(state_times[-1] - readings.times, readings.clock, fitted)
        left_out[LATE] = used & (ages > REMEMBERED_FRAMES)
        used &= ~left_out[LATE]
        earlier, repeated = _merge_repeats(saved.readings, readings.observations, used, ages, fitted)
        account.lose("readings", "the state has them already", repeated.sum())
        used &= ~repeated
    if keeps_state:
        all_times = np.append(readings.times[used], state_times[:-1])
        left_out[MISDATED] = used & (readings.times > _last_credible_time(all_times, readings.clock, fitted))
        used &= ~left_out[MISDATED]
    for reason, rows in left_out.items():
        account.lose("readings", reason, rows.sum())
    return ChosenReadings(used, left_out, earlier, state_times)


def _times_of_state(saved: SavedState, readings: TrajectoryReadings, fitted: FittedRun) -> Times:
    leads = np.append(saved.readings.leads, 0)
    if not len(readings.times) and saved.clock is None:  # there is no time on either side
        return np.zeros_like(leads)
    return saved.times_on(readings.clock, leads, fitted.run.clock.time_unit)


def _in_frames(spans: Times, clock: Clock | None, fitted: FittedRun) -> Times:
    """Return spans of time on the readings' clock as numbers of frames."""
    unit = (clock or Clock()).time_unit
    return fitted.run.clock.converted(spans, Clock(unit)) / fitted.run.dataset["frame_interval"]


def _merge_repeats(
    earlier: Observations, new: Observations, used: Mask, ages: Times, fitted: FittedRun
) -> tuple[Observations, Mask]:
    """Return a state's readings without the values that new rows correct, and which new rows only repeat it."""
    earlier_ages = -earlier.leads / fitted.run.dataset["frame_interval"]
    matches = find_places(
        np.column_stack([new.coordinates, ages.round(3)]),
        np.column_stack([earlier.coordinates, earlier_ages.round(3)]),
    )
    rows = np.flatnonzero(used & (matches >= 0))
    given = np.isfinite(new.values[rows])
    differs = ~np.isclose(new.values[rows], earlier.values[matches[rows]], rtol=1e-7, atol=0)
    is_correction = (given & differs).any(axis=1)

    values = earlier.values.copy()
    corrected = matches[rows[is_correction]]
    values[corrected] = np.where(given[is_correction], np.nan, values[corrected])
    repeated = np.zeros(len(used), bool)
    repeated[rows[~is_correction]] = True
    return earlier._replace(values=values), repeated


def _last_credible_time(times: Times, clock: Clock | None, fitted: FittedRun) -> float:
    """Return the time after which rows are misdated: a few that lie well ahead of the network, as a clock's slip does.

    After a real outage, the network returns with about as many readings as it had.
    """
    times = np.sort(times)
    frames = _in_frames(times - times[0], clock, fitted)
    for gap in np.flatnonzero(np.diff(frames) > LONE_LEAD):
        in_last_frame = np.sum(frames[: gap + 1] > frames[gap] - 1)
        after_gap = len(frames) - (gap + 1)
        if after_gap < WELL_READ * in_last_frame:
            return times[gap]
    return np.inf
