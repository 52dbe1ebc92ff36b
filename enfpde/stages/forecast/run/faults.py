"""The readings that a forecast does not use: which they are and why, and the likely cause where they are most."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from enfpde.data.observations import Observations
from enfpde.data.ranges import WILD_GAP
from enfpde.data.readers.account import PLACES_NAMED, Account, values_of
from enfpde.data.readers.names import STD
from enfpde.data.readers.tables.cells import Cells
from enfpde.data.units import is_worth_showing
from enfpde.inference.quality_control import Fault, Flags
from enfpde.messages.console import notice
from enfpde.messages.errors import InputError
from enfpde.messages.options import Option
from enfpde.models.fitted_run import FittedRun
from enfpde.stages.forecast.inputs.mistakes import MISTAKES
from enfpde.stages.forecast.inputs.readings import TrajectoryReadings
from enfpde.stages.forecast.inputs.starts import Start

# The distance of a field's typical reading from the climate, in standard deviations of the training data.
FAR = 8  # which no weather reaches at most places at once
NEAR = 3  # within which a conversion has brought it home
ASTRAY = 3  # standard deviations of the forecast, which one sound reading in 370 exceeds
MANY = 16  # readings, of which most cannot be astray by chance
SAMPLED = 512  # readings that are enough for a median
REASONS = {
    Fault.IMPLAUSIBLE: "implausible beside the forecast and its neighbours",
    Fault.STUCK: "stuck at one value",
    Fault.DRIFTING: "drifting away from its neighbours",
}
COLUMNS = ("rejected_field", "rejected_because", "expected_value")


def require_familiar(observations: Observations, fitted: FittedRun, account: Account, keep_all: bool) -> None:
    """Refuse a field whose typical reading is far from the training data, since as a rule it is in another unit."""
    low, high = fitted.seen
    values = observations.values
    within = (low <= values) & (values <= high) & np.isfinite(low)
    if np.all(2 * within.sum(axis=0) >= np.isfinite(values).sum(axis=0)):
        return
    override = f"If the readings are right, pass {Option.KEEP_ALL}."
    for name, distance in _distances(observations, fitted).items():
        if not distance > FAR:
            continue
        unit = fitted.run.units[name]
        fault = f"Most readings of {name} are far from all that the run was fitted on."
        if keep_all:
            notice(fault, "yellow")
        elif name in account.converted:
            raise InputError(
                f"{name} is given in {account.converted[name]}. In {unit} it is far from all that the run was fitted "
                f"on, so its unit is wrong, or one of the two is an anomaly. Give it in {unit}. {override}"
            )
        else:
            wanted = unit if is_worth_showing(unit) else "the unit of the training data"
            raise InputError(f"{fault} {_likely_cause(name, observations, fitted)}. Give them in {wanted}. {override}")


def _likely_cause(name: str, observations: Observations, fitted: FittedRun) -> str:
    """Name the usual mistake whose undoing brings a field nearest to the training data, if it brings it near."""
    is_field = np.equal(fitted.lift.fields, name)
    distances = {}
    for mistake, undo in MISTAKES.items():
        undone = np.where(is_field, undo(observations.values), observations.values)
        distances[mistake] = _distances(observations._replace(values=undone), fitted)[name]
    likeliest = min(distances, key=distances.__getitem__)
    if distances[likeliest] < NEAR:
        return f"They seem to be {likeliest}"
    return "They may be in another unit, of another level, or anomalies"


def require_majority(observations: Observations, flags: Flags, fitted: FittedRun) -> None:
    """Refuse a field if most of its readings disagree with the model.

    Where all of them are off alike, none stands out and is set aside, so large innovations count beside the flags.
    """
    for index, name in enumerate(fitted.lift.fields):
        total = np.isfinite(observations.values[:, index]).sum()
        faults = flags.faults[:, index]
        astray = (flags.sizes[:, index] > ASTRAY) & (total >= MANY)
        count = np.count_nonzero(faults | astray)
        if 2 * count <= total:
            continue
        if 2 * np.sum(faults == Fault.STUCK) > count:
            cause = "Their sensors repeat one value"
        else:
            cause = (
                "Their units, positions or times may be mixed up, or they may be noisier than the training data, "
                f"which a column {name}{STD} would say"
            )
        raise InputError(
            f"{count:,} of {total:,} readings of {name} disagree with the model. {cause}. "
            f"If the readings are right, pass {Option.KEEP_ALL}."
        )


def flag_wild_values(observations: Observations, fitted: FittedRun) -> Flags:
    """Flag the values that `fit` would have taken as missing, for a model that has no error bars to judge by."""
    low, high = fitted.seen
    values = observations.values
    reach = WILD_GAP * (high - low)
    is_wild = (values < low - reach) | (values > high + reach)
    return Flags(Fault.IMPLAUSIBLE * is_wild, np.nan * values, 0 * values)


def count_flags(start: Start, flags: Flags, fitted: FittedRun, account: Account) -> None:
    """Enter the flagged values in the account, with the first lines of their table."""
    table = start.as_read.table
    for fault, reason in REASONS.items():
        for name, faults in zip(fitted.lift.fields, flags.faults.T, strict=True):
            rows = start.kept[faults == fault]
            places = []
            if table:
                first = table.rows.iloc[np.sort(rows)[:PLACES_NAMED]]
                places = [f"{place} {line}" for place, line in zip(first["place"], first["line"], strict=True)]
            account.lose(values_of(name), reason, len(rows), places)


def rejected(starts: Sequence[Start], all_flags: Sequence[Flags], fitted: FittedRun) -> pd.DataFrame:
    """Return a row for each value that was set aside, with the columns of its table and `COLUMNS`."""
    parts: list[pd.DataFrame] = []
    for start, flags in zip(starts, all_flags, strict=True):
        parts += _set_aside(start, flags, fitted, labelled=len(starts) > 1)
    table = starts[0].as_read.table
    if table is None:
        return pd.concat(parts, ignore_index=True)

    assert table.coded is not None
    coded = table.coded[table.coded["field"].isin(fitted.lift.fields)]
    parts.append(_with_reason(coded, coded["field"], "a code for a missing value", np.float32("nan")))
    rows = pd.concat([part for part in parts if len(part)] or parts[:1]).sort_index(kind="stable")
    if not table.cells:
        internal = ["trajectory", "trajectory_name", "file", "place", "line", "row", "field", "value"]
        return rows.drop(columns=internal, errors="ignore")
    written = [_as_written(cells, rows[rows["file"] == cells.label]) for cells in table.cells]
    return pd.concat(written, ignore_index=True)


def _set_aside(start: Start, flags: Flags, fitted: FittedRun, labelled: bool) -> Iterator[pd.DataFrame]:
    """Yield a start's unused values, in a table for each reason."""
    fields = np.array(fitted.lift.fields)
    for reason, chosen in start.left_out.items():
        rows, columns = np.nonzero(chosen[:, None] & np.isfinite(start.as_read.observations.values))
        table = _rows_of(start.as_read, rows, fitted, labelled)
        yield _with_reason(table, fields[columns], reason, np.full(len(rows), np.nan, np.float32))
    for fault, reason in REASONS.items():
        rows, columns = np.nonzero(flags.faults == fault)
        table = _rows_of(start.as_read, start.kept[rows], fitted, labelled)
        yield _with_reason(table, fields[columns], reason, flags.expected[rows, columns].astype(np.float32))


def _rows_of(readings: TrajectoryReadings, rows: np.ndarray, fitted: FittedRun, labelled: bool) -> pd.DataFrame:
    """Return some rows of the user's table, or make rows for some points of a gridded file."""
    if readings.table and readings.table.cells:
        return readings.table.rows.iloc[rows]
    coordinates, values, _, times, *_ = readings.observations.only(rows)
    table = pd.DataFrame(coordinates, columns=list(fitted.grid.axes))
    if readings.clock:
        table.insert(0, "time", readings.clock.dates(times) if readings.clock.epoch else times)
    if labelled:
        table.insert(0, "trajectory", readings.label)
    table[list(fitted.lift.fields)] = values
    return table


def _with_reason(rows: pd.DataFrame, fields: object, reason: str, expected: object) -> pd.DataFrame:
    return rows.assign(**dict(zip(COLUMNS, (fields, reason, expected), strict=True)))


def _as_written(cells: Cells, rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows with their cells as the user's file spells them."""
    at = rows["row"].to_numpy(int)
    table = pd.concat([pd.Series(each[at].cells, name=each.title) for each in cells.columns], axis=1)
    table = table.loc[:, ~table.columns.duplicated()]
    return table.assign(**{name: rows[name].to_numpy() for name in COLUMNS})


def _distances(observations: Observations, fitted: FittedRun) -> pd.Series:
    """Return the distance of each field's typical reading from the climate, in standard deviations."""
    normaliser = fitted.normaliser
    sample = observations.only(slice(None, None, len(observations.values) // SAMPLED + 1))
    anomalies = normaliser.study_area.anomalies(fitted.lifted(sample))
    distances = pd.DataFrame(abs(anomalies) / normaliser.scaling.spread).median()
    return distances.groupby(list(fitted.lift.channels.values()), sort=False).max()
