"""Mending a generated dataset. What is damaged becomes undone, and `generate` then continues as after a kill."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from enfpde.data.dataset import Dataset
from enfpde.data.integrity import SEAL, description_digest, description_files
from enfpde.data.store import FORMAT_VERSION, StoreWriter
from enfpde.messages.console import notice
from enfpde.messages.errors import DamageError
from enfpde.messages.options import Option
from enfpde.workspace.staging import read_json, write_file


def discard_damaged(dataset: Dataset) -> None:
    store = StoreWriter(dataset.path)
    for name, split in dataset.splits.items():
        for index in split.damaged():
            notice(f"Trajectory {index} of the {name} split is damaged, and will be solved again.", style="yellow")
            store.discard(name, index)


def describe_again(path: Path, create: Callable[[Path, int], None]) -> None:
    """Replace its metadata and coordinates with those that `create` writes, if in some version they are what it had."""
    known = [read_json(path / SEAL, {}).get("attributes", {}).get("description")]
    with suppress(ValueError, TypeError):
        known.append(description_digest(path))  # where only the seal is broken
    for version in range(FORMAT_VERSION, 0, -1):
        with TemporaryDirectory() as scratch:
            create(fresh := Path(scratch), version)
            if description_digest(fresh) in known:
                notice(f"The metadata or coordinates of {path} are damaged, and will be written again.", "yellow")
                for file in [*description_files(fresh), SEAL]:
                    write_file(path / file, (fresh / file).read_bytes())
                return
    raise DamageError(
        f"{path} is damaged. Give the command that made it, with the same settings and solver, to repair it. "
        f"Or choose another {Option.NAME}, or discard it with {Option.OVERWRITE}."
    )
