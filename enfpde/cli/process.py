"""Settings for the whole process, which a command may make but a library must not. They precede JAX's import."""

import ctypes
import gc
import os
import platform

from platformdirs import user_cache_dir

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h


def prepare_process() -> None:
    # Equinox's run-time checks are host callbacks, which keep a program out of JAX's compilation cache.
    os.environ.setdefault("EQX_ON_ERROR", "nan")
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", user_cache_dir("enfpde"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    gc.set_threshold(100_000)  # imports and tracing make many objects and free few
    if platform.libc_ver()[0] == "glibc":
        _keep_freed_memory()


def _keep_freed_memory() -> None:
    """XLA allocates its scratch space at every step. Fresh pages from the system nearly double the step's time."""
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(M_ARENA_MAX, 1)
    mallopt(M_MMAP_MAX, 0)
    mallopt(M_TRIM_THRESHOLD, 2**30)
