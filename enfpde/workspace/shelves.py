"""Where datasets and runs live, and how a command takes one for itself."""

import re
import shutil
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Generic, Self, TypeVar

from enfpde.data.dataset import Dataset
from enfpde.data.integrity import ENTRIES as DATASET_ENTRIES
from enfpde.messages.console import notice
from enfpde.messages.errors import DamageError, InputError, unknown
from enfpde.messages.options import Option
from enfpde.workspace.locks import locked
from enfpde.workspace.runs import ENTRIES as RUN_ENTRIES
from enfpde.workspace.runs import Run
from enfpde.workspace.staging import publish, remove, settle

Item = TypeVar("Item", Dataset, Run)


@dataclass(frozen=True)
class Shelf(Generic[Item]):
    """The folder that holds datasets, or runs."""

    kind: str
    folder: Path
    suffix: str
    open: type[Item]
    entries: tuple[str, ...]  # patterns of what enfpde writes into an item's folder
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
        if item.finished is None:
            raise InputError(
                f"The {self.kind} {item.name} is unfinished ({item.progress}). "
                f"Run its {self.made_by} command again to finish it."
            )
        return item

    def finished_last(self, among: Callable[[Item], bool] = lambda _: True, which: str = "") -> Item:
        items = []
        faults = []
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
        latest = self.finished(max(candidates, key=lambda item: item.finished or (-1, 0)).name)
        notice(f"Using the {self.kind} finished last{which}: {latest.name}.")
        return latest

    def next_rank(self, path: Path) -> int:
        """Return the rank of an item that is about to be finished. Unlike a file's time, it is the same in a copy."""
        ranks = [0]
        for other in set(self.paths().values()) - {path}:
            with suppress(InputError):
                ranks.append((self.open(other).finished or (0, 0))[0])
        return max(ranks) + 1

    @property
    def successors(self) -> Self:
        """Where `--overwrite` works, until it has finished what is to replace an item of the same name."""
        return replace(self, folder=self.folder / ".next")

    def require_replaceable(self, path: Path) -> None:
        if path.exists() and not self.open.lies_at(path):
            raise InputError(
                f"{path} is there already, and is no {self.kind} of enfpde's. Choose another {Option.NAME}."
            )

    @contextmanager
    def claimed(self, path: Path, overwrite: bool, continues: Callable[[Path], object]) -> Iterator[Path]:
        """Yield the folder in which to finish an item, for this command alone. It may not exist yet.

        An item that is overwritten stays as it is until the block has ended well. A successor that an earlier command
        left unfinished is taken up, unless `continues` refuses it.
        """
        with locked(path):
            settle(path)
            self.require_replaceable(path)
            if not (overwrite and path.exists()):
                yield path
                return
            successor = self.successors.folder / path.name
            try:
                continues(successor)
            except InputError:
                remove(successor)
            notice(f"The {self.kind} {path} stays until the one that replaces it is finished.")
            try:
                yield successor
            except DamageError as error:
                if str(successor) in str(error):  # its own damage, whose remedy is this same command
                    remove(successor)
                raise
            self._copy_users_files(path, successor)
            publish(successor, path)

    def _copy_users_files(self, old: Path, new: Path) -> None:
        ours = [each for entry in [*self.entries, ".partial.*"] for each in (entry, f"{entry}/*")]
        for file in old.rglob("*"):
            name = file.relative_to(old)
            if (file.is_symlink() or file.is_file()) and not any(fnmatch(name.as_posix(), each) for each in ours):
                (new / name).parent.mkdir(parents=True, exist_ok=True)
                remove(new / name)  # from a command that was killed here
                shutil.copy2(file, new / name, follow_symlinks=False)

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
            raise InputError(f"{Option.WORKDIR.given(root)} is a file. Name a folder.")
        self.root = root
        self.datasets = Shelf(
            "dataset", root / "data", ".zarr", Dataset, DATASET_ENTRIES, "`enfpde generate` or `enfpde import`"
        )
        self.runs = Shelf("run", root / "runs", "", Run, RUN_ENTRIES, "`enfpde fit`")

    def dataset_of(self, run: Run) -> Dataset:
        """Return the dataset that a run was fitted on, if it is still as it was."""
        recorded = run.path.resolve() / run.dataset["path"]
        dataset = self.datasets.finished(str(recorded) if recorded.exists() else run.dataset["name"])
        if not run.was_fitted_on(dataset):
            raise InputError(
                f"The dataset {dataset.name} has changed since {run.name} was fitted. "
                f"Fit again with {Option.OVERWRITE}, or score on it as it is with {Option.DATA.given(dataset.name)}."
            )
        return dataset
