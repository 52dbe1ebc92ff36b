"""One command at a time on a dataset, a run or a report."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from enfpde.messages.errors import InputError

NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # as some mounts of Lustre, NFS and SMB answer


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other commands from a path within the block. A killed command's lock ends with its process."""
    try:
        lock = _acquire(path.with_name(f".{path.name}.lock"))
    except Timeout:
        raise InputError(f"Another command is working on {path}. Wait for it, or use another name.") from None
    try:
        yield
    finally:
        lock.release()


def _acquire(file: Path) -> BaseFileLock:
    """Take the system's lock. Where the file system has none, a file that names this process stands in for it."""
    lock: BaseFileLock = FileLock(file, fallback_to_soft=False)
    try:
        lock.acquire(blocking=False)
    except OSError as error:
        if error.errno not in NO_FLOCK:
            raise
        lock = SoftFileLock(file.with_suffix(".owner.lock"))
        lock.acquire(timeout=1)  # in which it clears the file of a process that has died
    return lock
