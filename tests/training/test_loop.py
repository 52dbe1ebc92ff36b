"""The loop, on a problem with one weight."""

import json
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import optax
import pytest

from enfpde.errors import ComputationError, InputError
from enfpde.training.checkpoints import load_leaves, save_leaves
from enfpde.training.loop import Trainer
from enfpde.training.phase import AbstractPhase, PhaseSettings


@dataclass
class Parabola(AbstractPhase):
    rate: float = 10
    best_on_val: float = 1.0
    batches_left: float = np.inf

    name = "parabola"
    settings = PhaseSettings(steps=120, batch=1, learning_rate=1)

    def trainable(self, model):
        return model["weight"]

    def optimiser(self):
        return optax.sgd(self.rate, momentum=0.5)

    def batch(self, rng):
        self.batches_left -= 1
        if self.batches_left < 0:
            raise KeyboardInterrupt
        return 1 + 0.01 * rng.normal(size=1)

    def loss(self, model, batch):
        error = (model["weight"] - batch[0]) ** 2
        return error / 100, error  # small enough that gradients are not clipped

    def validate(self, model):
        return float((model["weight"] - self.best_on_val) ** 2)


def train(folder, phase):
    folder.mkdir(exist_ok=True)
    return float(Trainer(folder, seed=0).train(phase, {"weight": jnp.zeros(())})["weight"])


def test_an_interrupted_phase_loses_under_a_tenth_and_ends_the_same(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "cut", Parabola(batches_left=59))
    assert train(tmp_path / "cut", Parabola(batches_left=120 - 59 + 12)) == train(tmp_path / "whole", Parabola())
    assert (tmp_path / "cut/log.json").read_text() == (tmp_path / "whole/log.json").read_text()


@pytest.mark.parametrize("best", [0.0, 0.5])
def test_the_weights_best_on_val_are_kept_even_if_they_are_the_first(tmp_path, best):
    assert train(tmp_path, Parabola(rate=0.5, best_on_val=best)) == pytest.approx(
        best, abs=0.06
    )  # checks are 0.1 apart
    assert json.loads((tmp_path / "log.json").read_text())[-1]["val_mse"] > 0.1


def test_a_diverging_phase_goes_back_with_a_lower_rate_and_says_so(tmp_path, capsys):
    assert train(tmp_path, Parabola(rate=200)) == pytest.approx(1, abs=0.1)
    assert "Going back to step 0 with half the learning rate" in capsys.readouterr().err


def test_a_hopeless_phase_stops_with_a_remedy(tmp_path):
    with pytest.raises(ComputationError, match=r"parabola\.learning_rate"):
        train(tmp_path, Parabola(rate=1e8))


def test_leaves_are_found_by_name_and_damage_is_reported(tmp_path):
    path = tmp_path / "leaves.npz"
    save_leaves(path, {"a": jnp.ones(2), "b": jnp.zeros(2), "count": 3})
    loaded = load_leaves(path, {"b": jnp.ones(2), "count": 0})
    assert loaded["b"].tolist() == [0, 0] and loaded["count"] == 3
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="damaged"):
        load_leaves(path, {"b": jnp.ones(2)})
