"""Solver processes. They only compute: the command that starts them does all the writing."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, wait
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

from loky import ProcessPoolExecutor

from enfpde.errors import ComputationError

Task = TypeVar("Task")
Result = TypeVar("Result")

ONE_CORE_EACH = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "NUMBA_NUM_THREADS": "1",
    "NUMEXPR_MAX_THREADS": "1",
    "JAX_PLATFORMS": "cpu",
    "OMPI_MCA_ess_singleton_isolated": "1",  # Open MPI would start a daemon for each worker
}


@contextmanager
def worker_pool(workers: int) -> Iterator[Executor]:
    pool = ProcessPoolExecutor(workers, initializer=_follow_parent, initargs=(os.getpid(),), env=ONE_CORE_EACH)
    try:
        yield pool
    except BrokenExecutor:
        raise ComputationError(
            "A solver process died, perhaps for lack of memory. The finished trajectories are kept: "
            "run the command again, with fewer --workers."
        ) from None
    finally:
        pool.shutdown(kill_workers=True)


def as_finished(
    pool: Executor, work: Callable[[Task], Result], tasks: Iterable[Task], in_flight: int
) -> Iterator[tuple[Task, Result]]:
    """Few tasks are out at a time, so that results cannot pile up unwritten."""
    waiting = iter(tasks)
    running = {pool.submit(work, task): task for task in islice(waiting, in_flight)}
    while running:
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            yield running.pop(future), future.result()
            running |= {pool.submit(work, task): task for task in islice(waiting, 1)}


def _follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end with it even if it is killed outright."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
