"""Arrays on disk, by the names of their leaves: reordering a module's fields cannot swap its weights."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from zipfile import BadZipFile, ZipFile

import jax
import numpy as np
from numpy.lib.npyio import NpzFile

from enfpde.messages.console import notice
from enfpde.messages.errors import DamageError
from enfpde.messages.options import Option
from enfpde.workspace.staging import staged

Tree = TypeVar("Tree")


class Checkpoint(NamedTuple):
    """The last two states of a phase, so that damage to one costs little."""

    folder: Path
    name: str

    def save(self, tree: Any) -> None:
        last, before = self._paths
        if last.exists():
            last.replace(before)
        save_leaves(last, tree)

    def load(self, like: Tree) -> Tree | None:
        for path in filter(Path.exists, self._paths):
            try:
                return load_leaves(path, like)
            except DamageError:
                notice(f"The checkpoint {path} is damaged. The work since the one before is done again.", "yellow")
                path.unlink(missing_ok=True)
        return None

    @property
    def _paths(self) -> tuple[Path, Path]:
        return self.folder / f"{self.name}.npz", self.folder / f"{self.name}-before.npz"


def save_leaves(path: Path, tree: Any) -> None:
    with staged(path) as draft, draft.open("wb") as file:
        np.savez(file, **named_leaves(tree))


def named_leaves(tree: Any) -> dict[str, Any]:
    return {_name(keys): leaf for keys, leaf in jax.tree.leaves_with_path(tree)}


def load_leaves(path: Path, like: Tree) -> Tree:
    with open_leaves(path) as stored:
        return restore_leaves(stored, like)


def restore_leaves(stored: Mapping[str, np.ndarray], like: Tree) -> Tree:
    """Return a tree from stored arrays. `like` gives its structure and the kind of each leaf, but no shapes."""

    def restore(keys: jax.tree_util.KeyPath, example: Any) -> Any:
        leaf = stored[_name(keys)]
        if isinstance(example, jax.Array | jax.ShapeDtypeStruct):
            return jax.device_put(leaf)
        return leaf if isinstance(example, np.ndarray) else leaf.item()

    return jax.tree.map_with_path(restore, like)


@contextmanager
def open_leaves(path: Path) -> Iterator[NpzFile]:
    try:
        with ZipFile(path) as archive:
            # We never compress, so this bounds the memory. NumPy alone would miss damage that shortens an array.
            if sum(each.file_size for each in archive.infolist()) > path.stat().st_size or archive.testzip():
                raise BadZipFile("its arrays do not match their sizes or checksums")
        with np.load(path, allow_pickle=False) as stored:
            yield stored
    except Exception as error:  # a flipped bit can raise nearly anything
        raise DamageError(f"{path} is damaged ({error}). Restore it, or fit again with {Option.OVERWRITE}.") from None


def _name(keys: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(keys, simple=True, separator=".")
