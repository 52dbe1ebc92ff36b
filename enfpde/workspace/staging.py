"""Files and folders that are either whole or absent, whenever the process dies."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield where to write a file or folder, which takes the place of `path` if the block ends well.

    One command at a time writes a path, so one name for its draft is enough. The draft has the same suffix.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    remove(draft := path.with_name(f".partial.{path.name}"))  # of a command that was killed
    try:
        yield draft
        publish(draft, path)
    finally:
        remove(draft)


def publish(draft: Path, path: Path) -> None:
    """Rename `draft` to `path`. A folder that is there cannot be renamed over, so it first steps aside."""
    if draft.is_file():
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
    try:
        if path.is_dir():
            remove(_retired(path))
            path.rename(_retired(path))
        draft.replace(path)
    finally:
        settle(path)


def settle(path: Path) -> None:
    """Finish a `publish` that was cut short: what stepped aside comes back, unless its place has been taken."""
    if _retired(path).exists() and not path.exists():
        _retired(path).rename(path)
    remove(_retired(path))


def remove(path: Path) -> None:
    """Remove a file, link or folder, as far as that can be done."""
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def _retired(path: Path) -> Path:
    return path.with_name(f".retired.{path.name}")


def write_file(path: Path, content: str | bytes) -> None:
    with staged(path) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


def write_json(path: Path, content: Any) -> None:
    write_file(path, json.dumps(content, indent=1, allow_nan=False) + "\n")


def read_json(path: Path, otherwise: Any) -> Any:
    """Read a record that work can go on without, or return `otherwise` if it is missing or damaged."""
    try:
        found = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return otherwise
    return found if isinstance(found, type(otherwise)) else otherwise
