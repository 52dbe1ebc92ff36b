"""GRIB, through ecCodes. Messages stand alone, so a field is put together from all the files of an input."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import xarray as xr

from enfpde.data.readers.account import Account
from enfpde.data.readers.formats.grib import sorting
from enfpde.data.readers.formats.grib.dataset import dataset_of
from enfpde.data.readers.formats.grib.messages import MESSAGES, Message, group_by, index_messages
from enfpde.data.readers.formats.grib.records import Fields, records_of, with_winds_turned
from enfpde.data.readers.formats.inventory import Inventory
from enfpde.data.readers.formats.source import Source
from enfpde.messages.options import Option


@dataclass(frozen=True, eq=False)
class GribSource(Source):
    """What one GRIB file makes by itself, with its messages, from which `join_files` starts again."""

    messages: Sequence[Message] = field(default=(), kw_only=True)


def read_grib(path: Path, inventory: Inventory) -> list[Source]:
    messages = index_messages(path, inventory)
    # Which messages have a use shows only beside the other files, so `join_files` accounts for that.
    sources = _sources_of(messages, str(path), Inventory(path)) or [Source(str(path), xr.Dataset())]
    return [GribSource(each.label, each.data, messages=messages) for each in sources]


def join_files(files: Sequence[GribSource], select: Mapping[str, str], account: Account) -> list[Source]:
    """Return the trajectories that several GRIB files make together, and account for each of their messages."""
    by_file = {source.label: source.messages for source in files}
    messages = [message for own in by_file.values() for message in own]
    label = files[0].label if len(by_file) == 1 else f"{files[0].label} and the other GRIB files"
    inventory = Inventory(label)
    inventory.count(MESSAGES, len(messages))
    sources = _sources_of(sorting.select_messages(messages, select, inventory), label, inventory)
    inventory.require_balance(sources)
    inventory.report_losses(account)
    return sources or [Source(label, xr.Dataset())]


def _sources_of(messages: Sequence[Message], label: str, inventory: Inventory) -> list[Source]:
    sources = []
    grids = group_by(messages, lambda each: each.grid)
    for grid, on_grid in grids.items():
        for run in sorting.split_runs(on_grid):
            notes: list[str] = []
            fields, left_out = _fields_of(run, inventory, notes)
            forecasts = sorting.split_forecasts(fields, inventory) if fields else []
            if overlap := len(forecasts) > 1:
                notes.append(
                    f"The forecasts overlap, so each is a trajectory. {Option.SELECT.pair('step', 'HOURS')} makes one "
                    "series."
                )
            for data in [dataset_of(each, grid, inventory) for each in forecasts] or [xr.Dataset()]:
                sources.append(
                    Source(label, data, separate=overlap, part=len(grids) > 1, notes=notes, left_out=left_out)
                )
    return sources


def _fields_of(messages: Sequence[Message], inventory: Inventory, notes: list[str]) -> tuple[Fields, dict[str, str]]:
    """Return the records of each field of one run, and the fields that are left out, with the reason."""
    fields = {}
    left_out = {}
    for name, own in sorting.name_fields(messages).items():
        if distinct := sorting.without_repeats(own, inventory):
            fields[name] = records_of(name, distinct, inventory, notes)
        else:
            left_out[name] = sorting.ALIKE
    fields = with_winds_turned(fields, inventory, notes)
    return {name: records for name, records in fields.items() if records}, left_out
