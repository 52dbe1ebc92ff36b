"""A saved state: the readings that still bear on the next forecast. docs/formats.md describes the file.

It holds them as they were read, and nothing of the model. So it takes late rows, and serves any later fit.
"""

import json
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from enfpde.configuration.settings import Tree
from enfpde.data.clock import Clock
from enfpde.data.observations import OPTIONAL_PARTS, Conditions, Observations, Schedule
from enfpde.inference.window import still_relevant
from enfpde.messages.errors import DamageError, InputError
from enfpde.messages.options import Option
from enfpde.models.fitted_run import FittedRun
from enfpde.stages.forecast.state.migration import readings_of_version_2
from enfpde.training.checkpoints import open_leaves, restore_leaves, save_leaves
from enfpde.workspace.migrations import FORMAT_VERSION

REMEMBERED_FRAMES = 48  # two days of hourly readings, within which late rows still count


class SavedState(NamedTuple):
    """The recent readings of one trajectory, from which a later forecast goes on."""

    readings: Observations  # of the fields. Their leads, and those of any forcing, count from `time`.
    time: float  # of the last reading
    clock: Clock | None  # of the readings, or None if they had no time
    parameters: dict[str, float]
    signed_longitudes: bool

    @classmethod
    def read(cls, path: Path, fitted: FittedRun) -> Self:
        about, arrays = _read(path)
        if about["format_version"] > 2 and about["holds"] != _what_it_holds(fitted):
            raise InputError(
                f"{path} was saved by {about['run']}, whose fields, axes, drivers or units are not those of "
                f"{fitted.run.name}. Start again from the readings, without {Option.STATE}."
            )
        try:
            if about["format_version"] == 2:
                readings = readings_of_version_2(path, about, arrays, fitted)
            else:
                readings = _restore(arrays, fitted)
        except (KeyError, IndexError, TypeError, ValueError):
            raise _no_state(path) from None
        clock = about["clock"] and Clock(*about["clock"])
        return cls(readings, about["time"], clock, about["parameters"], about["signed_longitudes"])

    def write(self, path: Path, fitted: FittedRun) -> None:
        about = {"format_version": FORMAT_VERSION, "run": fitted.run.name, "holds": _what_it_holds(fitted)}
        about |= {key: value for key, value in self._asdict().items() if key != "readings"}
        save_leaves(path, {"about": np.array(json.dumps(about, default=float)), "readings": self.readings})

    def times_on(self, clock: Clock | None, leads: Float[np.ndarray, " times"], unit: str) -> np.ndarray:
        """Return leads from the state's time, which are in the dataset's `unit`, on the clock of new readings."""
        if self.clock is None or clock is None:
            lacking = "These have" if clock is None else "Those that it was saved from had"
            raise InputError(f"Readings that go on from a state need their times. {lacking} none: add a time column.")
        if bool(self.clock.epoch) != bool(clock.epoch):
            raise InputError(
                f"The state's time is {self.clock.span(np.array([self.time]))}. Give the readings' times in that way."
            )
        return clock.converted(np.array([self.time]), self.clock) + clock.converted(leads, Clock(unit))


def readings_to_keep(observations: Observations, now: float, frame_interval: float) -> Observations:
    """Return those of the observations that a state keeps, with their leads counted from the lead `now`."""
    values = observations.values.astype(float)
    values[observations.leads < now - REMEMBERED_FRAMES * frame_interval] = np.nan
    rows, fields = np.nonzero(np.isfinite(values))
    forgotten = ~still_relevant(observations.leads[rows] / frame_interval, fields, np.inf)
    values[rows[forgotten], fields[forgotten]] = np.nan

    std = np.full_like(values, np.nan) if observations.std is None else observations.std
    conditions = observations.conditions.later(now)._replace(covariates=None)
    kept = observations._replace(values=values, std=std, leads=observations.leads - now, start=np.nan)
    kept = kept.only(np.isfinite(values).any(axis=1))
    if conditions.forcing is not None:
        first = np.floor(kept.leads.min(initial=0) / frame_interval + 1e-6)
        conditions = conditions._replace(forcing=conditions.forcing.at(frame_interval * np.arange(first, 1)))
    if not conditions.static.size:
        conditions = conditions._replace(coordinates=conditions.coordinates[:0], static=conditions.static[:0])
    return kept._replace(conditions=conditions)


def require_replaceable(path: Path, read: Path | None, fitted: FittedRun, overwrite: bool) -> None:
    """Refuse to replace a file, unless it is the state that was `read` or one of a run of the same name."""
    if not path.exists() or overwrite or (read and read.resolve() == path.resolve()):
        return
    try:
        is_own = _read(path)[0]["run"] == fitted.run.name
    except InputError:
        is_own = False
    if not is_own:
        raise InputError(f"{path} is no state of {fitted.run.name}. Choose another name, or pass {Option.OVERWRITE}.")


def _what_it_holds(fitted: FittedRun) -> Tree:
    """Return the names and units that give the state's numbers their meaning."""
    about = fitted.run.dataset
    units = fitted.run.units
    kinds = ("axes", "fields", "parameters", "static", "forcing", "forcing_fields", "covariates")
    named = {kind: [[name, units.get(name) or "1"] for name in about[kind]] for kind in kinds}
    return named | {"time_unit": fitted.run.clock.time_unit, "categories": about["categories"]}


def _restore(arrays: dict[str, np.ndarray], fitted: FittedRun) -> Observations:
    array = np.zeros(0)
    forcing = Schedule(array, array, array, array) if "readings.conditions.forcing.leads" in arrays else None
    like = Observations(array, array, array, array, 0.0, Conditions(array, array, array, forcing), array)
    optional: Tree = {part: array for part in OPTIONAL_PARTS if f"readings.{part}" in arrays}
    like = like._replace(**optional)
    readings = restore_leaves(arrays, {"readings": like})["readings"]
    count = len(readings.leads)
    fields = len(fitted.lift.fields)
    axes = len(fitted.grid.axes)
    shapes = [arrays[f"readings.{part}"].shape for part in ("coordinates", "values", "std", "weights")]
    if shapes != [(count, axes), (count, fields), (count, fields), (count,)]:
        raise ValueError("Its arrays do not match.")
    if not readings.conditions.static.size:
        usual = fitted.usual_conditions
        readings = readings._replace(
            conditions=readings.conditions._replace(coordinates=usual.coordinates, static=usual.static)
        )
    return readings


def _read(path: Path) -> tuple[Tree, dict[str, np.ndarray]]:
    if not path.is_file():
        raise InputError(f"There is no state {path}. The first forecast goes without {Option.STATE}, and saves one.")
    try:
        with open_leaves(path) as stored:
            about = json.loads(str(stored["about"]))
            arrays = dict(stored)
            version = int(about["format_version"])
            _ = about["run"]
    except DamageError:
        raise _no_state(path) from None
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}, and this enfpde reads {FORMAT_VERSION}. Upgrade it.")
    return about, arrays


def _no_state(path: Path) -> DamageError:
    return DamageError(
        f"{path} is no saved state, or is damaged. Start again from the readings, without {Option.STATE}."
    )
