"""The velocity that is expected before any frame is seen: a regression on the drivers, or else the usual motion."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float

from enfpde.inference.algebra import namespace
from enfpde.models.anchored.linear.motion.raster import Fields, Map, Vectors
from enfpde.models.anchored.linear.ridge import cross_validated

RIDGES = 10.0 ** np.arange(-4, 3)  # relative to each regressor's sum of squares
REWEIGHTINGS = 2  # of the robust regression
LEAST_VARIANCE = 1e-6  # in (cells per frame)², which keeps the weights finite where a flow is steady


class VelocityExample(NamedTuple):
    """An example is the estimated velocity of one step of the training data, with that step's drivers."""

    fold: int
    numbers: Float[np.ndarray, " numbers"]
    maps: Fields
    velocity: Vectors
    weight: Map  # which is small where the field is too flat to show its motion

    def residual(self, wind: "Wind") -> Vectors:
        return self.velocity - wind.velocity(self.numbers, self.maps)


class Wind(NamedTuple):
    """The numbers are a one, the parameters and the forcings. The maps are the static and the forcing fields."""

    everywhere: Float[Any, "numbers+maps axes"]  # the velocity for a unit of each, the same at all cells
    patterns: Float[Any, "*space numbers axes"]  # what each number adds to that at each cell

    def velocity(self, numbers: Float[Any, " numbers"], maps: Fields) -> Vectors:
        return _side_by_side(numbers, maps) @ self.everywhere + numbers @ self.patterns

    @classmethod
    def fit(cls, pairs: Sequence[tuple[VelocityExample, VelocityExample]], folds: int) -> list[Self]:
        """Return the regression without each fold and then from all, on pairs of steps that follow each other.

        A current that no driver explains is much the same in both steps, so their difference may show the drivers'
        effect far better than their mean does. Each counts by its residuals, as in generalised least squares.
        """
        groups = [[_combine(*pair, sign) for pair in pairs] for sign in (1, -1)]
        winds: list[Self] = []
        for _ in range(REWEIGHTINGS):
            examples = []
            for group in groups:
                residuals = [each.residual(winds[each.fold]) if winds else each.velocity for each in group]
                variance = np.mean([each.weight * own**2 for each, own in zip(group, residuals, strict=True)])
                examples += [each._replace(weight=each.weight / (variance + LEAST_VARIANCE)) for each in group]
            winds = cls._fit_weighted(examples, folds)
        return winds

    @classmethod
    def _fit_weighted(cls, examples: Sequence[VelocityExample], folds: int) -> list[Self]:
        space = tuple(range(examples[0].velocity.ndim - 1))
        sums = [_products(_side_by_side(each.numbers, each.maps), each.velocity, each.weight) for each in examples]
        everywhere = _ridge_by_fold([[part.sum(space) for part in own] for own in sums], examples, folds)

        sums = []
        for _, numbers, maps, velocity, weight in examples:
            residual = velocity - _side_by_side(numbers, maps) @ everywhere[-1]
            sums.append(_products(numbers, residual, weight))
        patterns = _ridge_by_fold(sums, examples, folds)
        return list(map(cls, everywhere, patterns))


def _combine(first: VelocityExample, second: VelocityExample, sign: int) -> VelocityExample:
    """Return the sum of two examples, or with a negative sign their difference."""
    return VelocityExample(
        fold=first.fold,
        numbers=first.numbers + sign * second.numbers,
        maps=first.maps + sign * second.maps,
        velocity=first.velocity + sign * second.velocity,
        weight=np.minimum(first.weight, second.weight),
    )


def _side_by_side(numbers: Float[Any, " numbers"], maps: Fields) -> Fields:
    xp = namespace(numbers, maps)
    return xp.concatenate([xp.broadcast_to(numbers, (*maps.shape[:-1], len(numbers))), maps], axis=-1)


def _products(regressors: np.ndarray, velocity: Vectors, weight: Map) -> list[np.ndarray]:
    """Return each cell's terms of the weighted XᵀX and XᵀY."""
    weighted = (weight * regressors)[..., None]
    return [weighted * regressors[..., None, :], weighted * velocity[..., None, :]]


def _ridge_by_fold(sums: Sequence[Sequence[np.ndarray]], examples: Sequence[VelocityExample], folds: int) -> np.ndarray:
    grams, products = (np.zeros((folds, *part.shape)) for part in sums[0])
    for (gram, product), example in zip(sums, examples, strict=True):
        grams[example.fold] += gram
        products[example.fold] += product
    squares = np.einsum("...ii->...i", grams.sum(axis=0))
    scale = squares.reshape(-1, squares.shape[-1]).mean(axis=0)
    return cross_validated(grams, products, (ridge * scale for ridge in RIDGES)).weights.astype(np.float32)
