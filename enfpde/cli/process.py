"""Settings for the whole process, which a command may make but a library must not. They precede JAX's import."""

import atexit
import ctypes
import gc
import os
import platform
import sys
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_dir

CACHE_BYTES = 2**29  # of compiled programs
# This and the next are the numbers of options in glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4


def prepare_process() -> None:
    # Equinox's run-time checks are host callbacks, which keep a program out of JAX's compilation cache.
    os.environ.setdefault("EQX_ON_ERROR", "nan")
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", user_cache_dir("enfpde"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # jaxlib 0.10.1 logs a false alarm about the processor for each cached program. Real failures are exceptions.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes three quarters of a shared GPU
    trim_cache(Path(user_cache_dir("enfpde")), CACHE_BYTES)
    gc.set_threshold(100_000)  # imports and tracing make many objects and free few
    atexit.register(gc.freeze)  # to collect them at the end would take a tenth of a forecast's time
    if platform.libc_ver()[0] == "glibc":
        _keep_freed_memory()


def split_cores() -> None:
    """Make two devices of the CPU, which share each batch. Threads gain nothing on the small products of a step."""
    from loky import cpu_count  # which only a fit should wait for

    if (cores := cpu_count()) > 1 and "JAX_NUM_CPU_DEVICES" not in os.environ:
        os.environ["JAX_NUM_CPU_DEVICES"] = "2"
        os.environ.setdefault("NPROC", str(cores // 2))  # XLA's threads for each


def hide_dask() -> None:
    """Keep xarray from loading Dask, in a command that has no use for it. That takes a tenth of a repeated forecast."""
    if "xarray" not in sys.modules:  # or it has found Dask already, and counts on it
        sys.modules.setdefault("dask", None)  # type: ignore[arg-type]


def trim_cache(folder: Path, limit: int) -> None:
    """Drop the programs that were used longest ago. JAX's own limit fails on a cache that was begun without it."""
    with suppress(OSError):  # another command may be at it too
        programs = [(path, path.stat()) for path in folder.glob("*-cache")]
        for path, about in sorted(programs, key=lambda each: each[1].st_atime, reverse=True):
            if (limit := limit - about.st_size) < 0:
                path.unlink()


def _keep_freed_memory() -> None:
    """XLA allocates its scratch space at every step. Fresh pages from the system nearly double the step's time.

    Each thread keeps an arena of its own, as by default. With one for all, two devices would take turns at its lock.
    """
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(M_MMAP_MAX, 0)
    mallopt(M_TRIM_THRESHOLD, 2**30)
