"""The designs that a steady study is asked about."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from enfpde.data.readers import formats
from enfpde.data.readers.account import Account
from enfpde.data.readers.intake.gathering import gather
from enfpde.data.readers.options import ImportOptions
from enfpde.geometry.grid import Grid
from enfpde.messages.errors import InputError, listed
from enfpde.models.fitted_run import FittedRun
from enfpde.report.summary import Line, account_lines
from enfpde.stages.forecast.inputs.expectations import expected_by, options_for
from enfpde.stages.forecast.inputs.setup import CaseSetup, note_extrapolation

MAX_DESIGNS = 2**16


class Designs(NamedTuple):
    """The designs of one call, with the account of the files that they are from."""

    setups: list[CaseSetup]
    account: Account

    @classmethod
    def read(
        cls, sources: Sequence[formats.Input], fitted: FittedRun, options: ImportOptions, asked: Grid | None
    ) -> Self:
        """Read a design from each row of a table of parameters, and from each trajectory of a file with places."""
        account = Account()
        if sources:
            setups = _read(sources, fitted, options_for(fitted, options), account)
        else:  # the `asked` mesh is then all that tells the design
            setups = [CaseSetup({}, np.zeros(0), pd.DataFrame(), None)]
        if not setups:
            wanted = listed([*fitted.run.dataset["parameters"], *fitted.run.dataset["static"]])
            raise InputError(f"No design is given. The run takes {wanted}, and the file has {listed(account.roles)}.")
        note_extrapolation(setups, fitted, account)
        return cls([setup.with_shape(fitted, asked) for setup in setups], account)

    def lines(self, fitted: FittedRun) -> Iterator[Line]:
        yield "designs", f"{len(self.setups):,}"
        yield from account_lines(self.account.record(), fitted.run.units)


def _read(
    sources: Sequence[formats.Input], fitted: FittedRun, options: ImportOptions, account: Account
) -> list[CaseSetup]:
    pieces, placed, placeless, _ = gather(sources, options, expected_by(fitted), account)
    found = [CaseSetup.in_series(series, fitted, account) for series in pieces]
    for table in filter(None, [placed, *placeless]):
        groups = table.rows.groupby("trajectory" if table.axes else table.rows.index, sort=False, observed=True)
        if groups.ngroups > MAX_DESIGNS:
            raise InputError(f"One forecast takes {MAX_DESIGNS:,} designs. Cut the table into parts.")
        parts = (replace(table, rows=rows, values=table.values.loc[rows.index]) for _, rows in groups)
        found += [CaseSetup.in_table(part, fitted, account) for part in parts]
    return found
