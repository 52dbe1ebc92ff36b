"""The `enfpde` command: parse, call a stage, print. Heavy imports wait inside the commands."""

import sys

import typer

from enfpde.cli import inspection, pipeline
from enfpde.cli.process import prepare_process
from enfpde.console import notice
from enfpde.errors import EnfpdeError

app = typer.Typer(
    help="Forecast physical fields at any point and time, on a plane, torus, sphere or ball.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for command in (
    pipeline.generate,
    pipeline.fit,
    pipeline.evaluate,
    pipeline.run,
    inspection.status,
    inspection.doctor,
):
    app.command()(command)


def main(arguments: list[str] | None = None) -> None:
    prepare_process()
    try:
        app(arguments, prog_name="enfpde")
    except EnfpdeError as error:
        notice(f"Error: {error}", style="red")
        sys.exit(error.exit_code)
    except OSError as error:
        notice(f"Error: {error}. Check the folder's permissions and free space, and run again.", style="red")
        sys.exit(1)
