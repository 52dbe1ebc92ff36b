"""The loop, on a problem with one weight."""

import json
import signal
from contextlib import suppress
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
    left_at_ctrl_c: int | None = None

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
        if self.batches_left == self.left_at_ctrl_c:
            signal.raise_signal(signal.SIGINT)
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


def test_ctrl_c_saves_the_step_it_came_in_and_then_reaches_the_caller(tmp_path):
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background ignores it
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "cut", Parabola(batches_left=121, left_at_ctrl_c=63))
    assert signal.signal(signal.SIGINT, earlier) is signal.default_int_handler
    assert train(tmp_path / "cut", Parabola(batches_left=1 + 63)) == train(tmp_path / "whole", Parabola())


@pytest.mark.parametrize(("damaged", "says"), [("parabola.npz", "resuming at step 40"), ("*.npz", "-before.npz")])
def test_a_damaged_checkpoint_falls_back_to_the_one_before_or_to_the_start(tmp_path, capsys, damaged, says):
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "cut", Parabola(batches_left=59))
    for path in (tmp_path / "cut/checkpoints").glob(damaged):
        path.write_bytes(path.read_bytes()[:-9])
    assert train(tmp_path / "cut", Parabola()) == train(tmp_path / "whole", Parabola())
    assert "parabola.npz is damaged" in (message := capsys.readouterr().err) and says in message


def test_a_step_that_cannot_fit_in_memory_is_refused_before_it_is_taken(tmp_path):
    class Greedy(Parabola):
        def loss(self, model, batch):
            square = jnp.sin(model["weight"] + jnp.arange(2.0**20)[:, None] * jnp.arange(2.0**20))
            return (jnp.trace(square @ square),) * 2

    with pytest.raises(InputError, match=r"needs \d{4,} GB"):
        train(tmp_path, Greedy())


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


def test_no_flipped_bit_passes_for_other_weights(tmp_path):
    path, leaves = tmp_path / "leaves.npz", {"a": np.arange(3000.0)}
    save_leaves(path, leaves)
    whole = path.read_bytes()
    for index in [*range(200), *range(len(whole) - 100, len(whole))]:
        path.write_bytes(whole[:index] + bytes([whole[index] ^ 1]) + whole[index + 1 :])
        with suppress(InputError):
            assert np.array_equal(load_leaves(path, leaves)["a"], leaves["a"])
