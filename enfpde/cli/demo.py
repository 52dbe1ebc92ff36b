"""A first look: the commands that take a station log to a map and a report."""

import shlex
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated

from typer import Context, Option

from enfpde.messages.console import notice

COMMANDS = (
    "import {}/stations.csv --name weather --cycle 24",
    "fit weather --name weather --set fit.anchored.network=false",
    "forecast weather --from {}/latest.csv --leads 0h,2h,4h,6h,8h --at {}/towns.csv --below t=0 "
    "--out {}/forecast.csv --plot {}/forecast.png",
    "evaluate weather --history 3",
)


def demo(
    context: Context, workdir: Annotated[Path, Option(help="It works in the folder demo there.")] = Path()
) -> None:
    """Fit made-up weather stations, map the chance of frost, and write a report."""
    from enfpde.stages.forecast.output.files import forecast_file, require_writable, write_table

    weather = resolve_name("enfpde.generators._weather")
    folder = workdir / "demo"
    log = weather.station_log()
    tables = {"stations": log, "latest": log[log.time >= log.time.unique()[-3]], "towns": weather.TOWNS}
    for name, table in tables.items():
        require_writable(path := folder / f"{name}.csv", (".csv",), [], overwrite=False)
        with forecast_file(path) as draft:
            write_table(table, draft)
    notice(f"{folder / 'stations.csv'} has three weeks of made-up temperatures.")
    for command in COMMANDS:
        words = [word.replace("{}", str(folder)) for word in f"{command} --workdir {{}}".split()]
        notice(f"\n$ enfpde {shlex.join(words)}", "bold")
        context.find_root().command.main(words, "enfpde", standalone_mode=False)
    print(folder / "forecast.png", folder / "runs" / "weather" / "report.html", sep="\n")
