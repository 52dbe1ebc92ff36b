"""The prior on the latents, against Gaussian conditioning and under the symmetry."""

import jax
import numpy as np
from numpy.testing import assert_allclose

from enfpde import nn
from enfpde.models.paper.prior import LatentPrior

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
GEOMETRY = nn.geometry("plane", "se2")
CONSTELLATION = GEOMETRY.constellation(4)
START = nn.Latents(CONSTELLATION.poses, np.ones((4, 3), np.float32))
CHANGES = RNG.normal(size=(40, 4, 6)) * [0.02, 0.02, 0.02, 0.3, 0.3, 0.3]
POINTS = RNG.uniform(-0.7, 0.7, (9, 2)).astype(np.float32)
PRIOR = LatentPrior.of(CHANGES, np.array([0.01]), CONSTELLATION, 64)


def test_a_linear_decoder_gets_the_exact_posterior_mean():
    weights = RNG.normal(size=(2, 12)).astype(np.float32)

    def decoder(latents, points):
        return (points @ weights @ latents.contexts.ravel())[:, None]

    decoder.geometry = GEOMETRY
    values = np.append(RNG.normal(size=8), np.nan)
    latents = PRIOR.most_likely(decoder, START, nn.Sample.of(POINTS, values[:, None]))

    own = np.arange(24).reshape(4, 6)[:, 3:].ravel()
    mean = 1 + PRIOR.mean.ravel()[own]
    design = POINTS[:8] @ weights
    cross = PRIOR.covariance[np.ix_(own, own)] @ design.T
    exact = mean + cross @ np.linalg.solve(design @ cross + 0.01 * np.eye(8), values[:8] - design @ mean)
    assert_allclose(latents.contexts.ravel(), exact, atol=1e-3)


def test_moved_readings_give_the_moved_field():
    decoder = nn.EquivariantField(GEOMETRY, context=3, channels=1, spacing=1.0, width=8, key=KEY)
    motion = jax.tree.map(lambda part: part[1], CONSTELLATION.motions)
    truth = START._replace(contexts=1 + CHANGES[0, :, 3:])
    values = decoder(truth, POINTS)
    prior = PRIOR._replace(noise=np.array([1e-5]))

    @jax.jit
    def field_between(points):
        return decoder(prior.most_likely(decoder, START, nn.Sample.of(points, values)), points / 2)

    assert_allclose(field_between(jax.vmap(motion.move_point)(POINTS)), field_between(POINTS), atol=1e-3)
    between = decoder(truth, POINTS / 2)
    assert np.mean((field_between(POINTS) - between) ** 2) < 0.2 * np.mean((decoder(START, POINTS / 2) - between) ** 2)
