"""What the pseudo-spectral problems share."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from jaxtyping import Complex, Float

Modes = Complex[np.ndarray, "..."]


def exponential_steps(
    modes: Modes,
    rates: Float[np.ndarray, "..."],
    rest: Callable[[Modes, float], Modes],
    dt: float,
    steps: Sequence[int],
) -> Iterator[Modes]:
    """Solves d modes/dt = rates · modes + rest(modes, t), and yields them after each of so many steps.

    This is ETD2RK (Cox and Matthews, 2002): exact in the rates, and of second order in the rest.
    """
    z = np.where(rates * dt == 0, 1e-300, rates * dt)
    first = np.expm1(z) / z
    second = np.where(abs(z) < 1e-5, 0.5 + z / 6, (first - 1) / z)
    time = 0.0
    decay = np.exp(z)
    for count in steps:
        for _ in range(count):
            before = rest(modes, time)
            time = time + dt
            guess = decay * modes + dt * first * before
            modes = guess + dt * second * (rest(guess, time) - before)
        yield modes
