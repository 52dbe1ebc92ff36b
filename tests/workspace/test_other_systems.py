"""Locks and workers, where the system lacks what Linux on a local disk offers."""

import errno
import subprocess
import sys
from unittest.mock import patch

import psutil
import pytest

from enfpde import InputError
from enfpde.workspace.locks import locked

HOLDER = """
import fcntl, pathlib, sys
from enfpde.workspace.locks import locked

def flock(*_):
    raise OSError(int(sys.argv[2]), "no flock here")

fcntl.flock = flock
with locked(pathlib.Path(sys.argv[1])):
    print("held", flush=True)
    input()
"""
ORPHAN = """
import os, sys, time
from enfpde.workspace.workers import _follow_parent

parent = int(sys.argv[1])
os.getppid = lambda: parent  # as on Windows
_follow_parent(parent)
print("following", flush=True)
time.sleep(600)
"""


def python(program, *arguments):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_with_no_flock_a_lock_still_keeps_others_out_and_ends_with_its_process(tmp_path, code):
    with python(HOLDER, tmp_path / "run", code) as holder, patch("fcntl.flock", side_effect=OSError(code, "no flock")):
        assert holder.stdout.readline() == "held\n"
        with pytest.raises(InputError, match="Another command is working on"), locked(tmp_path / "run"):
            pass
        holder.kill()
        holder.wait()
        with locked(tmp_path / "run"):
            pass


def test_a_worker_ends_with_its_parent_though_the_system_does_not_give_it_another():
    with python("input()") as parent, python(ORPHAN, parent.pid) as worker:
        assert worker.stdout.readline() == "following\n"
        assert psutil.Process(worker.pid).is_running()
        parent.kill()
        assert worker.wait(timeout=60) == 1
