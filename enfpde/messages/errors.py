"""Expected failures. Each message names a cause and a remedy; the CLI prints it in place of a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from textwrap import shorten

LONGEST_LIST = 500  # characters


class EnfpdeError(Exception):
    exit_code = 1


class InputError(EnfpdeError):
    """Bad usage or input. The message names the cause and a remedy, and the command exits with 2."""

    exit_code = 2


class DamageError(InputError):
    """A file is not as enfpde wrote it."""


class ComputationError(EnfpdeError):
    """The input was acceptable, but the work on it failed. The command exits with 1."""


def unknown(kind: str, name: str, choices: Iterable[str]) -> InputError:
    """Return the error for a name that is none of `choices`, pointing to the nearest."""
    choices = list(choices)
    nearest = get_close_matches(name.lower(), choices, n=1)
    guess = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return InputError(f"Unknown {kind} '{name}'.{guess} Choose from: {listed(choices)}.")


def listed(names: Iterable[object]) -> str:
    """Join as many of the names as a message has room for."""
    return shorten(", ".join(str(name)[:80] for name in names), LONGEST_LIST, placeholder=" …")
