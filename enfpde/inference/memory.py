"""Forecasts often follow each other from the same points, and most of their cost depends on nothing else."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import jax
import numpy as np

Result = TypeVar("Result")


def remember(count: int) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Like `lru_cache`, for arguments that are trees of arrays."""

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        known: list[tuple[Any, list[Any], Result]] = []

        @wraps(function)
        def remembering(*arguments: Any) -> Result:
            leaves, structure = jax.tree.flatten(arguments)
            matches = (each for each in known if each[0] == structure and all(map(_same, each[1], leaves)))
            match = next(matches, None)
            result = function(*arguments) if match is None else match[2]
            known[:] = [(structure, leaves, result), *(each for each in known if each is not match)][:count]
            return result

        return remembering

    return decorate


def _same(first: Any, second: Any) -> bool:
    return first is second or np.array_equal(first, second)
