"""Where the class of a user's model comes from: a file, a Python session, or an installed package.

A run records only a digest of the code, so opening one never runs anything that its folder holds.
"""

import ast
import hashlib
import inspect
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from textwrap import dedent
from typing import Any

from enfpde.configuration.own_code import compiled_methods, run_file
from enfpde.messages.errors import InputError

Code = Path | type  # a file that defines MODEL, or that class itself


@dataclass(frozen=True)
class OwnModel:
    code: Code

    @property
    def name(self) -> str:
        """The model's name in runs, reports and settings."""
        return self.code.stem if isinstance(self.code, Path) else self.code.__name__

    @cached_property
    def digest(self) -> str:
        """A digest of the code, which comments and layout do not change."""
        return hashlib.sha256(self._text().encode()).hexdigest()[:16]

    @cached_property
    def network(self) -> Any:
        """The user's class. A file is run for it."""
        if not isinstance(self.code, Path):
            return self.code
        network = getattr(run_file(self.code, f"model_{self.digest}"), "MODEL", None)
        if not isinstance(network, type):
            raise InputError(f"{self.code} must set MODEL to a class, as in `MODEL = MyNetwork`.")
        return network

    def _text(self) -> str:
        if isinstance(self.code, Path):
            try:
                return ast.unparse(ast.parse(self.code.read_bytes(), self.code))
            except OSError as error:
                raise InputError(f"Cannot read the model {self.code}: {error.strerror}.") from None
            except SyntaxError as error:
                raise InputError(
                    f"{self.code} failed to load. SyntaxError at line {error.lineno}: {error.msg}"
                ) from None
        try:
            return ast.unparse(ast.parse(dedent(inspect.getsource(self.code))))
        except (OSError, TypeError):
            return compiled_methods(self.code, inherited=()).decode()


def own_model_in(given: object) -> OwnModel | None:
    """Return the model that a user gives by its file or its class, or None if they give a name."""
    if isinstance(given, type):
        return OwnModel(given)
    return OwnModel(Path(str(given))) if str(given).endswith(".py") else None
