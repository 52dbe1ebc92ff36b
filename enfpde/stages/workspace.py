"""Where datasets and runs live, and how a command takes one for itself."""

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from enfpde.errors import InputError, unknown


@dataclass(frozen=True)
class Shelf:
    """The folder that holds one kind of thing, each in a folder of its own."""

    kind: str
    folder: Path
    suffix: str
    made_by: str

    def path_for(self, name: str) -> Path:
        if not re.fullmatch(r"\w([\w .+-]{0,118}[\w+-])?", name):
            raise InputError(
                f"'{name}' cannot name a {self.kind}. Use up to 120 letters, digits, spaces and . _ + -, "
                "starting and ending with a letter or digit."
            )
        return self.folder / (name.removesuffix(self.suffix) + self.suffix)

    def paths(self) -> list[Path]:
        return sorted(path for path in self.folder.glob(f"[!.]*{self.suffix}") if path.is_dir())

    def find(self, name_or_path: str) -> Path:
        named = {path.name.removesuffix(self.suffix): path for path in self.paths()}
        if found := named.get(name_or_path.removesuffix(self.suffix)):
            return found
        if name_or_path and Path(name_or_path).is_dir():
            return Path(name_or_path).resolve()
        if named:
            raise unknown(self.kind, name_or_path, named)
        raise InputError(f"There is no {self.kind} '{name_or_path}' in {self.folder}. Run `{self.made_by}`.")


class Workspace:
    def __init__(self, root: Path) -> None:
        if root.exists() and not root.is_dir():
            raise InputError(f"--workdir {root} is a file. Name a folder.")
        self.datasets = Shelf("dataset", root / "data", ".zarr", "enfpde generate PROBLEM")
        self.runs = Shelf("run", root / "runs", "", "enfpde fit")


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """The system holds the lock for this process, so a killed command leaves none behind."""
    lock = FileLock(_beside(path, "lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another command is working on {path}. Wait for it, or use another name.") from None
    try:
        yield
    finally:
        lock.release()


def create_folder(path: Path, fill: Callable[[Path], None]) -> None:
    """Put a folder made by `fill` at `path`, in place of any there. It appears whole or not at all."""
    new, old = _beside(path, "new"), _beside(path, "old")
    for leftover in (new, old):
        shutil.rmtree(leftover, ignore_errors=True)
    new.mkdir()
    fill(new)
    if path.exists():
        path.rename(old)
    new.rename(path)
    shutil.rmtree(old, ignore_errors=True)


def _beside(path: Path, purpose: str) -> Path:
    return path.with_name(f".{path.name}.{purpose}")
