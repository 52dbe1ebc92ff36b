"""What is known at all times of a forecast, from a file of its own."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from enfpde.data.clock import Clock, common_clock
from enfpde.data.observations import Leads, Observations, Schedule
from enfpde.data.readers.account import Account, Gaps
from enfpde.data.readers.intake.forcing import interpolate_forcing, pair_with_trajectories
from enfpde.data.readers.intake.gathering import forcings_in, gather
from enfpde.data.readers.intake.series import Series
from enfpde.data.readers.names import find
from enfpde.data.readers.options import ImportOptions
from enfpde.geometry.grid import Grid
from enfpde.messages.errors import InputError, listed
from enfpde.messages.options import Option
from enfpde.models.fitted_run import FittedRun
from enfpde.report.summary import surprises
from enfpde.stages.forecast.inputs.expectations import expected_by, forcing_ranges
from enfpde.stages.forecast.inputs.mistakes import MISTAKES
from enfpde.stages.forecast.inputs.timeline import Timeline
from enfpde.stages.forecast.request import Request

MAX_FORCING_VALUES = 2**28
# How far a forcing may lie beyond either end of its training range, in lengths of that range.
NOTABLE = 0.25  # beyond which the user is told
FAR = 3  # beyond which a wrong unit is likelier than an extreme


class Forcings:
    """The forcings of each start, from the request's files."""

    def __init__(self, request: Request, fitted: FittedRun, starts: Sequence[str], account: Account) -> None:
        """Read the files. `starts` has the name of each start's trajectory, or "" if it has none."""
        about = fitted.run.dataset
        self._fitted = fitted
        self._account = account
        self._keeps_all = request.keep_all
        self._names = (*about["forcing"], *about["forcing_fields"])
        self._records: dict[str, Sequence[Series]] = {}
        if not len(request.forcing):
            return
        if not self._names:
            raise InputError(
                f"{fitted.run.name} was fitted with no forcing. Leave out {Option.FORCING}, or import the data with it."
            )
        options = ImportOptions(
            variables=self._names,
            forcing=self._names,
            geometry=about["geometry"],
            missing=(*about["import"].get("missing", ()), *request.options.missing),
            stations=request.options.stations,
        )
        own_account = Account({})
        gathered = gather(request.forcing, options, expected_by(fitted), own_account)
        records = forcings_in(gathered, options, own_account)
        for line in surprises(own_account.record()):
            account.note(f"In the forcing: {line}")
        for name in self._names:
            having = [record for record in records if find(name, record.fields)]
            if not having:
                raise InputError(
                    f"The forecast depends on {name}, and {Option.FORCING} has only {listed(own_account.roles)}."
                )
            self._records[name] = pair_with_trajectories(name, having, starts, account)

    def records(self, start: int) -> list[Series]:
        return [each[start] for each in self._records.values()]

    def schedule(self, start: int, timeline: Timeline, earlier: Observations | None) -> Schedule | None:
        """Return a start's forcings at each frame from the earliest time to the last.

        The `earlier` readings of a state bring their own, so the files need only those since.
        """
        about = self._fitted.run.dataset
        grid = self._fitted.grid
        end = max(timeline.wanted.max(), timeline.observed[-1])
        since = 0 if earlier is None else earlier.leads.max(initial=0)
        known = None if earlier is None else earlier.conditions.forcing
        if not self._records:
            if self._names and end > since:
                raise InputError(
                    f"The forecast depends on {listed(self._names)}, at all times from the first reading to the last "
                    f"time asked for. Pass {Option.FORCING} a table or gridded file that has it, with the time."
                )
            return known

        interval = about["frame_interval"]
        leads = interval * np.arange(np.ceil(end / interval - 1e-6) + 1)
        if len(leads) * len(grid.coordinates) * len(about["forcing_fields"]) > MAX_FORCING_VALUES:
            raise InputError(f"A forcing may hold {MAX_FORCING_VALUES:,} values. Ask for earlier times.")
        needed = leads.clip(since)
        numbers = np.zeros((len(leads), len(about["forcing"])))
        for index, name in enumerate(about["forcing"]):
            values = self._read(name, start, timeline, needed, max(end, since), at=None)
            if np.any(np.nanmax(values, axis=1) > np.nanmin(values, axis=1)):
                raise InputError(f"{name} differs from place to place, but the run knows it as one number. Give one.")
            numbers[:, index] = np.nanmax(values, axis=1)
        maps = [self._read(name, start, timeline, needed, max(end, since), at=grid) for name in about["forcing_fields"]]
        fields = np.stack(maps, axis=-1) if maps else np.zeros((len(leads), len(grid.coordinates), 0))

        if known and known.fields.shape[1:] == fields.shape[1:]:  # a refit may have another grid
            past = known.at(leads[leads < since])
            numbers[: len(past.leads)] = past.numbers
            fields[: len(past.leads)] = past.fields
        return Schedule(leads, numbers, grid.coordinates, fields)

    def _read(
        self, name: str, start: int, timeline: Timeline, leads: Leads, end: float, at: Grid | None
    ) -> Float[np.ndarray, "times points"]:
        """Return one forcing in the run's unit, on a grid or else at its own points. It must reach the lead `end`."""
        run = self._fitted.run
        clock = timeline.clock or Clock(run.clock.time_unit)
        record = self._records[name][start]
        common_clock({"the readings": clock, "the forcing": record.clock})
        record = record.on_clock(clock)
        (last,) = timeline.on_clock(np.array([end]))
        times = np.minimum(timeline.on_clock(leads), max(record.times[-1], last))  # the last frame may be spent in part
        field = interpolate_forcing(record, str(find(name, record.fields)), times, at or record.grid)
        values = field.read(np.arange(len(leads)), Gaps()).reshape(len(leads), -1)
        if np.isnan(values).all(axis=1).any():
            raise InputError(f"{record.source.label} has a time with no value of {name}. Fill it, or leave it out.")
        values = self._account.conversion(name, field.unit, run.units.get(name, ""))(values)
        self._require_familiar(name, values)
        return values

    def _require_familiar(self, name: str, values: Float[np.ndarray, "times points"]) -> None:
        """Refuse a forcing far beyond the training data's, since the error bars do not allow for that."""
        if (seen := forcing_ranges(self._fitted).get(name)) is None:
            return
        low, high = seen
        ends = np.array([np.nanmin(values), np.nanmax(values)])
        distance = max(low - ends[0], ends[1] - high) / (high - low)
        fault = (
            f"The forcing {name} is {ends[0]:.4g} to {ends[1]:.4g}, and the run was fitted on {low:.4g} to {high:.4g}."
        )
        if distance > FAR and not self._keeps_all:
            fitting = [each for each, undo in MISTAKES.items() if low <= undo(ends).min() <= undo(ends).max() <= high]
            cause = f"It seems to be {fitting[0]}." if len(fitting) == 1 else "It may be in another unit."
            raise InputError(f"{fault} {cause} State its unit, or correct it. If it is right, pass {Option.KEEP_ALL}.")
        if distance > NOTABLE:
            self._account.note(f"{fault} So the forecast extrapolates, and its error bars do not allow for that.")
