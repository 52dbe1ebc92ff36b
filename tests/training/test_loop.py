"""The loop, on a problem with one weight."""

import json
import socket
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from tensorboardX.proto.event_pb2 import Event

from enfpde.messages.errors import ComputationError, InputError
from enfpde.training import feed, loop
from enfpde.training.budget import Budget
from enfpde.training.checkpoints import load_leaves, save_leaves
from enfpde.training.cost import Meter
from enfpde.training.feed import SharedRows
from enfpde.training.loop import Trainer
from enfpde.training.phase import AbstractPhase, PhaseData, PhaseSettings


@dataclass
class Parabola(AbstractPhase):
    rate: float = 10
    best_on_val: float = 1.0
    steps: int = 120
    reads: list = field(default_factory=list)

    name = "parabola"

    @property
    def settings(self):
        return PhaseSettings(steps=self.steps, batch=1, learning_rate=1)

    def trainable(self, model):
        return model["weight"]

    def optimiser(self):
        return optax.sgd(self.rate, momentum=0.5)

    def prepare(self):
        def read(numbers):
            self.reads.append(len(numbers))
            return (1 + 0.01 * np.sin(numbers)).astype(np.float32)

        return PhaseData(SharedRows(read, np.arange(1000)), (), self.best_on_val)

    def batch(self, examples, common, key):
        return examples.whole() + 0.01 * jax.random.normal(key)

    def loss(self, model, batch):
        error = (model["weight"] - batch[0]) ** 2
        return error / 100, error  # small enough that gradients are not clipped

    def validate(self, model, val):
        return (model["weight"] - val) ** 2


def train(folder, phase, budget=None):
    folder.mkdir(exist_ok=True)
    return float(Trainer(folder, 0, "fit.toy", budget).train(phase, {"weight": jnp.zeros(())})["weight"])


def interrupt(folder, phase, dispatches=8, budget=None):
    """Of seven steps each, after a first of one."""
    awaited, left = loop._wait_for, iter(range(dispatches))

    def until_ctrl_c(result):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return awaited(result)

    with patch.multiple(loop, _wait_for=until_ctrl_c, _next_count=lambda _: 7), pytest.raises(KeyboardInterrupt):
        train(folder, phase, budget)


@pytest.mark.parametrize("room", [2**20, 256], ids=["resident", "streamed"])
def test_an_interrupted_phase_ends_the_same_wherever_its_dispatches_end(tmp_path, capsys, monkeypatch, room):
    monkeypatch.setattr(feed, "room_for_data", lambda: room)
    interrupt(tmp_path / "cut", Parabola())
    assert (
        train(tmp_path / "cut", Parabola()) == train(tmp_path / "whole", phase := Parabola()) == pytest.approx(1, 0.05)
    )
    assert (tmp_path / "cut/log.json").read_text() == (tmp_path / "whole/log.json").read_text()
    assert len(json.loads((tmp_path / "cut/log.json").read_text())) == 12
    assert "resuming at step 50" in capsys.readouterr().err
    assert phase.reads[1:] == [1000] if room > 4000 else len(phase.reads) == 3 and 4 * max(phase.reads) <= room / 4


def test_a_phase_ends_once_val_gains_no_more(tmp_path, capsys):
    train(tmp_path, Parabola(best_on_val=-5))
    assert "stopped at step 40 of 120" in capsys.readouterr().err


@pytest.fixture
def clock(monkeypatch):
    """It advances by 10 ms for each step that is taken, and by nothing else."""
    now, dispatcher = [0.0], Trainer._dispatcher

    @contextmanager
    def timed(*arguments):
        def dispatch(state, count):
            after, log, _ = untimed(state, count)
            now[0] += (seconds := 0.01 * int(after.now.step - state.now.step))
            return after, log, seconds

        with dispatcher(*arguments) as untimed:
            yield dispatch

    monkeypatch.setattr(Trainer, "_dispatcher", timed)
    monkeypatch.setattr(Meter, "seconds", property(lambda _: now[0]))
    return now


def test_a_budget_of_time_is_shared_out_and_used_up_even_when_val_gains_no_more(tmp_path, clock):
    trainer = Trainer(tmp_path, 0, "fit.toy", Budget(40, {"parabola": 1, "second": 3}))
    for phase in (Parabola(best_on_val=-5), type("Second", (Parabola,), {"name": "second"})()):
        trainer.train(phase, {"weight": jnp.zeros(())})
    steps = {entry["phase"]: entry["step"] for entry in json.loads((tmp_path / "log.json").read_text())}
    assert clock[0] == pytest.approx(40, rel=0.01) and steps["second"] == pytest.approx(3 * steps["parabola"], rel=0.1)


def test_a_resume_keeps_the_steps_that_a_budget_gave_whatever_the_time(tmp_path, clock):
    budget = Budget(3, {"parabola": 1})
    whole = train(tmp_path / "whole", Parabola(), budget)
    clock[0] = 0
    interrupt(tmp_path / "cut", Parabola(), budget=budget)
    clock[0] = 100
    assert train(tmp_path / "cut", Parabola(), budget) == whole
    assert (tmp_path / "cut/log.json").read_text() == (tmp_path / "whole/log.json").read_text()


def test_tensorboard_has_the_curves_while_the_phase_still_runs(tmp_path):
    interrupt(tmp_path, Parabola())
    (path,), val = (tmp_path / "tensorboard").iterdir(), {}
    with path.open("rb") as file:
        while header := file.read(12):
            event = Event.FromString(file.read(int.from_bytes(header[:8], "little") + 4)[:-4])
            val[event.step] = {each.tag: each.simple_value for each in event.summary.value}["parabola/val_mse"]
    logged = {entry["step"]: entry["val_mse"] for entry in json.loads((tmp_path / "log.json").read_text())}
    assert val == pytest.approx(logged) and len(val) == 5
    assert socket.gethostname() not in path.name


def test_steps_are_dispatched_by_the_hundred(tmp_path):
    with patch.object(loop, "_wait_for", wraps=loop._wait_for) as dispatches:
        train(tmp_path, Parabola(steps=1200))
    assert 0 < dispatches.call_count <= 12


def test_running_out_of_memory_names_the_setting_to_lower(tmp_path):
    failure = jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 80 GiB.")
    with patch.object(loop, "_wait_for", side_effect=failure), pytest.raises(ComputationError) as error:
        train(tmp_path, Parabola())
    assert str(error.value).endswith("a lower fit.toy.parabola.batch.")


@pytest.mark.parametrize(("damaged", "says"), [("parabola.npz", "resuming at step 43"), ("*.npz", "-before.npz")])
def test_a_damaged_checkpoint_falls_back_to_the_one_before_or_to_the_start(tmp_path, capsys, damaged, says):
    interrupt(tmp_path / "cut", Parabola())
    for path in (tmp_path / "cut/checkpoints").glob(damaged):
        path.write_bytes(path.read_bytes()[:-9])
    assert train(tmp_path / "cut", Parabola()) == train(tmp_path / "whole", Parabola())
    assert "parabola.npz is damaged" in (message := capsys.readouterr().err) and says in message


def test_a_step_that_cannot_fit_in_memory_is_refused_before_it_is_taken(tmp_path):
    class Greedy(Parabola):
        def loss(self, model, batch):
            square = jnp.sin(model["weight"] + jnp.arange(2.0**20)[:, None] * jnp.arange(2.0**20))
            return (jnp.trace(square @ square),) * 2

    with pytest.raises(InputError, match=r"needs \d{4,} GB.*fit\.toy\.parabola\.batch"):
        train(tmp_path, Greedy())


@pytest.mark.parametrize("best", [0.0, 0.5])
def test_the_weights_best_on_val_are_kept_even_if_they_are_the_first(tmp_path, best):
    found = train(tmp_path, Parabola(rate=0.8, best_on_val=best))
    assert found == pytest.approx(best, abs=0.06)  # checks are 0.1 apart
    assert json.loads((tmp_path / "log.json").read_text())[-1]["val_mse"] > 0.05


def test_a_diverging_phase_goes_back_with_a_lower_rate_and_says_so(tmp_path, capsys):
    assert train(tmp_path, Parabola(rate=200)) == pytest.approx(1, abs=0.1)
    assert "Going back to step 10 with half the learning rate" in capsys.readouterr().err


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
