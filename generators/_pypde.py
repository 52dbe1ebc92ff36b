"""What the py-pde problems share."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Float

from enfpde.data.problem import AbstractProblem


class AbstractPyPdeProblem(AbstractProblem):
    solver: ClassVar = "py-pde"
    solver_module: ClassVar = "pde"

    def record(
        self, stepper: Callable[[Any, float, float], float], state: Any, frames: int
    ) -> Float[np.ndarray, "1 frames x y"]:
        """Advance `state` in place with a py-pde stepper, and keep a copy of it at each frame."""
        time = 0.0
        recorded = []
        for steps in self.steps_before_each(frames):
            if steps:  # py-pde takes a step even when asked for none
                time = stepper(state, time, time + steps * self.dt)
            recorded.append(state.data.copy())
        return np.stack(recorded)[None]
