"""Faults at a chosen change to a workspace. As a script: tripwire.py SIGNAL CHANGE COMMAND... --workdir FOLDER."""

import os
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

_watchers = []


def _hear(event, arguments):
    if _watchers:
        creates = event == "open" and arguments[2] & os.O_CREAT
        if creates or event == "os.rename" or (event == "os.mkdir" and not Path(arguments[0]).exists()):
            _watchers[-1](str(arguments[0]))


sys.addaudithook(_hear)


@contextmanager
def tripwire(folder, fault=lambda count: None):
    """Calls `fault` before each file in `folder` is made or renamed. Yields a list of those that were."""
    changes = []

    def watch(path):
        if path.startswith(str(folder)):
            fault(len(changes))
            changes.append(path)

    _watchers.append(watch)
    try:
        yield changes
    finally:
        _watchers.pop()


if __name__ == "__main__":
    from enfpde.cli import main

    stop, moment, *command = sys.argv[1:]
    os.setsid()  # a terminal sends Ctrl-C to the workers too
    signal.signal(signal.SIGINT, signal.default_int_handler)
    send = os.killpg if stop == "SIGINT" else os.kill
    with tripwire(command[-1], lambda count: count == int(moment) and send(os.getpid(), signal.Signals[stop])):
        main(command)
