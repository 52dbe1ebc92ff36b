"""Training the lattice network: on pairs of frames, and then on its own rollouts."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree

from enfpde.inference.model import Drivers
from enfpde.messages.console import notice
from enfpde.models.anchored.lattice.model import LatticeModel
from enfpde.models.anchored.lattice.network import LatticeStepper
from enfpde.models.anchored.lattice.start import SURVEYED_VALUES, affordable_windows, untrained_lattice
from enfpde.models.anchored.settings import AnchoredSettings, LatticePhaseSettings
from enfpde.models.anchored.training.survey import TrainingSummary
from enfpde.models.data import TrainingData, WindowTable
from enfpde.training.budget import Budget
from enfpde.training.feed import gather_rows, load
from enfpde.training.loop import Trainer
from enfpde.training.phase import AbstractPhase, Loss, PhaseData

BATCH_POINTS = 4096  # beyond which a batch takes no further window
CHECKED_VALUES = 2**20  # in the first frames of the windows that are checked
SPURIOUS = 2  # times the true power of a wave. Less than that may be chance, and to damp it would add error.
MOST_REPEATS = 16  # of one window among the examples


class FrameWindows(NamedTuple):
    frames: Float[ArrayLike, "batch length points channels"]  # of the whole grid, with NaN in the gaps
    times: Float[ArrayLike, "batch length"]
    drivers: Drivers


@dataclass
class RolloutPhase(AbstractPhase[LatticeStepper]):
    """The network forecasts some frames from a start with noise on it, so that it learns to mend its own errors."""

    name: str
    settings: LatticePhaseSettings
    data: TrainingData
    model: LatticeModel  # as it is when the phase begins
    survey: TrainingSummary

    def __post_init__(self) -> None:
        batch = batch_of(self.settings, self.data)
        examples = len(self.data.windows("train", self.settings.frames + 1))
        self.settings = self.settings.model_copy(update={"batch": batch}).capped(examples)

    def trainable(self, model: LatticeStepper) -> PyTree:
        return model.network

    def prepare(self) -> PhaseData:
        length = self.settings.frames + 1
        val = load(self._windows(self.data.table("val", length, affordable_windows(CHECKED_VALUES, self.data))))
        first_squares = eqx.filter_jit(self._square_errors_on)(self.model.stepper, val)[:, 0]
        typical_error = np.sqrt(np.median(first_squares, axis=0))
        return PhaseData(self._windows(self._by_change(self.data.table("train", length))), typical_error, val)

    def batch(self, examples: FrameWindows, typical_error: Array, key: PRNGKeyArray) -> tuple[FrameWindows, Array]:
        """Return windows, and noise for their starts. Its size varies, so that many starts are nearly clean."""
        windows = gather_rows(examples)
        size_key, noise_key = jax.random.split(key)
        count = jnp.shape(windows.times)[0]
        sizes = self.settings.noise * typical_error * jax.random.uniform(size_key, (count, 1, 1)) ** 2
        return windows, sizes * jax.random.normal(noise_key, (count, *self.model.stepper.mean.shape))

    def loss(self, model: LatticeStepper, batch: tuple[FrameWindows, Array]) -> Loss:
        squares = jax.vmap(lambda window, noise: self._square_errors(model, window, noise))(*batch)
        # The root lets calm frames, whose errors are small, still teach.
        return jnp.mean(jnp.sqrt(jnp.mean(squares / model.pace**2, axis=-1) + 1e-14)), squares.mean()

    def validate(self, model: LatticeStepper, val: FrameWindows) -> Float[Array, ""]:
        return self._square_errors_on(model, val).mean()

    def _square_errors_on(self, model: LatticeStepper, val: FrameWindows) -> Float[Array, "windows leads channels"]:
        return jax.lax.map(lambda window: self._square_errors(model, window, jnp.zeros(())), gather_rows(val))

    def without_spurious_waves(self, stepper: LatticeStepper) -> LatticeStepper:
        """Return the stepper with those waves damped that its forecasts have far more of than the truth has.

        Such waves are too weak for training to notice, so nothing has kept them from growing from frame to frame.
        """

        def powers(window: FrameWindows) -> Array:
            now, later = jnp.nan_to_num(jnp.asarray(window.frames)[:, self.data.support])
            forecast = stepper(now, window.drivers.at(0.0), jnp.asarray(window.times)[1])
            return jnp.stack([abs(stepper.spectra(each + stepper.mean)) ** 2 for each in (later, forecast)])

        table = self.data.table("train", 2, affordable_windows(SURVEYED_VALUES, self.data))
        mean_powers = jax.jit(lambda windows: jax.lax.map(powers, gather_rows(windows)).mean(axis=0))
        true, forecast = mean_powers(load(self._windows(table)))
        return replace(stepper, passband=stepper.passband * np.minimum(SPURIOUS * true / (forecast + 1e-30), 1))

    def _by_change(self, table: WindowTable) -> WindowTable:
        """Return the table with each window about as often as its frames change.

        A brief transient is hard to learn, and all that follows it depends on it.
        """
        changes = np.where(table.frames[:, 1:] >= 0, self.survey.changes[table.frames[:, 1:]], 0).mean(axis=1)
        repeats = np.clip(np.round(changes / (np.median(changes) + 1e-30)), 1, MOST_REPEATS).astype(int)
        return jax.tree.map(lambda part: part if isinstance(part, str) else np.repeat(part, repeats, axis=0), table)

    def _windows(self, table: WindowTable) -> FrameWindows:
        frames: PyTree = self.data.frames(table)
        return FrameWindows(frames, table.times, self.data.drivers(self.model, table))

    def _square_errors(
        self, model: LatticeStepper, window: FrameWindows, noise: Array
    ) -> Float[Array, "leads channels"]:
        frames = jnp.asarray(window.frames)[:, self.data.support]
        times = jnp.asarray(window.times)

        def step(before: Array, span: tuple[Array, Array]) -> tuple[Array, Array]:
            after = model(before, window.drivers.at(span[0]), span[1] - span[0])
            after = self.model.constraints.project(after.reshape(-1, 1), before.reshape(-1, 1)).reshape(before.shape)
            return after, after

        start = jnp.nan_to_num(frames[0]) + noise
        forecast = jax.lax.scan(step, start, (times[:-1], times[1:]), unroll=len(times) == 2)[1]
        known = jnp.isfinite(frames[0] + frames[1:])
        squares = known * (forecast - jnp.nan_to_num(frames[1:])) ** 2
        return squares.sum(axis=1) / jnp.maximum(known.sum(axis=1), 1)


def batch_of(settings: LatticePhaseSettings, data: TrainingData) -> int:
    return min(settings.batch, max(BATCH_POINTS // len(data.support), 1))


def train_lattice(
    settings: AnchoredSettings,
    data: TrainingData,
    survey: TrainingSummary,
    trainer: Trainer,
    earlier: LatticeModel | None,
) -> LatticeModel:
    """Return the trained model, whose errors are yet to be measured."""
    notice(f"Using an anchor at each of the {len(data.support):,} points.")
    model = untrained_lattice(settings, data, survey, jax.random.key(trainer.seed, impl="rbg"))
    if earlier and eqx.tree_equal(*jax.tree.map(np.shape, (earlier.stepper, model.stepper))):
        model = replace(model, stepper=replace(earlier.stepper, mean=model.stepper.mean))
    elif earlier:
        notice("The earlier run has another grid or network, so its weights are of no use here.", "yellow")

    pairs = RolloutPhase("lattice", settings.lattice, data, model, survey)
    second = settings.lattice.rollouts
    if trainer.budget:
        shares = {"lattice": settings.lattice.share, "lattice.rollouts": second.share * bool(second.steps)}
        trainer = replace(trainer, budget=Budget(trainer.budget.seconds, shares))
    model = replace(model, stepper=trainer.train(pairs, model.stepper))
    if second.steps:
        model = replace(model, stepper=pairs.without_spurious_waves(model.stepper))
        # A first phase that was cut short, by its settings or by scarce data, is followed by a shorter second.
        second = second.model_copy(update={"steps": min(second.steps, pairs.settings.steps // (2 * second.frames))})
        rollouts = RolloutPhase("lattice.rollouts", second, data, model, survey)
        model = replace(model, stepper=trainer.train(rollouts, model.stepper))
    return replace(model, stepper=jax.device_get(model.stepper))
