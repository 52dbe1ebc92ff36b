import jax
import jax.numpy as jnp
import numpy as np
import pytest

from enfpde.geometry.symmetries import make_geometry
from enfpde.inference.model import Sample, Sizes
from enfpde.models.dino.model import Dino, DinoArchitecture


@pytest.fixture
def dino():
    settings = {"code": 4, "decoder": {"width": 8}, "ode": {"width": 4}, "autodecoding": {"rate": 0.1}}
    geometry = make_geometry("sphere", "none", ((0.0, 360.0), (-90.0, 90.0)))
    return Dino(DinoArchitecture.parse(settings, "dino"), geometry, Sizes(channels=2))


def test_codes_decoded_together_give_what_each_layer_by_layer_does(dino, random_points):
    codes, points = jax.random.normal(jax.random.key(0), (3, 4)), random_points(dino.geometry, 20)
    direct = jax.jit(jax.vmap(jax.vmap(dino.decoder.__call__, (None, 0)), (0, None)))(codes, points)
    np.testing.assert_allclose(dino.decode_codes(codes, points), direct, atol=1e-5)


def test_autodecoding_finds_the_code_of_a_field_with_gaps(dino, random_points):
    code, points = jnp.array([0.5, -1, 0.2, 0]), random_points(dino.geometry, 9000)  # more than are taken at once
    values = np.array(dino.decode_codes(code[None], points)[0])
    values[::2, 0] = np.nan
    np.testing.assert_allclose(dino.code_of(Sample.of(points, values)), code, atol=1e-2)
