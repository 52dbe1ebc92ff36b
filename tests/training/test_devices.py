"""A fit on several devices or processes is the fit on one."""

import json
import os
import socket
import subprocess
import sys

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


THROUGH_DIFFRAX = """
import jax, jax.numpy as jnp
from enfpde.models.integrator import integrate
from enfpde.training.devices import Replicas

def loss(rate, starts):
    decay = lambda start: integrate(lambda _, y: -rate * y, jnp.add, start, jnp.ones(1), 1, 1)
    return jax.vmap(decay)(starts).mean()

slope = lambda rate, starts: Replicas(2).mean(lambda share: jax.grad(loss)(rate, share), starts, 0)
print(jax.jit(slope)(0.5, jnp.array([1.0, 3.0])))
"""


def test_two_devices_share_a_gradient_that_passes_through_diffrax():
    """One midpoint step multiplies by 1 − r + r²/2, whose slope is r − 1. The starts have a mean of two."""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    printed = subprocess.check_output([sys.executable, "-c", THROUGH_DIFFRAX], env=environment, text=True)
    assert float(printed) == pytest.approx(-1)
