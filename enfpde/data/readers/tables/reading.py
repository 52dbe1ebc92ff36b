"""From the tables of an input to readings. Every row and column ends as kept, or as left out for a reason."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from enfpde.data.clock import Clock
from enfpde.data.readers.account import Account
from enfpde.data.readers.angles import with_stems
from enfpde.data.readers.names import find, plain, split_unit, stored_name, trajectory_name
from enfpde.data.readers.options import Expected, ImportOptions
from enfpde.data.readers.tables.cells import Cells, Rows, require_rows
from enfpde.data.readers.tables.column import Column
from enfpde.data.readers.tables.evidence import NAMES
from enfpde.data.readers.tables.files import read_cells
from enfpde.data.readers.tables.grouping import first_rows, group_numbers
from enfpde.data.readers.tables.places import positions_in, with_hemispheres_applied
from enfpde.data.readers.tables.repeats import require_no_further_axis
from enfpde.data.readers.tables.roles import VALUE, Context, Roles, quantities_in, roles_in
from enfpde.data.readers.tables.selection import Selection, select_rows
from enfpde.data.readers.tables.stations import read_stations, with_positions
from enfpde.data.readers.tables.table import Table, constant, faults_of
from enfpde.data.readers.tables.values import read_values
from enfpde.messages.errors import InputError, listed

MAX_PARTS = 256


def read_tables(
    sources: Sequence[Path | pd.DataFrame],
    options: ImportOptions,
    expected: Expected | None,
    account: Account,
    is_beside_grids: bool,
) -> list[Table]:
    """Return a table for each file or sheet, and in a long one for each variable and each unit that its rows state."""
    unsettled = _unsettled_rows(account)
    several = len(sources) > 1 or is_beside_grids
    found = []
    for source in sources:
        if not (isinstance(source, Path) and options.lists_stations(source)):
            found += read_cells(source, account, verbatim=expected is not None, among_others=several)
    if several or len(found) > 1:
        empty = [Path(cells.label).name for cells in found if not len(cells)]
        account.lose("files", "no rows", len(empty), empty)
        found = [cells for cells in found if len(cells)]
    placed = with_positions(list(map(require_rows, found)), read_stations(options, account), options, account)
    selections = {
        origin: select_rows(with_hemispheres_applied(cells, account), options, expected, account)
        for origin, cells in placed.items()
    }
    quantities = {name for each in selections.values() for name in quantities_in(each.cells)}
    context = Context(options, expected, is_beside_grids, has_several_quantities=len(quantities) > 1)
    tables = [
        table
        for (origin, selection), roles in zip(selections.items(), _roles_in_all(selections, context), strict=True)
        for table in _tables_of(origin, selection, roles, context, account)
    ]
    _require_balance(list(placed), tables, _unsettled_rows(account) - unsettled, account)
    return tables


def locate_rows(
    cells: Cells, roles: Roles, expected: Expected | None, account: Account
) -> tuple[pd.DataFrame, dict[str, str], Clock | None]:
    """Return each row's position and any time, with the units of the axes and the clock."""
    axes, units = positions_in(roles.axes, expected, account)
    roles.axes = dict(zip(axes, roles.axes.values(), strict=True))  # since degrees may have been projected
    if roles.timing is None:
        return pd.DataFrame(axes, pd.RangeIndex(len(cells)), copy=False), units, None
    records = [column.codes for column in roles.columns if column not in roles.timing.columns]
    times, clock = roles.timing.times(expected.calendar if expected else "standard", records)
    return pd.DataFrame(axes | {"time": times}, copy=False), units, clock


def usable_rows(rows: pd.DataFrame, cells: Cells, account: Account) -> Rows:
    """Mark the rows whose position and time can be used, and count the others."""
    usable = np.ones(len(rows), bool)
    for reason, faulty in faults_of(rows):
        cells.lose(faulty, reason, account)
        usable &= ~faulty
    return usable


def _roles_in_all(selections: dict[Cells, Selection], context: Context) -> list[Roles]:
    """Return the roles in each table. A column that holds readings in one does so in all, though it be all zeros."""
    found = [roles_in(cells, spent, context) for cells, spent, _ in selections.values()]
    readings = frozenset(column.plain for roles in found for column in roles.variables.values())
    return [
        roles_in(cells, spent, context._replace(readings=readings))
        if any(column.plain in readings for column in roles.others)
        else roles
        for (cells, spent, _), roles in zip(selections.values(), found, strict=True)
    ]


def _tables_of(
    origin: Cells, selection: Selection, roles: Roles, context: Context, account: Account
) -> Iterator[Table]:
    cells, _, masked = selection
    options = context.options
    expected = context.expected
    rows, units, clock = locate_rows(cells, roles, expected, account)
    usable = usable_rows(rows, cells, account)
    if clock is None:
        rows["time"] = 0.0
    rows["trajectory"], rows["trajectory_name"] = _trajectories(roles, options, len(rows))
    require_no_further_axis(rows, usable, roles, cells.label, expected)
    _account_for(roles, account)
    rows = rows.assign(file=constant(cells.label, len(rows)), place=constant(cells.place, len(rows)), line=cells.lines)
    if expected:
        rows["row"] = np.arange(len(rows))

    for chosen, columns, stated in _parts(roles, usable, options, cells, account):
        values: dict[str, np.ndarray] = {}
        for name, column in columns.items():
            values |= read_values(name, column, cells, chosen, options.is_covariate(name), account)
            if not options.is_covariate(name):
                values[name][masked[chosen]] = np.nan
        own = rows if chosen.all() else rows[chosen]
        frame = pd.DataFrame(values, own.index, copy=False)
        table = Table(cells.label, tuple(roles.axes), own, frame, units | stated, clock)
        yield replace(table, cells=(cells,), columns=columns, origin=origin) if expected else table


def _trajectories(roles: Roles, options: ImportOptions, rows: int) -> tuple[pd.Categorical, pd.Categorical]:
    """Return the label of each row's trajectory, and its name, which only a column of trajectories gives.

    With no such column, each combination of the parameters that --parameter names is a trajectory.
    """
    parameters = [column for name, column in roles.variables.items() if find(name, options.parameters)]
    columns = [roles.trajectory] if roles.trajectory else parameters
    if not (columns and rows):
        return constant("", rows), constant("", rows)
    groups = group_numbers([column.codes for column in columns], rows)
    labels = [" ".join(column.text(row) for column in columns) for row in first_rows(groups)]
    names = pd.Categorical(list(map(trajectory_name, labels)))[groups] if roles.trajectory else constant("", rows)
    return pd.Categorical(labels)[groups], names


def _account_for(roles: Roles, account: Account) -> None:
    assigned = dict.fromkeys(roles.timing.columns if roles.timing else [], "time")
    assigned |= dict.fromkeys(roles.units.values(), "units")
    for column, role in ((roles.trajectory, "trajectory"), (roles.quantity, "names of fields")):
        if column:
            assigned[column] = role
    for column, role in assigned.items():
        for title in column.titles:
            account.assign(title, role)
    for name, column in roles.variables.items():
        for title in column.titles:
            account.assign(title, "field", name)
    for column, reason in roles.others.items():
        for title in column.titles:
            (account.assign if reason == NAMES else account.leave_out)(title, reason)


def _parts(
    roles: Roles, usable: Rows, options: ImportOptions, cells: Cells, account: Account
) -> Iterator[tuple[Rows, dict[str, Column], dict[str, str]]]:
    """Yield the rows, the variables and the units of each table."""
    splitting = [*filter(None, [roles.quantity]), *roles.units.values()]
    titled = {name: column.unit for name, column in roles.variables.items()}
    if not (splitting and usable.any()):
        yield usable, roles.variables, titled
        return
    groups = group_numbers([column.codes for column in splitting], len(cells))
    if len(found := pd.unique(groups[usable])) > MAX_PARTS:
        raise InputError(f"{cells.label} has over {MAX_PARTS} variables and units. Keep only the rows that you need.")
    for group in found:
        chosen = usable & (groups == group)
        first = int(np.argmax(chosen))
        units = titled | {name: column.text(first) or titled[name] for name, column in roles.units.items()}
        columns = dict(roles.variables)
        if roles.quantity and roles.measures:
            quantity, unit = split_unit(roles.quantity.text(first))
            names = _names_of_measures(quantity, roles, options)
            if not names:
                cells.lose(chosen, "a variable that is not asked for" if quantity else "no variable", account)
                continue
            columns = {name: column for name, column in columns.items() if name not in roles.measures}
            columns |= {name: roles.variables[measure] for measure, name in names.items()}
            units = {name: units[name] for name in columns if name in units} | {
                name: units[measure] or unit for measure, name in names.items()
            }
        yield chosen, columns, units


def _names_of_measures(quantity: str, roles: Roles, options: ImportOptions) -> dict[str, str]:
    """Name the measures of one quantity, as far as they are asked for. Its value is called as the quantity is."""
    names = {}
    if quantity:
        for measure in roles.measures:
            is_value = len(roles.measures) == 1 or VALUE.fullmatch(plain(measure))
            name = stored_name(quantity if is_value else f"{quantity}_{measure}")
            if not options.variables or find(name, with_stems(options.variables)):
                names[measure] = name
    return names


def _unsettled_rows(account: Account) -> int:
    """Return how many rows have been read and not dropped."""
    losses = account.record()["lost"]
    return account.read["rows"] - sum(loss["count"] for loss in losses if loss["what"] == "rows")


def _require_balance(origins: list[Cells], tables: list[Table], unsettled: int, account: Account) -> None:
    """Refuse tables with a row or a column that is neither kept nor left out for a reason."""
    kept = sum(len(table.rows) for table in tables)
    titles = [column.title for cells in origins for column in cells.columns if column.title not in account.roles]
    if kept != unsettled or titles:
        lost = f"the columns {listed(titles)}" if titles else f"{abs(unsettled - kept):,} rows"
        raise InputError(
            f"The account of {listed(cells.label for cells in origins)} does not balance: it cannot say what became "
            f"of {lost}. Save the table as plain CSV with a row for each reading, and please report this."
        )
