"""The readings that a forecast does not use: which they are and why, and the likely cause where they are most."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float

from enfpde.console import notice
from enfpde.data.ranges import WILD_GAP
from enfpde.data.readers.account import PLACES_NAMED, Account, values_of
from enfpde.data.readers.names import STD
from enfpde.data.readers.tables.cells import Cells
from enfpde.data.units import is_worth_showing
from enfpde.errors import InputError
from enfpde.forecaster import Observations
from enfpde.inference.quality_control import Fault, Flags
from enfpde.models.contents import Contents
from enfpde.stages.forecast.mistakes import MISTAKES
from enfpde.stages.forecast.readings import Start

FAR, NEAR = 8, 3  # a typical reading's distance from the training data, in its standard deviations
ASTRAY, MANY = 3, 16  # standard deviations, and readings
REASONS = {
    Fault.IMPLAUSIBLE: "implausible beside the forecast and its neighbours",
    Fault.STUCK: "stuck at one value",
    Fault.DRIFTING: "drifting away from its neighbours",
}
KEEP = "If the readings are right, pass --keep-all."
COLUMNS = ("rejected_field", "rejected_because", "expected_value")


def require_familiar(observations: Observations, contents: Contents, account: Account, keep_all: bool) -> None:
    """A field whose typical reading is far from the training data is in another unit, as a rule."""
    (low, high), values = contents.seen, observations.values
    if np.all(
        2 * np.sum((low <= values) & (values <= high) & np.isfinite(low), axis=0) >= np.isfinite(values).sum(axis=0)
    ):
        return
    for name, distance in _distances(observations, contents).items():
        if not distance > FAR:
            continue
        unit, column = contents.run.units[name], np.equal(contents.lift.fields, name)
        if name in account.converted and not keep_all:
            raise InputError(
                f"{name} is given in {account.converted[name]}. In {unit} it is far from all that the run was fitted "
                f"on, so its unit is wrong, or one of the two is an anomaly. Give it in {unit}. {KEEP}"
            )
        fault = f"Most readings of {name} are far from all that the run was fitted on."
        if keep_all:
            notice(fault, "yellow")
            continue
        tried = {
            mistake: _distances(
                observations._replace(values=np.where(column, undo(own := observations.values), own)), contents
            )[name]
            for mistake, undo in MISTAKES.items()
        }
        likely = min(tried, key=tried.__getitem__)
        cause = (
            f"They seem to be {likely}"
            if tried[likely] < NEAR
            else "They may be in another unit, of another level, or anomalies"
        )
        wanted = unit if is_worth_showing(unit) else "the unit of the training data"
        raise InputError(f"{fault} {cause}. Give them in {wanted}. {KEEP}")


def require_majority(observations: Observations, flags: Flags, contents: Contents) -> None:
    """Where all miss alike, none stands out and is set aside. Among many readings, that is no chance either."""
    for name, values, faults, sizes in zip(
        contents.lift.fields, observations.values.T, flags.faults.T, flags.sizes.T, strict=True
    ):
        total = np.isfinite(values).sum()
        if 2 * (count := np.count_nonzero(faults | (sizes > ASTRAY) * (total >= MANY))) > total:
            cause = (
                "Their sensors repeat one value"
                if 2 * np.sum(faults == Fault.STUCK) > count
                else "Their units, positions or times may be mixed up, or they may be noisier than the training data, "
                f"which a column {name}{STD} would say"
            )
            raise InputError(f"{count:,} of {total:,} readings of {name} disagree with the model. {cause}. {KEEP}")


def wild(observations: Observations, contents: Contents) -> Flags:
    """For a model that has no error bars to judge by: the values that its fit would have taken as missing."""
    (low, high), values = contents.seen, observations.values
    reach = WILD_GAP * (high - low)
    return Flags(Fault.IMPLAUSIBLE * ((values < low - reach) | (values > high + reach)), np.nan * values, 0 * values)


def count(start: Start, flags: Flags, contents: Contents, account: Account) -> None:
    for fault, reason in REASONS.items():
        for name, faults in zip(contents.lift.fields, flags.faults.T, strict=True):
            rows = start.kept[faults == fault]
            first = start.found.table.rows.iloc[np.sort(rows)[:PLACES_NAMED]] if start.found.table else None
            places = () if first is None else map("{} {}".format, first["place"], first["line"])
            account.lose(values_of(name), reason, len(rows), places)


def rejected(starts: Sequence[Start], all_flags: Sequence[Flags], contents: Contents) -> pd.DataFrame:
    """A row for each value that was set aside, with the columns of its table, and `COLUMNS`."""
    parts = [
        part for pair in zip(starts, all_flags, strict=True) for part in _set_aside(*pair, contents, len(starts) > 1)
    ]
    if (table := starts[0].found.table) is None:
        return pd.concat(parts, ignore_index=True)
    assert table.coded is not None
    coded = table.coded[table.coded["field"].isin(contents.lift.fields)]
    parts.append(
        coded.assign(
            **{COLUMNS[0]: coded["field"], COLUMNS[1]: "a code for a missing value", COLUMNS[2]: np.float32("nan")}
        )
    )
    rows = pd.concat([part for part in parts if len(part)] or parts[:1]).sort_index(kind="stable")
    if not table.cells:
        internal = ["trajectory", "trajectory_name", "file", "place", "line", "row", "field", "value"]
        return rows.drop(columns=internal, errors="ignore")
    written = (_as_written(cells, rows[rows["file"] == cells.label]) for cells in table.cells)
    return pd.concat(written, ignore_index=True)


def _set_aside(start: Start, flags: Flags, contents: Contents, labelled: bool) -> Iterator[pd.DataFrame]:
    found, fields = start.found, np.array(contents.lift.fields)

    def listed(
        rows: np.ndarray, columns: np.ndarray, reason: str, expected: Float[np.ndarray, " rows"]
    ) -> pd.DataFrame:
        if found.table and found.table.cells:
            table = found.table.rows.iloc[rows]
        else:
            table = pd.DataFrame(found.coordinates[rows], columns=list(contents.grid.axes))
            if found.clock:
                table.insert(
                    0, "time", found.clock.dates(found.times[rows]) if found.clock.epoch else found.times[rows]
                )
            if labelled:
                table.insert(0, "trajectory", found.label)
            table[fields] = found.values[rows]
        return table.assign(**dict(zip(COLUMNS, (fields[columns], reason, expected), strict=True)))

    for reason, chosen in start.left_out.items():
        rows, columns = np.nonzero(chosen[:, None] & np.isfinite(found.values))
        yield listed(rows, columns, reason, np.full(len(rows), np.nan, np.float32))
    for fault, reason in REASONS.items():
        rows, columns = np.nonzero(flags.faults == fault)
        yield listed(start.kept[rows], columns, reason, flags.expected[rows, columns].astype(np.float32))


def _as_written(cells: Cells, rows: pd.DataFrame) -> pd.DataFrame:
    at = rows["row"].to_numpy(int)
    table = pd.concat([pd.Series(each[at].cells, name=each.title) for each in cells.columns], axis=1)
    table = table.loc[:, ~table.columns.duplicated()]
    return table.assign(**{name: rows[name].to_numpy() for name in COLUMNS})


def _distances(observations: Observations, contents: Contents) -> pd.Series:
    """Of each field's typical reading from the climate, in standard deviations."""
    normaliser = contents.normaliser
    anomalies = normaliser.world.anomalies(
        contents.lifted(observations.only(slice(None, None, len(observations.values) // 512 + 1)))
    )
    distances = pd.DataFrame(abs(anomalies) / normaliser.scaling.spread).median()
    return distances.groupby(list(contents.lift.channels.values()), sort=False).max()
