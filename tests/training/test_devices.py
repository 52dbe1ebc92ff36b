"""A fit on several devices or processes is the fit on one."""

import json
import os
import socket

import pytest

FIT = ("fit", "tiny", "--set", "fit.anchored.one_step.steps=48")


@pytest.fixture(scope="module")
def alone(shared_cli, tiny):
    shared_cli("generate", tiny)
    shared_cli(*FIT, "--name", "alone")
    return shared_cli


def assert_same_losses(cli, name):
    found, expected = (json.loads((cli.folder / f"runs/{run}/log.json").read_text()) for run in (name, "alone"))
    for entry, reference in zip(found, expected, strict=True):
        assert entry == pytest.approx(reference, abs=1e-5)


def test_a_fit_on_four_devices_resumes_on_one(alone):
    checkpoint, four = alone.folder / "runs/four/checkpoints/one_step.npz", os.environ | {"JAX_NUM_CPU_DEVICES": "4"}
    message = alone.kill_when(checkpoint.exists, *FIT, "--name", "four", env=four)
    assert "as 4 devices" in message and "one_step: a batch divides" not in message
    assert "one_step: resuming at step" in alone(*FIT, "--name", "four").stderr
    assert_same_losses(alone, "four")


def test_two_processes_share_a_fit_and_only_the_first_writes_it(alone):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        address = f"127.0.0.1:{unused.getsockname()[1]}"
    command = (*FIT, "--name", "two", "--coordinator", address, "--process")
    processes = [alone.start(*command, f"{index}/2") for index in range(2)]
    first, second = (process.communicate(timeout=300)[1] for process in processes)
    assert [process.returncode for process in processes] == [0, 0], first + second
    assert "in 2 processes" in first
    assert alone.contents("runs/two").keys() == alone.contents("runs/alone").keys()
    assert_same_losses(alone, "two")
