"""The commands that only look."""

from pathlib import Path

from enfpde.cli.options import Workdir
from enfpde.cli.output import print_lines


def status(workdir: Workdir = Path()) -> None:
    """List datasets and runs, and how far each has come."""
    from enfpde.stages.status import status
    from enfpde.workspace.shelves import Workspace

    if lines := status(Workspace(workdir)):
        print_lines(lines)
    else:
        print("No datasets or runs yet. Start with `enfpde generate heat-plane`.")


def doctor(workdir: Workdir = Path()) -> None:
    """Show devices and versions, and whether the solvers work."""
    from enfpde.stages.doctor import diagnose

    print_lines(diagnose(workdir))
