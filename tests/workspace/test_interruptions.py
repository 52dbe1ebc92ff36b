"""Whatever stops a stage, the same command then ends with the bytes of one that was never stopped."""

import errno
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import tripwire as tripwire_script
from tripwire import tripwire

pytestmark = pytest.mark.usefixtures("undrawn")

RUN = "tiny-anchored-translation-s0"
STOPS = {signal.SIGKILL: "", signal.SIGTERM: "Stopped by SIGTERM", signal.SIGINT: "Stopped by Ctrl-C"}
STAGES = {
    "generate": "generate RECIPE --name new --workers 1 --set generate.train=24",
    "import": "import {}/frames.npy --dims trajectory,time,x,y --name new",
    "fit": "fit tiny --name new",
    "evaluate": f"evaluate {RUN}",
    "forecast": f"forecast {RUN} --from {{}}/start.csv --times 1,2 --out {{}}/out.csv",
}


class Stage(NamedTuple):
    command: list
    changes: int  # that it makes to the workspace
    contents: dict  # at its end


def lasting_contents(cli):
    """Without the time that a fit took, and without pictures, which only a process of its own draws here."""
    contents = cli.contents().items()
    return {path: each for path, each in contents if path.name != "cost.json" and path.suffix not in (".png", ".html")}


@pytest.fixture(scope="module")
def before(tiny_run, shared_cli):
    np.save(shared_cli.folder / "frames.npy", np.random.default_rng(0).normal(size=(24, 3, 4, 4)))
    (shared_cli.folder / "start.csv").write_text("x,y,vorticity\n0.5,0.5,1\n0.75,0.25,-1\n")
    return tiny_run.copied_to(shared_cli.folder)


@pytest.fixture(scope="module", params=STAGES)
def stage(request, before, tiny, tmp_path_factory):
    whole = before.copied_to(tmp_path_factory.mktemp("whole"))
    command = [tiny if word == "RECIPE" else word for word in STAGES[request.param].split()]
    with tripwire(whole.folder) as changes:
        whole(*command)
    return Stage(command, len(changes), lasting_contents(whole))


def test_kills_at_random_moments_lose_nothing(before, stage, tmp_path):
    cli, rng = before.copied_to(tmp_path), np.random.default_rng(stage.changes)
    # The last kill comes late enough for an empty dataset to have been set up, which takes a third of the changes.
    shares = [rng.uniform(1 / 8, 1 / 5), rng.uniform(1 / 8, 1 / 5), rng.uniform(0.45, 0.5)]
    for stop, share in zip(map(signal.Signals, rng.permutation(list(STOPS))), shares, strict=True):
        moment = int(share * stage.changes)
        process = cli.start(*stage.command, program=(tripwire_script.__file__, stop.name, moment))
        _, message = process.communicate(timeout=200)
        assert process.returncode == -stop and STOPS[stop] in message and "Traceback" not in message, message
    with tripwire(cli.folder) as changes:
        cli(*stage.command)
    assert lasting_contents(cli) == stage.contents
    assert len(changes) < stage.changes or stage.command[0] == "forecast"


def test_a_read_only_workspace_and_a_full_disk_lose_nothing(before, stage, tmp_path):
    cli = before.copied_to(tmp_path)
    for code, room, says in [(errno.EROFS, 0, "permissions"), (errno.ENOSPC, stage.changes // 2, "Free some space")]:

        def refuse(count, code=code, room=room):
            if count >= room:
                raise OSError(code, os.strerror(code))

        with tripwire(cli.folder, refuse):
            message = cli(*stage.command, expect=1).stderr
        assert os.strerror(code) in message and says in message
        assert room or cli.contents() == before.contents()
    cli(*stage.command)
    assert lasting_contents(cli) == stage.contents


def test_a_netcdf_file_that_outgrows_its_room_leaves_the_earlier_one(before, tmp_path):
    cli, limits = before.copied_to(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    command = f"forecast {RUN} --from {{}}/start.csv --out {{}}/out.nc --times {','.join(['1'] * 2000)}".split()
    cli(*command)
    earlier = cli.contents()
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        assert "free space" in cli(*command, expect=1).stderr
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert cli.contents() == earlier


def test_a_worker_that_dies_is_named_and_its_trajectory_solved_the_next_time(cli):
    (cli.folder / "frail.toml").write_text('[generate]\nproblem = "frail.py"\ntrain = 3\nval = 1\ntest = 1\nframes = 2')
    (cli.folder / "frail.py").write_text(
        """import os, pathlib
from enfpde.generators.navier_stokes import NavierStokes
class PROBLEM(NavierStokes):
    def sample(self, rng, split):
        if split == "test" and pathlib.Path(__file__).with_name("curse").exists():
            os.kill(os.getpid(), 9)
        return rng.normal(size=(1, 2, 64, 64))
    def solve(self, start, frames):
        return start
    solver_module = "numpy"
"""
    )
    (cli.folder / "curse").touch()
    assert "A worker process died" in cli("generate", "{}/frail.toml", "--workers", 1, expect=1).stderr
    (cli.folder / "curse").unlink()
    assert "Solving 1 of 5" in cli("generate", "{}/frail.toml", "--workers", 1).stderr


def test_a_lock_ends_with_its_process(before, tmp_path):
    cli, hold = before.copied_to(tmp_path), "import filelock, sys\nwith filelock.FileLock(sys.argv[1]): input('held')"
    lock = cli.folder / "runs" / f".{RUN}.lock"
    with subprocess.Popen([sys.executable, "-c", hold, lock], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.read(4) == b"held"
        assert "Another command" in cli("fit", "--overwrite", expect=2).stderr
        holder.kill()
    assert lock.exists() and "done already" in cli("fit").stderr


@pytest.mark.soak
def test_twenty_kills_by_the_clock(before, stage, tmp_path):
    def run_for(cli, seconds, stop):
        with cli.start(*stage.command, start_new_session=True) as process:
            try:
                process.wait(seconds)
            except subprocess.TimeoutExpired:
                (os.killpg if stop == signal.SIGINT else os.kill)(process.pid, stop)
            assert process.returncode in (None, 0), process.stderr.read()
            process.communicate(timeout=200)
        return process.returncode != 0

    signal.signal(signal.SIGINT, signal.default_int_handler)  # in the background, commands would inherit deafness
    rng, start, kills = np.random.default_rng(0), time.monotonic(), 0
    run_for(before.copied_to(tmp_path / "timed"), None, None)
    seconds = time.monotonic() - start
    while kills < 20:
        cli = before.copied_to(Path(tmp_path, str(rng.random())))
        while run_for(cli, rng.uniform(0.3, 1.1) * seconds, rng.choice(list(STOPS))):
            kills += 1
        assert lasting_contents(cli) == stage.contents
