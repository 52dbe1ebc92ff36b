"""Compiling functions, and keeping their traced programs for the next command.

JAX's own cache keeps machine code, but finds it only after Python has traced the function again. In a repeated forecast
that tracing takes far longer than the forecast.
"""

import hashlib
import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache, wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeAlias, TypeVar

import equinox as eqx
import jax
from jaxtyping import Array, PyTree

from enfpde.workspace.provenance import code_digest
from enfpde.workspace.staging import write_file

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Skeleton: TypeAlias = PyTree  # with only the shape and the type of each array, which is all that a trace depends on

_folder = ContextVar[Path | None]("folder", default=None)


def compiled(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile a function at full precision. A GPU would otherwise round the factors of each product to ten bits."""
    assert "<" not in function.__qualname__, "A kept trace is found by the function's name, so it may be no closure."

    @wraps(function)
    def precise(*arguments: Any, **options: Any) -> Result:
        with jax.default_matmul_precision("highest"):
            return function(*arguments, **options)

    jitted = eqx.filter_jit(precise)

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Result:
        if (folder := _folder.get()) is None:
            return jitted(*arguments, **options)
        leaves, structure = jax.tree.flatten((arguments, options))
        if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            return jitted(*arguments, **options)
        return _kept_program(folder, precise, structure, *_skeleton(leaves))(_arrays(leaves))

    return call


@contextmanager
def traces_kept(folder: Path | None = None) -> Iterator[None]:
    """Keep the traces of `compiled` functions in a folder, which by default is JAX's cache of machine code."""
    folder = folder or jax.config.values["jax_compilation_cache_dir"]
    token = _folder.set(Path(folder) if folder else None)
    try:
        yield
    finally:
        _folder.reset(token)


@lru_cache(maxsize=None, typed=True)
def _kept_program(folder: Path, function: Callable, structure: Any, *leaves: Any) -> Callable[[list[Array]], PyTree]:
    """Return the function as one of its inputs' arrays alone. It is traced only if no command has done that before."""
    inputs = jax.tree.unflatten(structure, leaves)
    setting = code_digest(), jax.default_backend(), jax.enable_x64.value, os.environ.get("EQX_ON_ERROR")
    key = pickle.dumps((setting, function.__module__, function.__qualname__, inputs))
    path = folder / f"trace_{function.__name__}-{hashlib.sha256(key).hexdigest()}-cache"
    try:
        serialised, outputs = pickle.loads(path.read_bytes())
    except (OSError, EOFError, pickle.UnpicklingError):
        serialised, outputs = _trace(function, inputs)
        with suppress(OSError):  # a forecast does not depend on its cache
            write_file(path, pickle.dumps((serialised, outputs)))
    program = jax.jit(jax.export.deserialize(serialised).call)
    return lambda arrays: _filled(outputs, program(arrays))


def _trace(function: Callable, inputs: Skeleton) -> tuple[bytearray, Skeleton]:
    outputs = None

    def on_arrays(arrays: list[Array]) -> list[Array]:
        nonlocal outputs
        arguments, options = _filled(inputs, arrays)
        result = function(*arguments, **options)
        outputs = _skeleton(result)
        return _arrays(result)

    shapes = list(filter(_is_shape, jax.tree.leaves(inputs)))
    exported = jax.export.export(jax.jit(on_arrays))(shapes)
    return exported.serialize(), outputs


def _skeleton(tree: PyTree) -> Skeleton:
    def shape_of(array: Array) -> jax.ShapeDtypeStruct:
        found = jax.typeof(array)
        return jax.ShapeDtypeStruct(found.shape, found.dtype, weak_type=found.weak_type)

    return jax.tree.map(lambda leaf: shape_of(leaf) if eqx.is_array(leaf) else leaf, tree)


def _filled(skeleton: Skeleton, arrays: list[Array]) -> PyTree:
    remaining = iter(arrays)
    return jax.tree.map(lambda leaf: next(remaining) if _is_shape(leaf) else leaf, skeleton)


def _arrays(tree: PyTree) -> list[Array]:
    return list(filter(eqx.is_array, jax.tree.leaves(tree)))


def _is_shape(leaf: Any) -> bool:
    return isinstance(leaf, jax.ShapeDtypeStruct)
