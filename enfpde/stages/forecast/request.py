"""What a user asks of a forecast, before any file is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from enfpde.data.readers.formats import Input
from enfpde.data.readers.names import find
from enfpde.data.readers.options import ImportOptions
from enfpde.data.units import labelled
from enfpde.inference.filtering import AbstractFilter
from enfpde.messages.errors import InputError, unknown
from enfpde.messages.options import Option
from enfpde.models.fitted_run import FittedRun

MAX_MEMBERS = 10_000
MAX_GRID = 8192
SIDES = {"above": Option.ABOVE, "below": Option.BELOW}


class Threshold(NamedTuple):
    """A value of a field, with the side of it whose chance is wanted."""

    field: str
    side: str  # "above" or "below"
    value: float

    @property
    def name(self) -> str:
        return f"{self.field}_{self.side}_{self.value:.10g}"


@dataclass(frozen=True, eq=False)
class Request:
    """The options of one forecast. docs/forecasting.md describes each under the name of its flag."""

    observations: Sequence[Input] = ()
    times: Sequence[Any] = ()
    leads: Sequence[Any] = ()
    at: Input | None = None
    grid: int | None = None
    forcing: Sequence[Input] = ()
    options: ImportOptions = field(default_factory=ImportOptions)
    error_bars: bool = True
    members: int | None = None
    seed: int = 0
    chances: Mapping[str, Sequence[tuple[str, Any]]] = field(default_factory=dict)  # by side, fields and values
    quantiles: Sequence[Any] = ()
    derivatives: bool = False
    keep_all: bool = False
    state: Path | None = None
    save_state: Path | None = None
    rejected: Path | None = None
    overwrite: bool = False
    every_frame: bool = False  # whether, with no times given, those of the readings are wanted

    @property
    def files(self) -> list[Path]:
        """The files that the forecast reads, and so must not replace."""
        inputs = self.options.with_stations([*self.observations, self.at, *self.forcing])
        return [each for each in inputs if isinstance(each, Path)]

    def thresholds(self, fitted: FittedRun) -> list[Threshold]:
        """Return the thresholds whose chances are wanted, with the fields called as the run calls them."""
        units = fitted.run.dataset["fields"]
        thresholds = []
        for side, pairs in self.chances.items():
            for typed, value in pairs:
                name = find(typed, units)
                if name is None:
                    raise unknown(f"field for {SIDES[side]}", typed, units)
                wanted = f"{SIDES[side]} takes a number for {labelled(name, units[name])}"
                thresholds.append(Threshold(name, side, _number(value, wanted)))
        return thresholds

    def levels(self) -> dict[str, float]:
        """Return the level of each quantile, by the suffix of its name."""
        wanted = f"{Option.QUANTILE} takes a level between 0 and 1, as in 0.05"
        levels = {}
        for given in self.quantiles:
            level = _number(given, wanted)
            if not 0 < level < 1:
                raise InputError(f"{wanted}, not {level:g}.")
            padding = "0" if level < 0.1 else ""
            levels[f"_q{padding}{100 * level:.10g}"] = level
        return levels

    def check(self, fitted: FittedRun) -> None:
        """Refuse options that contradict each other, or that have no meaning for the run."""
        run = fitted.run
        timed = {Option.TIMES: self.times, Option.LEADS: self.leads, Option.FORCING: len(self.forcing)}
        states = {Option.STATE: self.state, Option.SAVE_STATE: self.save_state}
        filtered = {Option.MEMBERS: self.members, **states}
        chances = {**{SIDES[side]: pairs for side, pairs in self.chances.items()}, Option.QUANTILE: self.quantiles}
        if run.steady:
            reason = f"{run.name} is of a steady study, which has no time"
            _refuse({**timed, **filtered, Option.REJECTED: self.rejected}, reason)
        elif not len(self.observations) and self.state is None:
            raise InputError(
                f"A forecast starts from observations, or a saved state. Give {Option.FROM} or {Option.STATE}."
            )
        elif not isinstance(fitted.forecaster, AbstractFilter):
            _refuse({**filtered, **chances}, f"{run.name} is a {run.settings['model']} model, which has no error bars")
        if run.is_survey:
            _refuse({**timed, **states}, f"{run.name} is of a survey, which has no time")
        if not self.error_bars:
            _refuse(chances, f"Chances and quantiles follow from the error bars, and {Option.NO_STD} leaves those out")
        if len(self.times) and len(self.leads):
            raise InputError(f"Give either {Option.TIMES} or {Option.LEADS}.")
        if self.grid is not None and self.at is not None:
            raise InputError(f"Give either {Option.AT} or {Option.GRID}.")
        _require_count(Option.MEMBERS, self.members, 1, MAX_MEMBERS)
        _require_count(Option.GRID, self.grid, 2, MAX_GRID)
        self.thresholds(fitted)
        self.levels()


def _refuse(given: Mapping[Option, object], reason: str) -> None:
    """Refuse those of some options that the user has given."""
    if options := [str(option) for option, value in given.items() if value]:
        raise InputError(f"{reason}. Leave out {' and '.join(options)}.")


def _require_count(option: Option, count: int | None, least: int, most: int) -> None:
    if count is not None and not (isinstance(count, int | np.integer) and least <= count <= most):
        raise InputError(f"{option} takes a whole number from {least} to {most:,}, not {count}.")


def _number(value: Any, wanted: str) -> float:
    try:
        number = float(value.replace("−", "-") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        number = np.nan
    if not np.isfinite(number):
        raise InputError(f"{wanted}, not {value!r}.")
    return number
