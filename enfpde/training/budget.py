"""From a budget of time to each phase's number of steps. The number is part of the state, so a resume keeps it."""

from collections.abc import Callable
from math import ceil
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from enfpde.configuration.settings import Settings
from enfpde.messages.console import notice
from enfpde.training.cost import Meter
from enfpde.training.devices import agree_on
from enfpde.training.phase import MAX_STEPS, PhaseSettings
from enfpde.training.program import CHECKS, Log, TrainingState

MEASURED_SHARE = 0.03  # of a phase's time
FEWEST_STEPS = 100  # in which a phase can learn anything
STANDSTILL = 200  # setbacks, which leave a learning rate of zero

Dispatch = Callable[
    [TrainingState, int], tuple[TrainingState, Log, float]
]  # takes up to so many steps, and tells their seconds


class Budget(NamedTuple):
    seconds: float
    shares: dict[str, float]  # by phase, in the order in which they run

    @classmethod
    def of(cls, seconds: float, settings: Settings) -> Self:
        """Share some seconds among the phases of a model's settings."""
        phases = {name: phase for name, phase in settings if isinstance(phase, PhaseSettings)}
        return cls(seconds, {name: phase.share for name, phase in phases.items() if phase.steps})

    def with_steps(self, phase: str, state: TrainingState, dispatch: Dispatch, meter: Meter) -> TrainingState:
        """Set a phase's steps to fill its share of the time that is left, so each makes up for those before it."""
        remaining = list(self.shares.values())[list(self.shares).index(phase) :]

        def seconds() -> float:
            return (self.seconds - agree_on(meter.seconds)) * remaining[0] / sum(remaining)

        per_step, per_check = _measure(state, dispatch, MEASURED_SHARE * seconds())
        steps = int((seconds() - (CHECKS + 1) * per_check) / per_step)
        if steps < FEWEST_STEPS:
            notice(f"{phase}: fit.seconds leaves no time for its {FEWEST_STEPS} steps, the fewest.", "yellow")
        return state._replace(steps=jnp.int32(np.clip(steps, FEWEST_STEPS, MAX_STEPS)))


def _measure(state: TrainingState, dispatch: Dispatch, seconds: float) -> tuple[float, float]:
    """Return the seconds of a step and of a check on val. The trial is so long that only its start has a check."""
    trial, _, with_check = dispatch(state._replace(steps=jnp.int32(MAX_STEPS), setbacks=jnp.int32(STANDSTILL)), 1)
    count = 2
    while True:
        after, _, taken = dispatch(trial, count)
        done = max(int(after.now.step - trial.now.step), 1)
        if taken >= seconds or done < count:
            return taken / done, max(with_check - taken / done, 0)
        count = ceil(count * min(1.2 * seconds / taken, 30))
