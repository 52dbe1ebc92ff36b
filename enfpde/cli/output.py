"""Results, on stdout."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from rich import box
from rich.console import Console
from rich.table import Table

from enfpde.report import backtest
from enfpde.report.table import Row, remarks, results_table

WIDTH_IN_A_LOG = 200  # columns, since a file has no width of its own
UNLIMITED = 10**6  # a width at which no table wraps


def print_results(rows: list[Row]) -> None:
    console = _console()
    print_sheet(*backtest.sheet_of([row for row in rows if row["split"] == backtest.SPLIT]))
    for _, group in groupby((row for row in rows if row["split"] != backtest.SPLIT), lambda row: row["run"]):
        run_rows = list(group)
        for table in _fitting(run_rows, console):
            console.print(table, crop=False)
        for remark in remarks(run_rows):
            console.print(remark, soft_wrap=True)


def _fitting(rows: list[Row], console: Console) -> Iterator[Table]:
    """Yield tables with as many fields as there is room for. Each keeps its width, so no figure is cut short."""

    def table_of(fields: list[str]) -> Table:
        table = results_table(rows, fields)
        table.width = console.measure(table, options=console.options.update_width(UNLIMITED)).maximum
        return table

    fields = list(rows[0]["channels"])
    while fields:
        fitting = (
            count for count in range(len(fields), 1, -1) if (table_of(fields[:count]).width or 0) <= console.width
        )
        count = next(fitting, 1)
        yield table_of(fields[:count])
        fields = fields[count:]


def print_sheet(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(*headings, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    for column in table.columns:
        column.overflow = "fold"
    if rows:
        _console().print(table)


def print_lines(lines: Iterable[Sequence[str]]) -> None:
    table = Table.grid(padding=(0, 2))
    for line in lines:
        table.add_row(*line)
    for column in table.columns:
        column.overflow = "fold"
    _console().print(table)


def _console() -> Console:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = WIDTH_IN_A_LOG
    return console
