"""Messages name the flags of the commands. Within a Python call they name its arguments instead."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import ParamSpec, TypeVar

from enfpde.errors import EnfpdeError

ARGUMENTS = {
    "var": "variables",
    "parameter": "parameters",
    "vector": "vectors",
    "quantile": "quantiles",
    "covariate": "covariates",
    "set": "settings",
    "from": "observations",
}
SWITCHES = {
    "overwrite": "overwrite=True",
    "keep-all": "keep_all=True",
    "all-data": "all_data=True",
    "dry-run": "dry_run=True",
    "no-std": "std=False",
}
LITERALS = {"true": "True", "false": "False", "": "…"}
FLAG = re.compile(r"(?<![\w/.'\"-])--([a-z]+(?:-[a-z]+)*)(?![\w/-]|\.\w)( '?[^\s=,]+=\S*?(?=[.,]?(?:\s|$)))?")

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_arguments: ContextVar[Mapping[str, str] | None] = ContextVar("arguments", default=None)
_in_command = ContextVar("in_command", default=False)


@contextmanager
def in_command() -> Iterator[None]:
    """Within which messages keep their flags, though a command may call a public function."""
    token = _in_command.set(True)
    try:
        yield
    finally:
        _in_command.reset(token)


def worded(message: str) -> str:
    """For whoever is calling."""
    names = _arguments.get()

    def argument(match: re.Match[str]) -> str:
        assert names is not None
        flag, pair = match[1], (match[2] or "").strip(" '")
        name, (key, _, value) = names.get(flag, flag.replace("-", "_")), pair.partition("=")
        if not pair:
            return f"`{SWITCHES.get(flag, name)}`"
        return f'`{name}="{pair}"`' if flag == "missing" else f'`{name}={{"{key}": {LITERALS.get(value, value)}}}`'

    return message if names is None or _in_command.get() else FLAG.sub(argument, message)


def in_python(**names: str) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """For a public function. `names` has the arguments that it calls otherwise than the rest do, by their flags."""

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @wraps(function)
        def called(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            token = _arguments.set(ARGUMENTS | names)
            try:
                return function(*arguments, **keywords)
            except EnfpdeError as error:
                error.args = (worded(str(error)),)
                raise
            finally:
                _arguments.reset(token)

        return called

    return decorate
