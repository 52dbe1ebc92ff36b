"""Where solvers run, and tiles are filled. Workers only compute: the command that starts them does all the writing."""

import ctypes
import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Executor, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any, NamedTuple, TypeVar
from unittest.mock import patch

import psutil
from loky import ProcessPoolExecutor
from loky.backend import resource_tracker

from enfpde.messages.console import notice
from enfpde.messages.errors import ComputationError, InputError
from enfpde.messages.options import Option

Task = TypeVar("Task")
Result = TypeVar("Result")

CONNECT_SECONDS = 10  # after which a wrong address is reported
ONE_CORE_EACH = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "NUMBA_NUM_THREADS": "1",
    "NUMEXPR_MAX_THREADS": "1",
    "JAX_PLATFORMS": "cpu",
    "OMPI_MCA_ess_singleton_isolated": "1",  # Open MPI would start a daemon for each worker
}


class Workers(NamedTuple):
    executor: Executor
    in_flight: int  # few tasks are out at a time, so that results cannot pile up unwritten

    def call(self, work: Callable[..., Result], *arguments: Any) -> Result:
        return self.executor.submit(work, *arguments).result()

    def as_finished(self, work: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[tuple[Task, Result]]:
        waiting = iter(tasks)
        submit = self.executor.submit
        running = {submit(work, task): task for task in islice(waiting, self.in_flight)}
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                running |= {submit(work, task): task for task in islice(waiting, 1)}
                yield running.pop(future), future.result()


@contextmanager
def processes(count: int) -> Iterator[Workers]:
    # A command ends at once on a signal. Its semaphores are then the tracker's to remove, which would warn of that.
    with patch.dict(os.environ, PYTHONWARNINGS="ignore"):
        resource_tracker.ensure_running()
    pool = ProcessPoolExecutor(count, initializer=_follow_parent, initargs=(os.getpid(),), env=ONE_CORE_EACH)
    try:
        yield Workers(pool, count)
    except BrokenExecutor:
        raise ComputationError(
            "A worker process died, perhaps for lack of memory. The finished work is kept: "
            f"run the command again, with fewer {Option.WORKERS}."
        ) from None
    finally:
        pool.shutdown(kill_workers=True)


@contextmanager
def threads(count: int) -> Iterator[Workers]:
    """Yield threads for JAX, which releases the interpreter while it computes.

    They share one program and one device.
    """
    with ThreadPoolExecutor(count) as pool:
        yield Workers(pool, count)


@contextmanager
def cluster(address: str, in_flight: int | None) -> Iterator[Workers]:
    """Dask's scheduler gives the tasks of a worker that dies to another."""
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError(f"{Option.SCHEDULER} needs Dask. Install it with `pip install distributed`.") from None
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)  # or xarray would lock through it
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({error}). Give the address that `dask scheduler` prints."
        ) from None
    with client:
        if not client.nthreads():
            notice(f"Waiting for a worker to join {address}.")
            client.wait_for_workers(1)
        try:
            yield Workers(client.get_executor(pure=False), in_flight or 2 * sum(client.nthreads().values()))
        except (KilledWorker, CancelledError):
            raise ComputationError(
                "The Dask cluster lost its scheduler, or several workers on one task. The finished "
                "work is kept: check the cluster's logs and memory, and run the command again."
            ) from None


def give_back_freed_memory() -> None:
    """Return freed memory to the system. After a fit, glibc keeps a gigabyte or more that workers could not use."""
    gc.collect()
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


def _follow_parent(parent_id: int) -> None:
    """Leave Ctrl-C to the parent, and end with it even if it is killed outright."""

    def watch() -> None:
        # `os.getppid` would not do, since on Windows an orphan keeps the number of its dead parent.
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_id)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
