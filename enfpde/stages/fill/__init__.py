"""Write a file again with its gaps filled, in one command."""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import xarray as xr

from enfpde.data.readers import formats
from enfpde.data.readers.account import Account
from enfpde.data.readers.formats.source import Source
from enfpde.data.readers.intake.gathering import gather
from enfpde.messages.console import notice
from enfpde.messages.errors import InputError
from enfpde.report.summary import surprises
from enfpde.stages.fill.grids import GridFill
from enfpde.stages.fill.tables import TableFill
from enfpde.stages.fill.tiles import TileStore, WorkerPlan
from enfpde.stages.forecast.inputs.expectations import account_for, expected_by, options_for
from enfpde.stages.forecast.output.files import MARKED, forecast_file
from enfpde.stages.one_command import Job, tell_held_out_error
from enfpde.workspace.locks import locked
from enfpde.workspace.staging import remove


def fill(job: Job, workforce: WorkerPlan) -> pd.DataFrame | xr.Dataset:
    """Return the filled table, or the filled gridded data. That is read lazily, if it has been written to a file."""
    is_table = any(not isinstance(part, Source) for each in job.sources for part in formats.read(each, Account()))
    job.require_writable((".csv", *MARKED))
    if job.out and is_table and job.out.suffix.lower() != ".csv":
        raise InputError(f"A table is written again as a table, so {job.out} must end in .csv.")
    fitted = job.fitted()
    account = account_for(fitted)
    options = options_for(fitted, job.reading_options)
    expected = expected_by(fitted)._replace(keeps_empty_rows=True)
    gathered = gather(job.sources, options, expected, account)
    work = (GridFill if gathered.table is None else TableFill)(fitted, gathered, options, account)

    with ExitStack() as stack:
        out = job.out or Path(stack.enter_context(TemporaryDirectory())) / f"filled{work.suffixes[0]}"
        if out.suffix.lower() not in work.suffixes:
            raise InputError(f"This input is written again as {' or '.join(work.suffixes)}, and {out} is neither.")
        stack.enter_context(locked(out))
        store = TileStore.beside(out, fitted, job.stamp + options.model_dump_json())
        store.complete(work.tiles(), fitted, workforce)
        with forecast_file(out) as draft:
            count = work.write(store, draft)
        if plot := job.picture:
            with forecast_file(plot) as draft:
                work.filling(store).save(draft)
        remove(store.folder)
        filled = work.opened(out)
        if isinstance(filled, xr.Dataset) and job.out is None:
            with filled:
                filled.load()

    for line in surprises(account.record()):
        notice(line)
    notice(f"Filled {count:,} values.")
    tell_held_out_error(fitted.run, ["new places"] * (fitted.run.is_survey and is_table) + ["gaps", "new places"])
    return filled
