"""Where datasets and runs live, and how a command takes one for itself."""

import re
import shutil
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from filelock import FileLock, Timeout

from enfpde.console import notice
from enfpde.data.dataset import Dataset
from enfpde.errors import InputError, unknown
from enfpde.workspace.runs import Run

Item = TypeVar("Item", Dataset, Run)


@dataclass(frozen=True)
class Shelf(Generic[Item]):
    """The folder that holds datasets, or runs."""

    kind: str
    folder: Path
    suffix: str
    open: Callable[[Path], Item]
    made_by: str

    def path_for(self, name: str) -> Path:
        name = unicodedata.normalize("NFC", name)  # an accent may be typed apart from its letter
        if not re.fullmatch(r"\w([\w .+-]{0,118}[\w+-])?", name):
            raise InputError(
                f"'{name}' cannot name a {self.kind}. Use up to 120 letters, digits, spaces and . _ + -, "
                "starting and ending with a letter or digit."
            )
        return self.folder / (name.removesuffix(self.suffix) + self.suffix)

    def paths(self) -> dict[str, Path]:
        found = sorted(path for path in self.folder.glob(f"[!.]*{self.suffix}") if path.is_dir())
        return {path.name.removesuffix(self.suffix): path for path in found}

    def finished(self, name_or_path: str) -> Item:
        item = self.open(self._find(name_or_path))
        if item.finished_at is None:
            raise InputError(
                f"The {self.kind} {item.name} is unfinished ({item.progress}). "
                f"Run its {self.made_by} command again to finish it."
            )
        return item

    def finished_last(self, among: Callable[[Item], bool] = lambda _: True, which: str = "") -> Item:
        items, faults = [], []
        for path in self.paths().values():
            try:
                items.append(self.open(path))
            except InputError as error:
                faults.append(error)
        candidates = list(filter(among, items))
        if faults and not candidates:
            raise faults[0]
        for fault in faults:
            notice(f"Passing over a {self.kind}: {fault}", style="yellow")
        if not candidates:
            raise InputError(f"There is no {self.kind}{which} in {self.folder}. Make one with {self.made_by}.")
        latest = self.finished(max(candidates, key=lambda item: item.finished_at or 0).name)
        notice(f"Using the {self.kind} finished last{which}: {latest.name}.")
        return latest

    def _find(self, name_or_path: str) -> Path:
        named = self.paths()
        if found := named.get(unicodedata.normalize("NFC", name_or_path).removesuffix(self.suffix)):
            return found
        if name_or_path and Path(name_or_path).is_dir():
            return Path(name_or_path).resolve()
        if named:
            raise unknown(self.kind, name_or_path, named)
        raise InputError(f"There is no {self.kind} '{name_or_path}' in {self.folder}. Make it with {self.made_by}.")


class Workspace:
    def __init__(self, root: Path) -> None:
        if root.exists() and not root.is_dir():
            raise InputError(f"--workdir {root} is a file. Name a folder.")
        self.datasets = Shelf("dataset", root / "data", ".zarr", Dataset, "`enfpde generate` or `enfpde import`")
        self.runs = Shelf("run", root / "runs", "", Run, "`enfpde fit`")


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
    try:
        fill(new)
        if path.exists():
            path.rename(old)
        new.rename(path)
    finally:
        shutil.rmtree(new, ignore_errors=True)
    shutil.rmtree(old, ignore_errors=True)


def _beside(path: Path, purpose: str) -> Path:
    return path.with_name(f".{path.name}.{purpose}")
