"""Python that a user hands to enfpde: a problem or a model, as a file or as a class."""

import sys
from collections.abc import Collection
from functools import cache
from inspect import isfunction
from pathlib import Path
from traceback import extract_tb
from types import CodeType, ModuleType
from typing import Any

from enfpde.messages.errors import InputError


@cache  # a process then keeps whatever the file has compiled
def run_file(path: Path, name: str) -> ModuleType:
    """Run a user's file as a module. Its `name` must change whenever the file does."""
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        raise InputError(f"{path} failed to load. {describe_failure(error, path)}") from error
    return module


def describe_failure(error: Exception, path: Path) -> str:
    """Word an exception in one line, with the last line of the user's file that it passed through."""
    lines = [frame.lineno for frame in extract_tb(error.__traceback__) if frame.filename == str(path)]
    place = f" at line {lines[-1]}" if lines else ""
    return f"{type(error).__name__}{place}: {error}"


def compiled_methods(own: type, inherited: Collection[type]) -> bytes:
    """Return the compiled code of a class's methods, since a class that was typed at a prompt has no source."""

    def describe(part: Any) -> Any:
        if isinstance(part, CodeType):
            return part.co_code, part.co_names, [describe(constant) for constant in part.co_consts]
        return sorted(map(repr, part)) if isinstance(part, frozenset) else part

    members = [member for each in own.__mro__ if each not in inherited for member in vars(each).values()]
    return repr([describe(member.__code__) for member in members if isfunction(member)]).encode()
