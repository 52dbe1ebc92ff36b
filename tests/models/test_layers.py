import jax
import jax.numpy as jnp
import numpy as np

from enfpde.models.layers import sine


def test_sine_and_its_first_two_derivatives():
    turns = jnp.linspace(-4, 4, 1001)
    function = sine
    for order in range(3):
        exact = np.sin(2 * np.pi * np.asarray(turns, float) + order * np.pi / 2)
        np.testing.assert_allclose(jax.vmap(function)(turns) / (2 * np.pi) ** order, exact, atol=5e-6)
        function = jax.grad(function)
