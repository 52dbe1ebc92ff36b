"""A table's rows as readings. Rows that cannot be used are dropped, counted and named."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from enfpde.data.clock import Clock
from enfpde.data.readers.account import PLACES_NAMED, Account, values_of
from enfpde.data.readers.angles import with_stems
from enfpde.data.readers.names import find, role_of, split_unit, stored_name, trajectory_name
from enfpde.data.readers.options import Expected, ImportOptions
from enfpde.data.readers.positions import ANGLES, Axes, hemisphere, true_points
from enfpde.data.readers.tables.cells import Cells, require_rows
from enfpde.data.readers.tables.column import Column, column_called
from enfpde.data.readers.tables.files import read_cells
from enfpde.data.readers.tables.repeats import telling_apart
from enfpde.data.readers.tables.roles import VALUE, Roles, required_column, roles_in
from enfpde.data.store import BEYOND_LIMIT
from enfpde.errors import InputError, listed

MAX_PARTS = 256
TRUTHS = {"true": 1, "yes": 1, "false": 0, "no": 0}
NO = ("0", "false", "no", "n", "f")  # in a column that --mask names


@dataclass(frozen=True, eq=False)
class Table:
    """Readings. Both frames have a row for each, under the same index."""

    label: str
    axes: tuple[str, ...]
    rows: (
        pd.DataFrame
    )  # the axes, "time", "trajectory", "trajectory_name", and where it stood: "file", "place" and "line"
    values: pd.DataFrame
    units: dict[str, str]  # of the axes and the values, as far as they are stated
    clock: Clock | None  # None if it has no times, which are then all zero
    cells: tuple[Cells, ...] = ()  # as its files have them, if it is read for a run
    coded: pd.DataFrame | None = None  # the `rows` in which a code has become a gap, with the "field"
    parts: tuple["Table", ...] = ()  # that it was pooled from, in the order of its rows
    titles: Mapping[str, str] = field(default_factory=dict)  # of a part: the column that each variable stands in
    origin: Path | pd.DataFrame | None = None  # of a part

    @property
    def coordinates(self) -> pd.DataFrame:
        return self.rows[list(self.axes)]

    def without(self, rows: Bool[np.ndarray, " rows"], reason: str, account: Account) -> Self:
        if not rows.any():
            return self
        first = self.rows[rows][:PLACES_NAMED]
        account.lose("rows", reason, int(rows.sum()), map("{} {}".format, first["place"], first["line"]))
        return replace(self, rows=self.rows[~rows], values=self.values[~rows])


def faults_of(rows: pd.DataFrame) -> dict[str, Bool[np.ndarray, " rows"]]:
    """Of positions, and of times if there are any. A row has only its first."""
    places = rows.drop(columns="time", errors="ignore")
    faults = {"no readable position": ~(places.abs() < 1e30).all(axis=1).to_numpy()}
    if "lon" in rows:
        faults["a position off the globe"] = ((rows.lat.abs() > 90) | (rows.lon.abs() > 540)).to_numpy()
    if "time" in rows:
        faults["no readable time"] = rows["time"].isna().to_numpy()
    counts = np.cumsum(list(faults.values()), axis=0)
    return {reason: faulty & (count == 1) for (reason, faulty), count in zip(faults.items(), counts, strict=True)}


def read_table(
    source: Path | pd.DataFrame, options: ImportOptions, expected: Expected | None, account: Account, several: bool
) -> list[Table]:
    """One for each variable of a long table and each unit that its rows state, and otherwise one in all."""
    found = read_cells(source, account, verbatim=expected is not None, among_others=several)
    several = several or len(found) > 1
    return [table for cells in found for table in _tables_of(cells, source, options, expected, account, several)]


def _tables_of(
    cells: Cells,
    source: Path | pd.DataFrame,
    options: ImportOptions,
    expected: Expected | None,
    account: Account,
    several: bool,
) -> list[Table]:
    if several and not len(cells.lines):
        account.lose("files", "no rows", 1, [Path(cells.label).name])
        return []
    cells, spent, masked = _chosen(require_rows(cells), options, expected, account)
    roles = roles_in(cells, spent, options, expected)
    axes, units = positions_in(roles.axes, expected, account)
    roles.axes = dict(zip(axes, roles.axes.values(), strict=True))  # since degrees may have been projected
    calendar = expected.calendar if expected else "standard"
    times, clock = roles.timing.times(calendar) if roles.timing else (np.zeros(len(cells.lines)), None)
    rows, kept = pd.DataFrame(axes | {"time": times}), np.ones(len(times), bool)
    for reason, faulty in faults_of(rows).items():
        account.lose("rows", reason, int(faulty.sum()), cells.places(faulty))
        kept &= ~faulty
    rows["trajectory"] = _trajectories(roles, options, len(rows))
    _require_no_further_axis(rows, kept, roles, cells.label, options, expected)
    _account_for(roles, account)
    rows["trajectory_name"] = _trajectory_names(roles, len(rows))
    rows = rows.assign(file=cells.label, place=cells.place, line=cells.lines).astype(
        {"file": "category", "place": "category"}
    )
    whole = Table(
        cells.label, tuple(axes), rows, pd.DataFrame(), units, clock, (cells,) if expected else (), origin=source
    )
    return [
        replace(
            whole,
            rows=rows[chosen],
            values=_values(columns, chosen, masked, cells, options, account),
            titles={name: column.title for name, column in columns.items()},
            units=units | stated,
        )
        for chosen, columns, stated in _parts(roles, kept, options, cells, account)
    ]


def _chosen(
    cells: Cells, options: ImportOptions, expected: Expected | None, account: Account
) -> tuple[Cells, list[str], Bool[np.ndarray, " rows"]]:
    """Return the rows that --select and --mask leave, and the titles of the columns that they name.

    Where empty rows are kept, so are masked ones, and the last result marks them.
    """
    recalled = expected.recalled.select if expected else {}
    select = {name: value for name, value in recalled.items() if column_called(name, cells.columns)} | options.select
    spent = []
    for name, value in select.items():
        column = required_column(name, cells.columns, "--select")
        if not (same := column.equals(value)).any():
            raise InputError(f"The column {column.title} has no {value}. It has {listed(column.sample)}.")
        cells = cells.without(~same, f"another {column.name} than {value}", account)
        if role_of(column.title) != "time" and not find(column.name, (*options.variables, *options.parameters)):
            account.leave_out(column.title, f"{value} is selected")
            spent.append(column.title)
    masked = np.zeros(len(cells.lines), bool)
    if options.mask:
        column = required_column(options.mask, cells.columns, "--mask")
        void = column.blank | (column.numbers == 0) | column.texts.str.casefold().isin(NO).to_numpy()
        masked = void[column.codes]
        if not (expected and expected.keeps_empty_rows):
            cells = cells.without(masked, f"masked by {column.name}", account)
            masked = masked[~masked]
        account.assign(column.title, "mask")
        spent.append(column.title)
    return cells, spent, masked


def positions_in(
    columns: dict[str, Column], expected: Expected | None, account: Account
) -> tuple[Axes, dict[str, str]]:
    axes = {}
    for axis, column in columns.items():
        account.assign(column.title, "coordinate")
        axes[axis] = column.degrees(ANGLES[axis], hemisphere(column.unit)) if axis in ANGLES else column.values
    units = {axis: column.unit for axis, column in columns.items()}
    return true_points(axes, units, expected)


def _trajectories(roles: Roles, options: ImportOptions, rows: int) -> pd.Categorical:
    """With no column for them, each combination of the parameters that --parameter names is one."""
    parameters = [column for name, column in roles.variables.items() if find(name, options.parameters)]
    labels = pd.Series([""] * rows, dtype="category")
    for column in [roles.trajectory] if roles.trajectory else parameters:
        labels = labels.astype(str) + " " + column.texts.to_numpy()[column.codes]
    return pd.Categorical(labels)


def _trajectory_names(roles: Roles, rows: int) -> pd.Categorical:
    """Return the name of each row's trajectory, which is "" if the table has no column of trajectories."""
    if roles.trajectory is None:
        return pd.Categorical.from_codes(np.zeros(rows, np.int8), [""])
    names = pd.Categorical([trajectory_name(text) for text in roles.trajectory.texts])
    return names[roles.trajectory.codes]


def _require_no_further_axis(
    rows: pd.DataFrame, kept: np.ndarray, roles: Roles, label: str, options: ImportOptions, expected: Expected | None
) -> None:
    """Where the readings are in one column called value, that axis says what they are of."""
    keys = rows.assign(quantity=roles.quantity.codes) if roles.quantity else rows
    unique = keys.assign(dropped=np.where(kept, -1, np.arange(len(kept))))
    exempt = {name for name in roles.variables if expected and not find(name, expected.drivers)}
    if not roles.axes:
        return
    column = telling_apart(unique, rows[list(roles.axes)], roles, exempt)
    generic = any(VALUE.fullmatch(each.plain) for each in roles.variables.values())
    if column and generic and not (roles.quantity or column.is_numeric):
        roles.quantity = column
        del roles.others[column]
    elif column:
        runs = f"make each a trajectory with --parameter {column.name}" if column.is_numeric else "call it trajectory"
        raise InputError(
            f"{label} has rows with the same place and time, which {column.title} tells apart: "
            f"{listed(column.sample)}. Keep one with --select {column.name}=VALUE{f', or {runs}' * (not expected)}."
        )


def _account_for(roles: Roles, account: Account) -> None:
    for column in roles.timing.columns if roles.timing else []:
        account.assign(column.title, "time")
    if roles.trajectory:
        account.assign(roles.trajectory.title, "trajectory")
    if roles.quantity:
        account.assign(roles.quantity.title, "names of fields")
    for column in roles.units.values():
        account.assign(column.title, "units")
    for name, column in roles.variables.items():
        account.assign(column.title, "field", name)
    for column, reason in roles.others.items():
        (account.assign if reason == "identifier" else account.leave_out)(column.title, reason)


def _parts(
    roles: Roles, kept: Bool[np.ndarray, " rows"], options: ImportOptions, cells: Cells, account: Account
) -> Iterator[tuple[Bool[np.ndarray, " rows"], dict[str, Column], dict[str, str]]]:
    """The rows, variables and units of each table."""
    splitting = [*filter(None, [roles.quantity]), *roles.units.values()]
    keys = pd.DataFrame({at: column.codes for at, column in enumerate(splitting)} or {0: np.zeros(len(kept), int)})
    groups = keys.groupby(list(keys), sort=False).ngroup().to_numpy()
    if len(found := pd.unique(groups[kept])) > MAX_PARTS:
        raise InputError(f"{cells.label} has over {MAX_PARTS} variables and units. Keep only the rows that you need.")
    for group in found if len(found) else [0]:
        first = int(np.argmax(groups == group))
        chosen, columns = kept & (groups == group), dict(roles.variables)
        stated = {name: column.unit for name, column in columns.items()}
        stated |= {name: str(column.texts[column.codes[first]]) or stated[name] for name, column in roles.units.items()}
        if roles.quantity:
            value = next(name for name, column in columns.items() if VALUE.fullmatch(column.plain))
            title, unit = split_unit(roles.quantity.texts[roles.quantity.codes[first]])
            if not title or (options.variables and not find(title, with_stems(options.variables))):
                reason = "a variable that is not asked for" if title else "no variable"
                account.lose("rows", reason, int(chosen.sum()), cells.places(chosen))
                continue
            columns[stored_name(title)], stated[stored_name(title)] = columns.pop(value), stated.pop(value) or unit
        yield chosen, columns, stated


def _values(
    columns: dict[str, Column],
    rows: Bool[np.ndarray, " rows"],
    masked: Bool[np.ndarray, " rows"],
    cells: Cells,
    options: ImportOptions,
    account: Account,
) -> pd.DataFrame:
    """A column with detection limits gets a second one, which says on which side of them its values lie."""
    values = {}
    for name, column in columns.items():
        account.lose(values_of(name), "empty", int(np.sum(rows & column.blank[column.codes])))
        if options.is_covariate(name):
            numbers, sides = covariate_numbers(name, column, account), np.zeros(0)
        else:
            limits, sides = column.limits()
            numbers = np.append(np.where(np.isnan(limits), column.numbers[: len(limits)], limits), column.parsed)
            sides = np.append(sides, np.nan * column.parsed)
        if (worded := rows & (np.isnan(numbers) & ~column.blank)[column.codes]).any():
            example = column.texts[column.codes[np.argmax(worded)]][:20]
            account.lose(values_of(name), f"no number, such as {example!r}", int(worded.sum()), cells.places(worded))
        is_void = masked[rows] & (not options.is_covariate(name))
        values[name] = np.where(is_void, np.nan, numbers[column.codes[rows]])
        if np.isfinite(sides).any():
            values[name + BEYOND_LIMIT] = sides[column.codes[rows]]
            account.note(f"A value of {name} such as <1 or >1 counts as one somewhere beyond that limit.")
    return pd.DataFrame(values, np.flatnonzero(rows))


def covariate_numbers(name: str, column: Column, account: Account) -> Float[np.ndarray, " distinct"]:
    """Return a covariate's cells as numbers. Text is a category, unless a run knows the covariate as a number."""
    is_text = column.is_categorical or not column.is_numeric
    if is_text and not column.is_categorical and not find(name, account.categories):
        truths = column.texts.str.casefold().map(TRUTHS).to_numpy(float)
        if np.all(np.isfinite(truths) | column.blank):  # which a data frame holds as numbers
            return truths
    if not (find(name, account.categories) or (is_text and not account.is_for_a_run)):
        return column.numbers
    numbers = np.full(len(column.blank), np.nan)
    numbers[~column.blank] = account.category_numbers(name, column.texts[~column.blank])
    return numbers
