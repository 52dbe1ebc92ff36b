"""The training loop. All that it remembers is one `State`, and each batch follows from the step's number, so a
run that is resumed repeats the one that was killed exactly.
"""

import signal
import time
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PyTree

from enfpde.console import notice, progress
from enfpde.errors import ComputationError
from enfpde.stopping import postponed
from enfpde.training.checkpoints import Checkpoint
from enfpde.training.cost import Meter
from enfpde.training.devices import Sharding, agreed, anywhere, leads, local, wait_for_all
from enfpde.training.phase import AbstractPhase, Model
from enfpde.training.update import clipped, compiled_update
from enfpde.workspace.staging import read_json, write_json

CHECKS = 12  # validations in a phase, each with a checkpoint
SECONDS_BETWEEN_CHECKPOINTS = 20
STEPS_BETWEEN_READS = 8
DIVERGED_ABOVE = 10  # times the training error at the last good check
CONFIRMED_ABOVE = 2  # times the best error on val, which unlike a few batches does not vary by chance
MAX_SETBACKS = 6


class Snapshot(NamedTuple):
    step: int
    weights: PyTree
    optimiser: optax.OptState


class State(NamedTuple):
    now: Snapshot
    error_sum: Float[Array, ""]  # over the steps since `good`
    good: Snapshot  # at the last check that passed
    good_error: float
    setbacks: int
    best_weights: PyTree
    best_val: float


@dataclass(frozen=True)
class Trainer:
    folder: Path  # the run's
    seed: int

    @property
    def checkpoints(self) -> Path:
        return self.folder / "checkpoints"

    @property
    def scratch(self) -> Path:
        """For this process alone. Like the checkpoints, it goes when the run is finished."""
        return self.checkpoints if leads() else self.checkpoints / f"process-{jax.process_index()}"

    @cached_property
    def meter(self) -> Meter:
        return Meter(self.folder / "cost.json")

    def rng(self, purpose: str, index: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.seed, zlib.crc32(purpose.encode()), index])

    def train(self, phase: AbstractPhase[Model], model: Model) -> Model:
        """Run or resume a phase, and return the model at its best validation."""
        steps = phase.settings.steps
        if steps == 0:
            return model
        optimiser, weights = clipped(phase), phase.trainable(model)
        start = Snapshot(0, weights, optimiser.init(weights))
        state = State(start, jnp.zeros(()), start, np.inf, 0, weights, np.inf)
        if saved := Checkpoint(self.checkpoints, phase.name).load(state):
            state = saved
            notice(f"{phase.name}: resuming at step {state.now.step} of {steps}.")
        while state.now.step < steps:  # again after a stop, if the caller's own handler lets it pass
            state = self._run(phase, model, optimiser, state)
        return eqx.tree_at(phase.trainable, model, jax.device_put(jax.device_get(state.best_weights)))

    def _run(
        self, phase: AbstractPhase[Model], model: Model, optimiser: optax.GradientTransformation, state: State
    ) -> State:
        sharding = Sharding(example := phase.batch(self.rng(phase.name)), phase.divisible)
        if phase.divisible and sharding.parts < jax.device_count():
            notice(f"{phase.name}: a batch divides among only {sharding.parts} of {jax.device_count()} devices.")
        state = sharding.copied(state)
        arguments = state.now.weights, state.now.optimiser, sharding.split(example), 1.0, state.error_sum
        update = compiled_update(phase, model, optimiser, sharding, arguments)
        steps, saved_at, remark = phase.settings.steps, time.monotonic(), ""
        checks = {-(-steps * check // CHECKS) for check in range(1, CHECKS + 1)}
        with postponed() as stops, progress(phase.name, steps, state.now.step) as show:
            while state.now.step < steps:
                if _must_stop(stops, state.now.step):
                    self._save(phase, state)
                    wait_for_all()
                    notice(f"{phase.name}: saved at step {state.now.step}.")
                    break
                step, weights, moments = state.now
                batch = sharding.split(phase.batch(self.rng(phase.name, step)))
                # Reading the sum waits for the device, so between reads the host draws batches ahead of it.
                if step % STEPS_BETWEEN_READS == 0 and not np.isfinite(state.error_sum):
                    state = _set_back(phase, state)
                    continue
                weights, moments, error, error_sum = update(
                    weights, moments, batch, 0.5**state.setbacks, state.error_sum
                )
                state = state._replace(now=Snapshot(step + 1, weights, moments), error_sum=error_sum)
                if step == 0:
                    state = state._replace(good_error=float(error), best_val=_finite(agreed(phase.validate(model))))
                if step + 1 in checks:
                    state = self._check(phase, eqx.tree_at(phase.trainable, model, local(weights)), state)
                    remark = f"train {state.good_error:.2e}, best val {state.best_val:.2e}"
                if step + 1 in checks or time.monotonic() - saved_at > SECONDS_BETWEEN_CHECKPOINTS:
                    self._save(phase, state)
                    saved_at = time.monotonic()
                show(state.now.step, remark)
        return state

    def _check(self, phase: AbstractPhase[Model], model: Model, state: State) -> State:
        train = float(state.error_sum) / (state.now.step - state.good.step)
        val = agreed(phase.validate(model))
        jumped = train > DIVERGED_ABOVE * state.good_error + 1e-9 and val > CONFIRMED_ABOVE * state.best_val
        if jumped or not np.isfinite(train + val):
            return _set_back(phase, state)
        position = {"phase": phase.name, "step": state.now.step, "steps": phase.settings.steps}
        if leads():
            self._log(position | {"train_mse": train, "val_mse": val})
        if val < state.best_val:
            state = state._replace(best_weights=state.now.weights, best_val=val)
        return state._replace(error_sum=_cleared(state.error_sum), good=state.now, good_error=train)

    def _log(self, entry: dict) -> None:
        path = self.folder / "log.json"
        entries = read_json(path, [])
        # A kill between this and the checkpoint makes a check run twice.
        others = [old for old in entries if (old["phase"], old["step"]) != (entry["phase"], entry["step"])]
        write_json(path, [*others, entry])

    def _save(self, phase: AbstractPhase, state: State) -> None:
        if leads():
            Checkpoint(self.checkpoints, phase.name).save(state)
            self.meter.read()


def _must_stop(stops: list[int], step: int) -> bool:
    """Several processes stop together, and ask each other only now and then."""
    if jax.process_count() > 1 and step % STEPS_BETWEEN_READS:
        return False
    if stopping := anywhere(bool(stops)):
        stops.append(signal.SIGTERM)  # for those that got none themselves
    return stopping


def _cleared(total: Float[Array, ""]) -> Float[Array, ""]:
    """On the devices that the update was compiled for."""
    return jax.make_array_from_callback((), total.sharding, lambda _: np.zeros((), np.float32))


def _finite(error: float) -> float:
    return error if np.isfinite(error) else np.inf


def _set_back(phase: AbstractPhase, state: State) -> State:
    if state.setbacks == MAX_SETBACKS:
        raise ComputationError(
            f"The {phase.name} phase diverged {MAX_SETBACKS + 1} times, at ever lower rates. Fit again with "
            f"--overwrite and a much lower learning rate: --set fit.MODEL.{phase.name}.learning_rate=RATE."
        )
    notice(
        f"{phase.name}: diverged by step {state.now.step}. Going back to step {state.good.step} "
        "with half the learning rate.",
        style="yellow",
    )
    return state._replace(now=state.good, error_sum=_cleared(state.error_sum), setbacks=state.setbacks + 1)
