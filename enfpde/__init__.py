"""Forecast physical fields at any point and time with equivariant neural fields.

The public interface is the names in `__all__` and in `enfpde.nn`, the `enfpde` command and the files it writes. The
other modules are internal.
"""

import logging
from importlib.metadata import version
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from enfpde.messages.errors import ComputationError, InputError

if TYPE_CHECKING:
    from enfpde.api import Model, evaluate, fill, fit, generate, import_data, interpolate, load
    from enfpde.data.problem import AbstractProblem as Problem
    from enfpde.geometry.grid import Grid

__version__ = version("enfpde")
__all__ = [
    "ComputationError",
    "Grid",
    "InputError",
    "Model",
    "Problem",
    "__version__",
    "evaluate",
    "fill",
    "fit",
    "generate",
    "import_data",
    "interpolate",
    "load",
]
_HOMES = {"Grid": "enfpde.geometry.grid:Grid", "Problem": "enfpde.data.problem:AbstractProblem"}

# Where Dedalus is installed, xarray loads it to open any file. It then warns of threads, though it solves nothing in
# this process, and prints every library's log. A level on "jax" itself would also set that of its compiler.
for _library, _level in {"dedalus": logging.ERROR, "jax._src": logging.WARNING}.items():
    logging.getLogger(_library).setLevel(logging.getLogger(_library).level or _level)


def __getattr__(name: str) -> Any:
    """Names load on first use, which keeps `enfpde --help` quick."""
    if name not in __all__:
        raise AttributeError(f"module 'enfpde' has no attribute {name!r}")
    return resolve_name(_HOMES.get(name, f"enfpde.api:{name}"))
