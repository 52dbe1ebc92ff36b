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
from enfpde.errors import InputError, unknown
from enfpde.inference.filtering import AbstractFilter
from enfpde.models.contents import Contents

MAX_MEMBERS = 10_000
MAX_GRID = 8192


class Threshold(NamedTuple):
    field: str
    side: str  # "above" or "below"
    value: float

    @property
    def name(self) -> str:
        return f"{self.field}_{self.side}_{self.value:.10g}"


@dataclass(frozen=True, eq=False)
class Request:
    """docs/forecasting.md describes each, under the name of its flag."""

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
        """That it reads, and must not replace."""
        inputs = self.options.with_stations([*self.observations, self.at, *self.forcing])
        return [each for each in inputs if isinstance(each, Path)]

    def thresholds(self, contents: Contents) -> list[Threshold]:
        fields, found = contents.run.dataset["fields"], []
        for side, name, value in ((side, *pair) for side, pairs in self.chances.items() for pair in pairs):
            if (own := find(name, fields)) is None:
                raise unknown(f"field for --{side}", name, fields)
            wanted = f"--{side} takes a number for {labelled(own, fields[own])}"
            found.append(Threshold(own, side, _number(value, wanted)))
        return found

    def levels(self) -> dict[str, float]:
        """Return the level of each quantile, by the suffix of its name."""
        wanted = "--quantile takes a level between 0 and 1, as in 0.05"
        levels = [_number(level, wanted) for level in self.quantiles]
        for level in (level for level in levels if not 0 < level < 1):
            raise InputError(f"{wanted}, not {level:g}.")
        return {f"_q{'0' if level < 0.1 else ''}{100 * level:.10g}": level for level in levels}

    def check(self, contents: Contents) -> None:
        run = contents.run
        timed = {"--times": self.times, "--leads": self.leads, "--forcing": len(self.forcing)}
        filtered = {"--members": self.members, "--state": self.state, "--save-state": self.save_state}
        chances = {f"--{side}": pairs for side, pairs in self.chances.items()} | {"--quantile": self.quantiles}
        if run.steady:
            _refuse(
                timed | filtered | {"--rejected": self.rejected}, f"{run.name} is of a steady study, which has no time"
            )
        elif not len(self.observations) and self.state is None:
            raise InputError("A forecast starts from observations, or a saved state. Give --from or --state.")
        elif not isinstance(contents.forecaster, AbstractFilter):
            _refuse(filtered | chances, f"{run.name} is a {run.settings['model']} model, which has no error bars")
        if run.is_survey:
            states = {"--state": self.state, "--save-state": self.save_state}
            _refuse(timed | states, f"{run.name} is of a survey, which has no time")
        if not self.error_bars:
            _refuse(chances, "Chances and quantiles follow from the error bars, and --no-std leaves those out")
        if len(self.times) and len(self.leads):
            raise InputError("Give either --times or --leads.")
        if self.grid is not None and self.at is not None:
            raise InputError("Give either --at or --grid.")
        for flag, count, least, most in (
            ("--members", self.members, 1, MAX_MEMBERS),
            ("--grid", self.grid, 2, MAX_GRID),
        ):
            if count is not None and not (isinstance(count, int | np.integer) and least <= count <= most):
                raise InputError(f"{flag} takes a whole number from {least} to {most:,}, not {count}.")
        self.thresholds(contents)
        self.levels()


def _refuse(given: Mapping[str, Any], reason: str) -> None:
    if flags := [flag for flag, value in given.items() if value]:
        raise InputError(f"{reason}. Leave out {' and '.join(flags)}.")


def _number(value: Any, wanted: str) -> float:
    try:
        number = float(value.replace("−", "-") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        number = np.nan
    if not np.isfinite(number):
        raise InputError(f"{wanted}, not {value!r}.")
    return number
