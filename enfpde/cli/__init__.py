"""The `enfpde` command: parse, call a stage, print. Heavy imports wait inside the commands."""

import sys
from collections.abc import Callable

import typer

from enfpde.cli import experiments, inspection, own_data, pipeline
from enfpde.cli.process import prepare_process
from enfpde.console import notice
from enfpde.errors import EnfpdeError

app = typer.Typer(
    help="Forecast physical fields at any point and time, on a plane, torus, sphere or ball.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
COMMANDS: dict[str, Callable[..., None]] = {
    "generate": pipeline.generate,
    "import": own_data.import_data,
    "fit": pipeline.fit,
    "evaluate": pipeline.evaluate,
    "forecast": own_data.forecast,
    "run": pipeline.run,
    "reproduce": experiments.reproduce,
    "status": inspection.status,
    "doctor": inspection.doctor,
}
for name, command in COMMANDS.items():
    app.command(name)(command)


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
