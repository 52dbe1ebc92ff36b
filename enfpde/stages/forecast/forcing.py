"""What is known at all times of a forecast, from a file of its own."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from enfpde.data.clock import Clock, common_clock
from enfpde.data.readers.account import Account, Gaps
from enfpde.data.readers.intake.forcing import interpolated, pair_with_trajectories
from enfpde.data.readers.intake.gathering import forcings_in, gather
from enfpde.data.readers.intake.series import Series
from enfpde.data.readers.names import find
from enfpde.data.readers.options import ImportOptions
from enfpde.errors import InputError, listed
from enfpde.forecaster import Observations, Schedule
from enfpde.geometry.grid import Grid
from enfpde.models.contents import Contents
from enfpde.report.summary import surprises
from enfpde.stages.forecast.expectations import expected_by, forcing_ranges
from enfpde.stages.forecast.mistakes import MISTAKES
from enfpde.stages.forecast.request import Request
from enfpde.stages.forecast.timeline import Timeline

MAX_FORCING_VALUES = 2**28
NOTABLE, FAR = 0.25, 3  # times the range of the training data, beyond either of its ends


class Forcings:
    """The files' forcings for each start. `starts` has the names of their trajectories, with "" for none."""

    def __init__(self, request: Request, contents: Contents, starts: Sequence[str], account: Account) -> None:
        sources = request.forcing
        about = contents.run.dataset
        own = Account({})
        self._keeps_all = request.keep_all
        self._contents, self._account, self._names = contents, account, (*about["forcing"], *about["forcing_fields"])
        if len(sources) and not self._names:
            raise InputError(
                f"{contents.run.name} was fitted with no forcing. Leave out --forcing, or import the data with it."
            )
        self._records = {}
        if not len(sources):
            return
        options = ImportOptions(
            variables=self._names,
            forcing=self._names,
            geometry=about["geometry"],
            missing=(*about["import"].get("missing", ()), *request.options.missing),
            stations=request.options.stations,
        )
        records = forcings_in(gather(sources, options, expected_by(contents), own), options, own)
        for line in surprises(own.record()):
            account.note(f"In the forcing: {line}")
        for name in self._names:
            having = [record for record in records if find(name, record.fields)]
            if not having:
                raise InputError(f"The forecast depends on {name}, and --forcing has only {listed(own.roles)}.")
            self._records[name] = pair_with_trajectories(name, having, starts, account)

    def records(self, start: int) -> list[Series]:
        return [each[start] for each in self._records.values()]

    def schedule(self, start: int, timeline: Timeline, earlier: Observations | None) -> Schedule | None:
        """Return it from the earliest time to the last. The `earlier` readings of a state bring their own."""
        run, about, grid = self._contents.run, self._contents.run.dataset, self._contents.grid
        end, interval = max(timeline.wanted.max(), timeline.observed[-1]), about["frame_interval"]
        known = earlier and earlier.conditions.forcing
        since = 0 if earlier is None else earlier.leads.max(initial=0)
        if self._names and not self._records and end > since:
            raise InputError(
                f"The forecast depends on {listed(self._names)}, at all times from the first reading to the last time "
                "asked for. Pass --forcing a table or gridded file that has it, with the time."
            )
        if not self._records:
            return known
        leads, clock = (
            interval * np.arange(np.ceil(end / interval - 1e-6) + 1),
            timeline.clock or Clock(run.clock.time_unit),
        )
        if len(leads) * len(grid.coordinates) * len(about["forcing_fields"]) > MAX_FORCING_VALUES:
            raise InputError(f"A forcing may hold {MAX_FORCING_VALUES:,} values. Ask for earlier times.")
        *times, last = timeline.on_clock(np.append(leads, end).clip(since))

        def read(name: str, at: Grid | None) -> Float[np.ndarray, "times points"]:
            common_clock({"the readings": clock, "the forcing": (record := self._records[name][start]).clock})
            record = record.on_clock(clock)
            needed = np.minimum(times, max(record.times[-1], last))  # the last frame may be spent only in part
            field = interpolated(record, str(find(name, record.fields)), needed, at or record.grid)
            values = field.read(np.arange(len(leads)), Gaps()).reshape(len(leads), -1)
            if np.isnan(values).all(axis=1).any():
                raise InputError(f"{record.source.label} has a time with no value of {name}. Fill it, or leave it out.")
            values = self._account.conversion(name, field.unit, run.units.get(name, ""))(values)
            self._require_familiar(name, values)
            return values

        numbers = [read(name, None) for name in about["forcing"]]
        for name, values in zip(about["forcing"], numbers, strict=True):
            if np.any(np.nanmax(values, axis=1) > np.nanmin(values, axis=1)):
                raise InputError(f"{name} differs from place to place, but the run knows it as one number. Give one.")
        fields = np.reshape(
            [read(name, grid) for name in about["forcing_fields"]], (-1, len(leads), len(grid.coordinates))
        )
        uniform = np.reshape([np.nanmax(values, axis=1) for values in numbers], (-1, len(leads)))
        schedule = Schedule(leads, uniform.T, grid.coordinates, np.moveaxis(fields, 0, -1))
        if known and known.fields.shape[1:] == schedule.fields.shape[1:]:  # a refit may have another grid
            past = known.at(leads[leads < since])
            schedule.numbers[: len(past.leads)], schedule.fields[: len(past.leads)] = past.numbers, past.fields
        return schedule

    def _require_familiar(self, name: str, values: Float[np.ndarray, "times points"]) -> None:
        """Refuse a forcing far beyond the training data's, since the error bars do not allow for that."""
        if (seen := forcing_ranges(self._contents).get(name)) is None:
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
            raise InputError(f"{fault} {cause} State its unit, or correct it. If it is right, pass --keep-all.")
        if distance > NOTABLE:
            self._account.note(f"{fault} So the forecast extrapolates, and its error bars do not allow for that.")
