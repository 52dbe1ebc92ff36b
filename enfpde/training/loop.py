"""The training loop. All that it remembers is one `TrainingState`, and each batch follows from the step's number, so a
run that is resumed repeats the one that was killed exactly.
"""

import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree

from enfpde.messages.console import notice, progress
from enfpde.messages.errors import ComputationError, InputError
from enfpde.messages.options import Option
from enfpde.training.budget import Budget, Dispatch
from enfpde.training.checkpoints import Checkpoint
from enfpde.training.cost import Meter
from enfpde.training.curves import curves
from enfpde.training.devices import Replicas, agree_on, leads, local, memory_size, within_memory
from enfpde.training.feed import Feed
from enfpde.training.phase import AbstractPhase, Model
from enfpde.training.program import Log, Program, TrainingState
from enfpde.workspace.records import Check, read_checked

# A dispatch ends with a checkpoint. It takes so many steps, unless that would be quicker or slower than these.
DISPATCH_STEPS = 200  # in a call of the compiled loop, which makes the cost of the call small
DISPATCH_SECONDS = (5, 20)  # the least and the most that a call takes, which is what a kill can lose
MAX_SETBACKS = 6


@dataclass(frozen=True)
class Trainer:
    folder: Path  # the run's
    seed: int
    section: str  # of the settings, as messages name it: "fit.anchored"
    budget: Budget | None = None

    @property
    def checkpoints(self) -> Path:
        return self.folder / "checkpoints"

    @property
    def scratch(self) -> Path:
        """A folder for this process alone. Like the checkpoints, it goes when the run is finished."""
        return self.checkpoints if leads() else self.checkpoints / f"process-{jax.process_index()}"

    @cached_property
    def meter(self) -> Meter:
        return Meter(self.folder / "cost.json")

    def for_trial(self) -> "Trainer":
        """Return a trainer for a short trial, which has no budget and leaves nothing in the finished run."""
        trainer = replace(self, folder=self.checkpoints / "trial", budget=None)
        trainer.checkpoints.mkdir(parents=True, exist_ok=True)
        return trainer

    def recent_gain(self) -> float:
        """Return the factor by which the least MSE on val fell in the second half of the last phase."""
        log = read_checked(self.folder / "log.json", list[Check], []) if leads() else []
        errors = [check["val_mse"] for check in log if check["phase"] == log[-1]["phase"]]
        return float(agree_on(min(errors[: len(errors) // 2]) / (min(errors) + 1e-30) if len(errors) > 1 else 1.0))

    def train(self, phase: AbstractPhase[Model], model: Model) -> Model:
        """Run or resume a phase, and return the model at its best validation."""
        if phase.settings.steps == 0:
            return model
        arrays, skeleton = eqx.partition(model, eqx.is_array)
        replicas = Replicas(1 if phase.batch_axes is None else phase.examples_per_step)
        timed = self.budget is not None
        program = Program(phase, skeleton, replicas, timed)
        state = jax.jit(program.start)(phase.trainable(model), np.int32(0 if timed else phase.settings.steps))
        if saved := Checkpoint(self.checkpoints, phase.name).load(state):
            state = jax.tree.map(lambda leaf, like: np.asarray(leaf, like.dtype), saved, state)
            notice(f"{phase.name}: resuming at step {state.now.step} of {state.steps}.")
        if state.steps == 0 or (state.now.step < state.steps and state.improving):
            with (
                within_memory(f"The {phase.name} phase", f"{self.section}.{phase.name}.batch"),
                self._dispatcher(program, arrays) as dispatch,
            ):
                if self.budget is not None and state.steps == 0:
                    state = self.budget.with_steps(phase.name, state, dispatch, self.meter)
                state = self._run(phase, dispatch, state)
        if (step := state.now.step) < state.steps:
            notice(f"{phase.name}: stopped at step {step} of {state.steps}, since val had stopped improving.")
        return phase.with_weights(jax.device_put(state.best_weights), model)

    def _run(self, phase: AbstractPhase, dispatch: Dispatch, state: TrainingState) -> TrainingState:
        count = 1
        with (
            curves(self.folder, phase.name) as record,
            progress(phase.name, int(state.steps), int(state.now.step)) as show,
        ):
            while (step := int(state.now.step)) < state.steps and state.improving:
                setbacks = state.setbacks
                state, log, seconds = dispatch(state, count)
                if state.setbacks > setbacks:
                    self._report_setback(phase, state)
                else:
                    count = _next_count(seconds / (int(state.now.step) - step))
                if leads():
                    record(state, log)
                    Checkpoint(self.checkpoints, phase.name).save(state)
                    self.meter.read()
                show(int(state.now.step), f"train {state.good_error:.2e}, best val {state.best_val:.2e}")
        return state

    @contextmanager
    def _dispatcher(self, program: Program, arrays: PyTree) -> Iterator[Dispatch]:
        phase = program.phase
        place = program.replicas.copied
        seed = [self.seed, zlib.crc32(phase.name.encode())]
        data = phase.prepare()
        if phase.batch_axes is not None and (unused := program.replicas.unused):
            notice(f"{phase.name}: {unused}")
        feed = Feed(data.examples, phase.examples_per_step, phase.settings.steps, seed, place)
        advance = None
        key = np.random.SeedSequence(seed).generate_state(1)[0]
        arrays, data, key = place((arrays, data._replace(examples=None), key))

        def dispatch(state: TrainingState, count: int) -> tuple[TrainingState, Log, float]:
            nonlocal advance
            pool, end = feed.pool(step := int(state.now.step), int(state.steps))
            arguments = arrays, data._replace(examples=pool), key, *place((state, np.int32(min(step + count, end))))
            advance = advance or self._compiled(program, arguments)
            started = time.monotonic()
            return *_wait_for(advance(*arguments)), agree_on(time.monotonic() - started)

        with closing(feed):
            yield dispatch

    def _compiled(self, program: Program, arguments: tuple) -> Callable[..., tuple[TrainingState, Log]]:
        compiled = program.replicas.compiled(program.advance, arguments)
        if (needed := getattr(compiled.memory_analysis(), "temp_size_in_bytes", 0)) > memory_size():
            name = program.phase.name
            raise InputError(
                f"A step of the {name} phase needs {needed / 1e9:.0f} GB, and there are {memory_size() / 1e9:.0f}. "
                f"Fit again with {Option.OVERWRITE}, and a lower {self.section}.{name}.batch or a smaller model."
            )
        return compiled

    def _report_setback(self, phase: AbstractPhase, state: TrainingState) -> None:
        if state.setbacks > MAX_SETBACKS:
            raise ComputationError(
                f"The {phase.name} phase diverged {MAX_SETBACKS + 1} times, at ever lower rates. "
                f"Fit again with {Option.OVERWRITE} and a much lower learning rate: "
                f"{Option.SET.pair(f'{self.section}.{phase.name}.learning_rate', 'RATE')}."
            )
        notice(f"{phase.name}: diverged. Going back to step {state.now.step} with half the learning rate.", "yellow")


def _wait_for(result: PyTree) -> tuple[TrainingState, Log]:
    """Return a result on the host. Python hears of Ctrl-C only between calls, so it does not wait inside one."""
    while not result[1].is_ready():
        time.sleep(0.01)
    return jax.device_get(local(result))


def _next_count(seconds_per_step: float) -> int:
    fewest, most = np.divide(DISPATCH_SECONDS, max(seconds_per_step, 1e-6))
    return max(int(np.clip(DISPATCH_STEPS, fewest, most)), 1)
