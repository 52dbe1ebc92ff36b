"""Several cores on the host. One small matrix gains nothing from them, but separate ones can each have a core."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

MOST_THREADS = 4  # since each takes its own memory, and more would mostly wait for Python's lock

Job = TypeVar("Job")
Result = TypeVar("Result")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread. On small matrices, threads spend longer waiting for each other than they save."""
    controller, _ = _blas()
    with controller.limit(limits=1):
        yield


def side_by_side(function: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
    """Yield the results of some jobs in order. They share the threads that BLAS was allowed."""
    threads = min(_blas()[1], len(jobs), MOST_THREADS)
    if threads <= 1:
        yield from map(function, jobs)
        return
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(function, jobs)


@cache
def _blas() -> tuple[ThreadpoolController, int]:
    """Return the controller of BLAS, and its threads before any limit of ours. OMP_NUM_THREADS sets those."""
    controller = ThreadpoolController().select(user_api="blas")
    return controller, max((library["num_threads"] for library in controller.info()), default=1)
