"""Arrays on disk, by the names of their leaves: reordering a module's fields cannot swap its weights."""

from pathlib import Path
from typing import Any, TypeVar
from zipfile import BadZipFile

import jax
import numpy as np

from enfpde.errors import InputError
from enfpde.files import atomic_write

Tree = TypeVar("Tree")


def save_leaves(path: Path, tree: Any) -> None:
    leaves: dict[str, Any] = {_name(keys): leaf for keys, leaf in jax.tree.leaves_with_path(tree)}
    with atomic_write(path) as file:
        np.savez(file, **leaves)


def load_leaves(path: Path, like: Tree) -> Tree:
    """`like` gives the structure and the kind of each leaf. Shapes and values come from the file."""

    def restore(keys: jax.tree_util.KeyPath, example: Any) -> Any:
        leaf = stored[_name(keys)]
        if isinstance(example, jax.Array | jax.ShapeDtypeStruct):
            return jax.device_put(leaf)
        return leaf if isinstance(example, np.ndarray) else leaf.item()

    try:
        with np.load(path, allow_pickle=False) as stored:
            return jax.tree.map_with_path(restore, like)
    except (OSError, EOFError, KeyError, ValueError, BadZipFile) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it, or fit again with --overwrite.") from None


def _name(keys: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(keys, simple=True, separator=".")
