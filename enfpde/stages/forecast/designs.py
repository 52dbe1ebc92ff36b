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
from enfpde.errors import InputError, listed
from enfpde.forecaster import Observations
from enfpde.geometry.grid import Grid
from enfpde.models.contents import Contents
from enfpde.report.summary import Line, account_lines
from enfpde.stages.forecast.expectations import expected_by, options_for
from enfpde.stages.forecast.givens import Givens, note_extrapolation

MAX_DESIGNS = 2**16


class Designs(NamedTuple):
    givens: list[Givens]
    account: Account

    @classmethod
    def of(
        cls, sources: Sequence[formats.Input], contents: Contents, options: ImportOptions, asked: Grid | None
    ) -> Self:
        """Each row of a table of parameters is one, and so is each trajectory of a file with fields or places."""
        account, found = Account(), [Givens({}, np.zeros(0), pd.DataFrame(), None)]
        if sources:
            found = _read(sources, contents, options_for(contents, options), account)
        if not found:
            wanted = listed([*contents.run.dataset["parameters"], *contents.run.dataset["static"]])
            raise InputError(f"No design is given. The run takes {wanted}, and the file has {listed(account.roles)}.")
        note_extrapolation(found, contents, account)
        return cls([each.shaped(contents, asked) for each in found], account)

    def observations(self, contents: Contents) -> Iterator[Observations]:
        """With no readings."""
        sizes = len(contents.grid.axes), len(contents.run.dataset["fields"])
        return (Observations.none(*sizes, each.conditions(contents)) for each in self.givens)

    def lines(self, contents: Contents) -> Iterator[Line]:
        yield "designs", f"{len(self.givens):,}"
        yield from account_lines(self.account.record(), contents.run.units)


def _read(
    sources: Sequence[formats.Input], contents: Contents, options: ImportOptions, account: Account
) -> list[Givens]:
    pieces, placed, placeless, _ = gather(sources, options, expected_by(contents), account)
    found = [Givens.in_series(series, contents, account) for series in pieces]
    for table in filter(None, [placed, *placeless]):
        groups = table.rows.groupby("trajectory" if table.axes else table.rows.index, sort=False, observed=True)
        if groups.ngroups > MAX_DESIGNS:
            raise InputError(f"One forecast takes {MAX_DESIGNS:,} designs. Cut the table into parts.")
        parts = (replace(table, rows=rows, values=table.values.loc[rows.index]) for _, rows in groups)
        found += [Givens.in_table(part, contents, account) for part in parts]
    return found
