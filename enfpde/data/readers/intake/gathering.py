"""All that a command's inputs hold."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from enfpde.data.crs import Crs
from enfpde.data.readers import formats
from enfpde.data.readers.account import LEFT_OUT, Account
from enfpde.data.readers.formats.source import Source
from enfpde.data.readers.intake.assembly import assemble
from enfpde.data.readers.intake.covariates import (
    grid_mapping_from_maps,
    holds_only_covariates,
    with_maps_added,
    with_maps_sampled,
)
from enfpde.data.readers.intake.designs import add_parameters
from enfpde.data.readers.intake.forcing import add_forcings, numbers_in
from enfpde.data.readers.intake.frames import as_series
from enfpde.data.readers.intake.interpret import Interpretation, wanted_in
from enfpde.data.readers.intake.joining import join_parts
from enfpde.data.readers.intake.listing import as_table
from enfpde.data.readers.intake.series import Series
from enfpde.data.readers.names import find
from enfpde.data.readers.options import Expected, ImportOptions
from enfpde.data.readers.tables.pooling import pool_tables
from enfpde.data.readers.tables.reading import read_tables
from enfpde.data.readers.tables.table import Table
from enfpde.messages.errors import InputError, listed, unknown
from enfpde.messages.options import Option


class Gathered(NamedTuple):
    pieces: list[Series]  # of gridded series
    table: Table | None  # of all the readings that come as rows
    placeless: list[Table]  # of forcings that are numbers, or of designs
    maps: list[Series]  # gridded data that holds nothing but covariates


def gather(
    inputs: Sequence[formats.Input], options: ImportOptions, expected: Expected | None, account: Account
) -> Gathered:
    """Read all the inputs, and sort what they hold into gridded series, tables and maps of covariates."""
    found = formats.read_all(inputs, account)
    if not found:
        raise InputError("The files hold no frames to learn from.")
    sources = [each for each in found if isinstance(each, Source)]
    files = [each for each in found if not isinstance(each, Source)]
    tables = read_tables(files, options, expected, account, is_beside_grids=bool(sources)) if files else []
    has_design_table = any(not (table.axes or table.clock) for table in tables)
    sources = assemble(sources, options, expected, account, are_designs=has_design_table)
    pieces: list[Series] = []
    for source in sources:
        if wanted_in(source.data, options.variables, options.covariates):
            interpretation = Interpretation(source, options, expected, account)
            if interpretation.axes.is_list:
                tables.append(as_table(interpretation))
            else:
                pieces += interpretation.series()
        _account_for_the_unused(source, options, account)

    with_places = [table for table in tables if table.axes]
    forcings = [table for table in tables if not table.axes and table.clock]
    designs = [table for table in tables if not table.axes and not table.clock]
    placed = pool_tables(with_places, options, expected, account) if with_places else None
    placeless = [pool_tables(group, options, expected, account) for group in (forcings, designs) if group]
    maps = _shared_maps(pieces, placed)
    pieces = [piece.in_crs(expected and expected.crs) for piece in pieces if piece not in maps]
    gathered = Gathered(pieces, placed, placeless, _joined_by_name(maps, account))
    if not expected:
        _require_variables(sources, options, account, gathered)
    if placed is not None and placed.values.shape[1] and placed.rows.empty:
        raise InputError(f"{placed.label} has no usable rows: {account.losses_of('rows')}.")
    return gathered


def _account_for_the_unused(source: Source, options: ImportOptions, account: Account) -> None:
    """Leave out each of a source's variables that has got no role, and pass on its reader's notes."""
    for name in source.data.variables:
        account.leave_out(name, "not asked for" if options.variables else "its file has no fields")
    for name, reason in source.left_out.items():
        account.leave_out(name, reason)
    for note in source.notes:
        account.note(note)


def trajectories_in(found: Gathered, options: ImportOptions, account: Account) -> list[Series]:
    """Return the trajectories, with any covariates, forcings and parameters that came in files of their own."""
    pieces = [each for each in _pieces(found, options, account) if not _is_forcing(each)]
    if not pieces:
        raise InputError("The files hold nothing but the forcing. Add the fields that it drives.")
    trajectories = [with_maps_added(each, found.maps, account) for each in join_parts(pieces, account)]
    for table in found.placeless:
        if table.clock is None:
            trajectories = add_parameters(trajectories, table, account)
    timed = found._replace(table=None, placeless=[table for table in found.placeless if table.clock])
    return add_forcings(trajectories, forcings_in(timed, options, account), account)


def forcings_in(found: Gathered, options: ImportOptions, account: Account) -> list[Series]:
    """Return the series that hold nothing but forcings."""
    alike = defaultdict(list)
    for piece in filter(_is_forcing, _pieces(found, options, account)):
        alike[frozenset(piece.fields)].append(piece)
    for table in found.placeless:
        for name in table.values:
            if not options.forces(name):
                account.revise(name, LEFT_OUT + f"it has no place, and {Option.FORCING} does not name it")
    columns = [(table, name) for table in found.placeless for name in table.values if options.forces(name)]
    numbers = [series for table, name in columns for series in numbers_in(table, name, account)]
    return numbers + [series for pieces in alike.values() for series in join_parts(pieces, account)]


def _shared_maps(pieces: list[Series], table: Table | None) -> list[Series]:
    """Return the pieces that hold only covariates and serve every trajectory.

    In a steady study, a covariate that is given several times is an input field, of which each design has its own.
    """
    maps = [each for each in pieces if holds_only_covariates(each) and not _is_forcing(each)]
    has_time = any(each.timed for each in pieces) or (table is not None and table.clock is not None)
    trajectories = len(pieces) - len(maps)
    if table is not None:
        trajectories += table.rows["trajectory"].nunique()
    if has_time or trajectories < 2:
        return maps
    times_given = Counter(frozenset(each.static) for each in maps)
    return [each for each in maps if times_given[frozenset(each.static)] == 1]


def _joined_by_name(maps: list[Series], account: Account) -> list[Series]:
    """Join the files of each covariate that changes into one series."""
    alike = defaultdict(list)
    for piece in maps:
        alike[frozenset(piece.fields) or piece].append(piece)
    return [series for pieces in alike.values() for series in join_parts(pieces, account)]


def _is_forcing(series: Series) -> bool:
    return bool(series.fields) and all(field.is_forcing for field in series.fields.values())


def _pieces(found: Gathered, options: ImportOptions, account: Account) -> list[Series]:
    if found.table is None:
        return found.pieces
    grid_mapping = options.grid_mapping or grid_mapping_from_maps(found.table.axes, found.maps, account)
    table = with_maps_sampled(
        found.table, found.maps, Crs.of(found.table.axes, found.table.units, grid_mapping), account
    )
    may_move = all(map(_is_forcing, found.pieces))
    return found.pieces + [
        replace(each, grid_mapping=grid_mapping) for each in as_series(table, options, account, may_move)
    ]


def _require_variables(sources: list[Source], options: ImportOptions, account: Account, found: Gathered) -> None:
    """Refuse an import that lacks a variable which was asked for, or that has no field at all."""
    tables = [table for table in (found.table, *found.placeless) if table]
    read = {name for table in tables for name in (*table.values, *table.units)}
    read |= {name for piece in found.pieces for name in piece.parameters}
    for name in (*options.variables, *options.parameters, *options.forcing, *options.covariates):
        for source in sources:
            if name in source.left_out:
                raise InputError(f"{name} cannot be imported: {source.left_out[name]}.")
        if not (find(name, read) or any(wanted_in(source.data, (name,)) for source in sources)):
            raise unknown("variable", name, account.roles)
    if found.pieces or (found.table and found.table.values.shape[1]):
        return
    if tables and not found.table:
        raise InputError(f"{tables[0].label} has no columns x and y, or lon and lat. It has {listed(account.roles)}.")
    labels = [*(source.label for source in sources), *(table.label for table in tables), "The input"]
    roles = listed(f"{name} is {role}" for name, role in account.roles.items())
    raise InputError(f"{labels[0]} has no numbers that could be fields. {roles}")
