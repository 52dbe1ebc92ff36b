"""One command at a time on a dataset, a run or a report."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from enfpde.messages.errors import InputError


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """The system holds the lock for this process, so a killed command leaves none behind."""
    lock = FileLock(path.with_name(f".{path.name}.lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another command is working on {path}. Wait for it, or use another name.") from None
    try:
        yield
    finally:
        lock.release()
