"""Libraries that only some formats need. Each belongs to an extra of the package."""

import shlex
import sys
from importlib import import_module
from typing import Any

from enfpde.messages.errors import InputError


def import_from_extra(module: str, extra: str, needed_by: object) -> Any:
    """Return a module that an extra provides, or refuse with the command that installs it."""
    try:
        return import_module(module)
    except (ImportError, RuntimeError):  # ecCodes raises the second where its compiled library is missing
        # The interpreter's own pip finds enfpde installed, so it fetches only what the extra adds.
        command = f'{shlex.quote(sys.executable)} -m pip install "enfpde[{extra}]"'
        raise InputError(f"{needed_by} needs the extra {extra}. Install it with: {command}") from None
