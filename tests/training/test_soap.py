"""The optimiser SOAP, on a least-squares problem whose answer is known."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax

from enfpde.training.soap import soap


def test_it_solves_correlated_least_squares_more_closely_than_adam():
    rng = np.random.default_rng(0)
    inputs = np.linalg.qr(rng.normal(size=(8, 8)))[0] * np.geomspace(1, 1e-3, 8)
    exact = {"first": rng.normal(size=(3, 8)), "second": rng.normal(size=(3, 8)), "bias": rng.normal(size=8)}

    def loss(weights):
        return sum(jnp.sum(((weights[name] - exact[name]) @ inputs) ** 2) for name in exact)

    def error_after_training(optimiser):
        optimiser = optax.chain(optimiser, optax.scale_by_schedule(optax.cosine_decay_schedule(1, 600)))

        def step(last, _):
            updates, memory = optimiser.update(jax.grad(loss)(last[0]), last[1])
            return (optax.apply_updates(last[0], updates), memory), None

        start = jax.tree.map(jnp.zeros_like, exact)
        return loss(jax.lax.scan(step, (start, optimiser.init(start)), length=600)[0][0])

    assert error_after_training(soap(0.05, 0.9)) < 0.5 * error_after_training(optax.adam(0.05, b2=0.99))


TWO_DEVICES = """
import jax, numpy as np, optax
from enfpde.training.devices import Replicas
from enfpde.training.soap import soap

rng = np.random.default_rng(0)
weights = [rng.normal(size=(size, size + 1)).astype("f4") for size in range(48, 54) for _ in range(4)]
optimiser = soap(0.05, 0.9)

def step(_, state):
    updates, moments = optimiser.update(*state)
    return optax.apply_updates(state[0], updates), moments

train = jax.jit(lambda weights: jax.lax.fori_loop(0, 400, step, (weights, optimiser.init(weights)))[0])
print(np.std(train(Replicas(2).copied(weights))[0]))
"""


def test_two_devices_that_share_two_threads_do_not_wait_for_each_other_forever():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "NPROC": "1"}
    spread = subprocess.check_output([sys.executable, "-c", TWO_DEVICES], env=environment, timeout=300)
    assert float(spread) < 0.5
