"""Muon's momentum, as the anchored model's phases set it."""

from types import SimpleNamespace

import equinox as eqx
import jax
import numpy as np
import pytest

from enfpde.messages.errors import InputError
from enfpde.models.anchored.settings import RolloutSettings
from enfpde.models.anchored.training.dynamics import LatentRollout

PHASE = {"steps": 1000, "batch": 1, "learning_rate": 1e-2, "weight_decay": 0}
ENCODED = SimpleNamespace(data=SimpleNamespace(windows=lambda *_: range(100)))


def travelled(momentum):
    """Along a weak, steady gradient, under noise that is ten times as strong."""
    optimiser = LatentRollout("one_step", RolloutSettings(**PHASE, momentum=momentum), ENCODED).optimiser()
    layer = eqx.nn.Linear(8, 8, use_bias=False, key=jax.random.key(0))
    gradients = 0.1 * np.eye(8) + np.random.default_rng(0).standard_normal((PHASE["steps"], 8, 8))

    def step(state, gradient):
        change, state = optimiser.update(jax.tree.map(lambda _: gradient, layer), state, layer)
        return state, -change.weight.trace()

    return jax.lax.scan(step, optimiser.init(layer), gradients.astype(np.float32))[1].sum()


def test_a_long_memory_follows_a_weak_direction_further():
    assert travelled(0.995) > 1.5 * travelled(0.95) > 0


def test_a_memory_that_never_fades_is_refused():
    with pytest.raises(InputError, match="momentum"):
        RolloutSettings.parse(PHASE | {"momentum": 1}, "fit.anchored.one_step")
