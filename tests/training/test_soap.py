"""The optimiser SOAP, on a least-squares problem whose answer is known."""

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
