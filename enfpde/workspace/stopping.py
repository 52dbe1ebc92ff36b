"""Ctrl-C and SIGTERM. Every stage survives a kill, so only a command that has started another needs to hear of them."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

STOPS = (signal.SIGINT, signal.SIGTERM)
SHOW_CURSOR = "\x1b[?25h"  # which a progress bar hides


def ending_at_once() -> AbstractContextManager[None]:
    """End a command at once on a signal. An exception would wait for threads and workers, and could be swallowed."""
    return _handled_by(_end)


@contextmanager
def postponed() -> Iterator[list[int]]:
    """Yields the stops that have come. The first takes effect when the block ends."""
    stops: list[int] = []
    try:
        with _handled_by(stops.append):
            yield stops
    finally:
        if stops:
            signal.raise_signal(stops[0])


@contextmanager
def _handled_by(handler: Callable[[int], None]) -> Iterator[None]:
    with ExitStack() as handlers:
        if threading.current_thread() is threading.main_thread():
            for stop in STOPS:
                if signal.getsignal(stop) not in (signal.SIG_IGN, None):
                    handlers.callback(signal.signal, stop, signal.signal(stop, lambda number, _: handler(number)))
        yield


def _end(stop: int) -> None:
    cause = "Ctrl-C" if stop == signal.SIGINT else "SIGTERM"
    message = f"Stopped by {cause}. Finished work is kept: give the same command again to continue.\n"
    try:  # past Python's buffer, which the interrupted code may hold
        os.write(2, (f"{SHOW_CURSOR}\n" * sys.stderr.isatty() + message).encode())
    finally:
        signal.signal(stop, signal.SIG_DFL)  # so that a shell's loop stops too
        signal.raise_signal(stop)
