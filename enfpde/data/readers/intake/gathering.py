"""All that a command's inputs hold."""

from collections.abc import Sequence
from dataclasses import replace

from enfpde.data.readers import formats
from enfpde.data.readers.account import Account
from enfpde.data.readers.formats.source import Source
from enfpde.data.readers.intake.frames import as_sources
from enfpde.data.readers.intake.interpret import Interpretation, wanted_in
from enfpde.data.readers.intake.joining import joined
from enfpde.data.readers.intake.listing import as_table
from enfpde.data.readers.intake.series import Series
from enfpde.data.readers.names import find
from enfpde.data.readers.options import Expected, ImportOptions
from enfpde.data.readers.tables.pooling import pooled
from enfpde.data.readers.tables.table import Table, read_table
from enfpde.errors import InputError, listed, unknown


def gather(
    inputs: Sequence[formats.Input], options: ImportOptions, expected: Expected | None, account: Account
) -> tuple[list[Series], Table | None]:
    """The pieces of gridded series, and one table of all the readings that come as rows."""
    found = [each for given in inputs for each in formats.read(given, account)]
    if not found:
        raise InputError("The files hold no frames to learn from.")
    pieces, tables = list[Series](), list[Table]()
    for each in found:
        if not isinstance(each, Source):
            tables += read_table(each, options, expected, account, several=len(found) > 1)
            continue
        if wanted_in(each.data, options.variables):
            interpretation = Interpretation(each, options, expected, account)
            if interpretation.axes.is_list:
                tables.append(as_table(interpretation))
            else:
                pieces += interpretation.series()
        for name in each.data.variables:
            account.leave_out(name, "not asked for" if options.variables else "its file has no fields")
        for name, reason in each.left_out.items():
            account.leave_out(name, reason)
        for note in each.notes:
            account.note(note)
    table = pooled(tables, options, expected, account) if tables else None
    if not expected:
        _require_variables(found, options, account, pieces, table)
    if table is not None and table.values.shape[1] and table.rows.empty:
        raise InputError(f"{table.label} has no usable rows: {account.losses_of('rows')}.")
    return pieces, table


def trajectories_in(
    pieces: list[Series], table: Table | None, options: ImportOptions, account: Account
) -> list[Series]:
    """Of what `gather` has found."""
    if table is None:
        return joined(pieces, account)
    pieces = list(pieces)
    for source in as_sources(table, options, account):
        plainly = ImportOptions(
            geometry=options.geometry, parameters=tuple(name for name, each in source.data.items() if not each.ndim)
        )
        (series,) = Interpretation(source, plainly, None, Account()).series()
        account.read["frames"] += len(series)
        pieces.append(replace(series, units=table.units))
    return joined(pieces, account)


def _require_variables(
    found: Sequence[object], options: ImportOptions, account: Account, pieces: list[Series], table: Table | None
) -> None:
    sources = [each for each in found if isinstance(each, Source)]
    read = [
        *(table.values if table else ()),
        *(table.units if table else ()),
        *(name for each in pieces for name in each.parameters),
    ]
    for name in (*options.variables, *options.parameters):
        if reason := next((each.left_out[name] for each in sources if name in each.left_out), None):
            raise InputError(f"{name} cannot be imported: {reason}.")
        if not (find(name, set(read)) or any(wanted_in(each.data, (name,)) for each in sources)):
            raise unknown("variable", name, account.roles)
    if not pieces and not (table and table.values.shape[1]):
        left_out = listed(f"{name} is {role}" for name, role in account.roles.items())
        label = sources[0].label if sources else table.label if table else "The input"
        raise InputError(f"{label} has no numbers that could be fields. {left_out}")
