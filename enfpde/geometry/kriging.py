"""Values at any place from those at its nearest few, with the variance of what those cannot tell."""

from itertools import product
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int
from scipy.spatial import KDTree
from scipy.special import ndtri

from enfpde.geometry.regridding import SAME_POINT

NEIGHBOURS = 16  # beyond which nearer points screen off the others
FADING = 0.7  # how far out a neighbour starts to count for less, so that maps have no seams
FADING_NOISE = 0.01  # and how fast
PLACES_AT_ONCE = 4096  # which bounds the memory
NUGGET_RANGE = 1e-3  # in lengths. With none, a value would jump beside a point that is known.
LEAST_NUGGET = 1e-4  # which keeps the matrices of close places invertible in single precision
LEFT_OUT = 256  # the points that a fit is scored on
MAPS = 256  # and the maps
CLEARLY = 7.8  # twice the log of a likelihood ratio that three parameters reach by chance once in twenty
LENGTHS = (1, 2, 4, 8, 32)  # in spacings
NUGGETS = (LEAST_NUGGET, 0.003, 0.02, 0.1, 0.3, 0.6)

Places = Float[np.ndarray, "points chart"]


class Matern(NamedTuple):
    """A correlation between that of order ½ (smoothness 0) and that of order 3⁄2 (1), with a nugget."""

    lengths: Float[ArrayLike, " #chart"]
    smoothness: Float[ArrayLike, ""]
    nugget: Float[ArrayLike, ""]

    @classmethod
    def of(cls, lengths: ArrayLike, smoothness: float = 0.0, nugget: float = LEAST_NUGGET) -> "Matern":
        return cls(*(np.asarray(part, np.float32) for part in (np.atleast_1d(lengths), smoothness, nugget)))

    def between(self, first: Float[Any, "*batch rows chart"], second: Float[Any, "*batch columns chart"]) -> Any:
        """Return the correlation between two sets of places. It stays where they are, on the host or the device."""
        xp: Any = jnp if isinstance(first, Array) else np
        first = first / self.lengths
        second = second / self.lengths
        squares = ((first[..., :, None, axis] - second[..., None, :, axis]) ** 2 for axis in range(first.shape[-1]))
        distance = xp.sqrt(sum(squares))
        smooth = (1 + self.smoothness * distance) * xp.exp(-distance)
        return smooth + self.nugget * (xp.maximum(1 - distance / NUGGET_RANGE, 0) ** 3 - smooth)


class Stencil(NamedTuple):
    """Some places, each as a weighted sum of known ones."""

    near: Int[Any, "points neighbours"]
    weights: Float[Any, "points neighbours"]

    @classmethod
    def by_inverse_distance(cls, known: KDTree, at: Places, count: int) -> "Stencil":
        """Return Shepard's positive weights of the nearest few, which fall to zero as one gives way to the next."""
        count = min(count, known.n)
        distances, near = known.query(at, range(1, count + 2))
        closeness = 1 / (distances + SAME_POINT)
        weights = closeness[:, :-1] - closeness[:, -1:] + 1e-6 * closeness[:, :1]
        weights /= weights.sum(axis=1, keepdims=True)
        return cls(near[:, :-1].astype(np.int32), weights.astype(np.float32))

    def __call__(self, maps: Float[Any, "known *rest"]) -> Float[Any, "points *rest"]:
        weights = self.weights.reshape(*self.near.shape, *(1,) * (maps.ndim - 1))
        return sum(weights[:, column] * maps[self.near[:, column]] for column in range(self.near.shape[1]))

    def averaged(self, maps: Float[Any, "known *rest"]) -> Float[Any, "points *rest"]:
        """Interpolate with no negative weights, as variances need."""
        weights = self.weights**2
        return self._replace(weights=weights / weights.sum(axis=1, keepdims=True))(maps)


class Kriging(NamedTuple):
    """Ordinary kriging, which takes the local mean as unknown."""

    correlation: Matern
    sill: Float[np.ndarray, " channels"]

    @classmethod
    def fitted(cls, places: Places, maps: Float[np.ndarray, "points maps channels"], *usual: Matern) -> "Kriging":
        """Fit by the likelihood of each point, given the others. The sill lets the 90% interval cover 90% of them.

        A `usual` correlation stays unless the points speak clearly against it.
        """
        rng = np.random.default_rng(0)
        maps = maps[:, :: -(-maps.shape[1] // MAPS)]
        if len(places) < 3:
            return cls(Matern.of(1.0), maps.var(axis=0).mean(axis=0))
        chosen = rng.permutation(len(places))[:LEFT_OUT]
        count = min(NEIGHBOURS, len(places) - 1)
        distances, near = KDTree(places).query(places[chosen], range(2, count + 3))
        spacing = max(np.median(distances[:, count // 4]), SAME_POINT)
        near = near[:, :count]
        around = maps[near]
        scale = maps.std(axis=(0, 1)) + 1e-30
        noise = _fading(distances)

        def tried(correlation: Matern, favour: float = 0.0) -> tuple[float, "Kriging"]:
            weights, shares = _ordinary(correlation, places[near], places[chosen], noise)
            residuals = np.einsum("pk,pkmc->pmc", weights, around) - maps[chosen]
            ratios = abs(residuals) / np.sqrt(shares := shares + LEAST_NUGGET)[:, None, None]
            score = np.log(np.mean((ratios / scale) ** 2) + 1e-30) + np.log(shares).mean() - favour
            sill = (np.quantile(ratios, 0.9, axis=(0, 1)) / ndtri(0.95)) ** 2  # with which the 90% interval covers
            return score, cls(correlation, sill)

        candidates = (Matern.of(spacing * length, *rest) for length, *rest in product(LENGTHS, (0, 1), NUGGETS))
        trials = [*map(tried, candidates), *(tried(each, CLEARLY / len(chosen)) for each in usual)]
        return min(trials, key=lambda trial: trial[0])[1]

    @classmethod
    def empty(cls) -> "Kriging":
        """Return the structure that a stored one is loaded into."""
        return cls(Matern.of(1.0), np.zeros(0))

    def stencil(self, known: KDTree, at: Places) -> tuple[Stencil, Float[np.ndarray, "points channels"]]:
        """Return the weights at some places, and the variance left. If all are known ones, each has one neighbour."""
        distances, nearest = known.query(at)
        between = np.flatnonzero(distances > SAME_POINT)
        count = min(NEIGHBOURS, known.n) if len(between) else 1
        near = np.repeat(nearest[:, None], count, 1)
        weights = np.zeros((len(at), count))
        shares = np.zeros(len(at))
        weights[:, 0] = 1
        if len(between):
            for part in np.split(between, range(PLACES_AT_ONCE, len(between), PLACES_AT_ONCE)):
                distances, found = known.query(at[part], count + 1)
                near[part] = found[:, :count]
                noise = _fading(distances)
                weights[part], shares[part] = _ordinary(self.correlation, known.data[near[part]], at[part], noise)
        return Stencil(near.astype(np.int32), weights), shares[:, None] * self.sill


def _fading(distances: Float[np.ndarray, "points neighbours+1"]) -> Float[np.ndarray, "points neighbours"]:
    """Noise that grows without bound as a neighbour is about to give way to the next, so that a map has no seams.

    The last of the `distances` is that of the next, or infinite if there is none.
    """
    beyond_nearest = distances - distances[:, :1]
    way_out = beyond_nearest[:, :-1] / (beyond_nearest[:, -1:] + SAME_POINT)
    return FADING_NOISE * (np.maximum(way_out - FADING, 0) / np.maximum(1 - way_out, 1e-6)) ** 2


def _ordinary(
    correlation: Matern,
    around: Float[np.ndarray, "points neighbours chart"],
    at: Places,
    noise: Float[np.ndarray, "points neighbours"],
) -> tuple[Float[np.ndarray, "points neighbours"], Float[np.ndarray, " points"]]:
    """Return the weights of ordinary kriging, and the share of the sill left.

    The `noise` bears on the weights alone.
    """
    among = correlation.between(around, around)
    across = correlation.between(around, at[:, None])
    noisy = among + (noise[..., None] + 1e-8) * np.eye(around.shape[1])  # two places may be one, as at a pole
    simple, level = np.moveaxis(np.linalg.solve(noisy, np.concatenate([across, np.ones_like(across)], axis=-1)), -1, 0)
    weights = simple + ((1 - simple.sum(axis=1)) / level.sum(axis=1))[:, None] * level
    shares = 1 + np.sum(weights * (among @ weights[..., None] - 2 * across)[..., 0], axis=1)
    return weights, np.maximum(shares, 0)
