"""The `enfpde` command: parse, call a stage, print. Heavy imports wait inside the commands."""

import errno
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from enfpde import __version__
from enfpde.cli import demo, experiments, inspection, mapping, own_data, pipeline
from enfpde.cli.process import prepare_process
from enfpde.geometry.outlines import CHOICES
from enfpde.messages.console import notice
from enfpde.messages.errors import EnfpdeError
from enfpde.messages.options import in_command
from enfpde.workspace.stopping import ending_at_once

app = typer.Typer(
    help=f"Forecast physical fields at any point and time, on a {CHOICES}.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo.demo,
    "interpolate": mapping.interpolate,
    "fill": mapping.fill,
    "generate": pipeline.generate,
    "import": own_data.import_data,
    "fit": pipeline.fit,
    "evaluate": pipeline.evaluate,
    "forecast": own_data.forecast,
    "place": own_data.place,
    "run": pipeline.run,
    "reproduce": experiments.reproduce,
    "status": inspection.status,
    "doctor": inspection.doctor,
}
REMEDIES = {
    **dict.fromkeys([errno.ENOSPC, errno.EDQUOT], "Free some space"),
    **dict.fromkeys([errno.EACCES, errno.EPERM, errno.EROFS], "Change its permissions or work in a copy"),
    errno.ENAMETOOLONG: "Choose a shorter name",
    **dict.fromkeys([errno.ENOTDIR, errno.EEXIST], "A file stands where a folder is needed. Choose another path"),
}
for name, command in COMMANDS.items():
    app.command(name)(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"enfpde {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    prepare_process()
    try:
        with ending_at_once(), in_command():
            app(arguments, prog_name="enfpde")
    except EnfpdeError as error:
        notice(f"Error: {error}", style="red")
        sys.exit(error.exit_code)
    except OSError as error:
        remedy = REMEDIES.get(error.errno or 0, "Mend that")
        notice(f"Error: {error}. {remedy}, and run again. Finished work is kept.", style="red")
        sys.exit(1)
    except MemoryError as error:
        notice(f"Error: Out of memory ({error}). Ask for smaller sizes, or run again on a larger machine.", style="red")
        sys.exit(1)
