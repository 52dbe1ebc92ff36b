"""Notices and progress, on stderr: a bar in a terminal, plain lines in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

SECONDS_TO_FIRST_LINE = 2  # so that quick work says nothing
SECONDS_BETWEEN_LINES = 20  # which keeps a log short
MANY_VALUES = 50_000  # whose work takes long enough to need a bar

_stderr = Console(stderr=True, markup=False, emoji=False, highlight=False)
_is_quiet = ContextVar("is_quiet", default=False)


def notice(message: str, style: str | None = None) -> None:
    _stderr.print(message, style=style, soft_wrap=True)


@contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
    """Show the progress of a block, and yield `update(done, remark="")`."""
    with _showing(title, total, done) as update, quietly():
        yield update


@contextmanager
def progress_if_long(title: str, total: int) -> Iterator[Callable[..., None]]:
    """Do as `progress` for work on so many values, unless they are few or it is a part of other work."""
    if total < MANY_VALUES or _is_quiet.get():
        yield lambda done: None
        return
    with progress(title, total) as update:
        yield update


@contextmanager
def quietly() -> Iterator[None]:
    """Keep `progress_if_long` from showing anything within the block."""
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


@contextmanager
def _showing(title: str, total: int, done: int) -> Iterator[Callable[..., None]]:
    if not _stderr.is_terminal:
        yield _line_printer(title, total)
        return
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.fields[remark]}", markup=False),
    )
    with Progress(*columns, console=_stderr, speed_estimate_period=120) as bar:
        task = bar.add_task(title, total=total, completed=done, remark="")
        yield lambda done, remark="": bar.update(task, completed=done, remark=remark)


def _line_printer(title: str, total: int) -> Callable[..., None]:
    first: tuple[float, int] | None = None  # the pace is measured from here, so that compiling does not count
    due = time.monotonic() + SECONDS_TO_FIRST_LINE

    def update(done: int, remark: str = "") -> None:
        nonlocal first, due
        now = time.monotonic()
        first = first or (now, done)
        if done == total or (now >= due and done > first[1]):
            left = (now - first[0]) * (total - done) / max(done - first[1], 1)
            notice(f"{title}: {done}/{total}, {timedelta(seconds=round(left))} left  {remark}".rstrip())
            due = now + SECONDS_BETWEEN_LINES

    return update
