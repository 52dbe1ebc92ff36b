"""What one pass over the training frames shows: the integrals that they conserve, their range and their spectrum."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple, Self

import numpy as np
import scipy
from jaxtyping import Float, Int
from scipy.spatial import KDTree

from enfpde.data.observations import Frames
from enfpde.geometry.grid import Grid
from enfpde.models.data import TrainingData

CONSERVED = 1e-5  # of the field's spread: how far its mean may wander in a trajectory. Rounding leaves 1e-7 or so.
MAX_FRAMES = 64  # of a window that errors are measured on
VAL_WINDOWS = 4  # few, so that scoring on val stays cheap
PROBES = 1024  # points, each with its nearest neighbour
COMPARED_FRAMES = 64  # from which the degrees of freedom are estimated
COMPARED_VALUES = 2**23  # in those, which bounds the memory

Sizes = Float[np.ndarray, "frames 3 channels"]


class Integrals(NamedTuple):
    """Each is the sum over the support and the scaled fields of `weights` times one column of `combinations`."""

    weights: Float[np.ndarray, " points"]
    combinations: Float[np.ndarray, "channels integrals"]

    def fields(self) -> Float[np.ndarray, "points channels integrals"]:
        return (self.weights[:, None, None] * self.combinations).astype(np.float32)

    def describe(self, names: Sequence[str], spread: Float[np.ndarray, " channels"]) -> list[str]:
        """Return each integrand in the dataset's units, such as `u + 2 v`."""
        descriptions = []
        for combination in self.combinations.T:
            leading = abs(combination).argmax()
            factors = combination / spread / (combination[leading] / spread[leading])
            matters = abs(combination) > 1e-3 * abs(combination[leading])
            terms = [f"{factor:.3g} {name}" for factor, name, used in zip(factors, names, matters, strict=True) if used]
            descriptions.append(" + ".join(term.removeprefix("1 ") for term in terms).replace("+ -", "- "))
        return descriptions


class TrainingSummary(NamedTuple):
    conserved: Integrals
    changes: Float[np.ndarray, " frames"]  # the RMS change of each training frame from the one before
    extent: Float[np.ndarray, " channels"]  # the largest scaled value, in size
    growth: float  # of that in val, whose windows may be longer, over that in train, and at least one
    probes: Int[np.ndarray, " probes"]  # points of the grid. The second half are the neighbours of the first.
    largest: Float[np.ndarray, "3 channels"]  # of the `sizes` of any frame
    degrees_of_freedom: float

    @classmethod
    def of(cls, data: TrainingData) -> Self:
        probes = _probes(data)
        quadratures = _quadratures(data.grid)[:, data.support]
        quadratures = quadratures / quadratures.sum(axis=1, keepdims=True)
        is_observed = data.observed[data.support]
        means = []
        changes = []
        extents = []
        largest = []
        last = np.full(is_observed.shape, np.nan, np.float32)
        for block in data.stream("train"):
            frames = np.where(is_observed, block[:, data.support], 0)
            means.append(quadratures @ frames)
            steps = np.nan_to_num(np.diff(frames, axis=0, prepend=last[None]))
            changes.append(np.sqrt(np.mean(steps**2, axis=(1, 2))))
            last = frames[-1]
            extents.append(_extent(frames))
            largest.append(sizes(block[:, probes]).max(axis=0))

        lengths = [len(times) for times in data.windows("train", 1).times]
        by_trajectory = np.split(np.concatenate(means), np.cumsum(lengths)[:-1])
        candidates = [
            Integrals(weights, constant_combinations([each[:, index] for each in by_trajectory]))
            for index, weights in enumerate(quadratures)
        ]
        conserved = max(candidates, key=lambda integrals: integrals.combinations.shape[1])
        extent = np.maximum(np.max(extents, axis=0), 1)  # a field that was constant may still be a spread away
        widest = extent
        for frames in _windows_of_val(data):
            widest = np.maximum(widest, _extent(frames))
            largest.append(sizes(frames[:, probes]).max(axis=0))
        return cls(
            conserved=conserved,
            changes=np.concatenate(changes),
            extent=widest,
            growth=float(np.max(widest / extent)),
            probes=probes,
            largest=np.max(largest, axis=0),
            degrees_of_freedom=_degrees_of_freedom(data),
        )


def sizes(at_probes: Float[np.ndarray, "frames probes channels"]) -> Sizes:
    """Return the largest square of each frame, its mean square, and its mean square difference between neighbours.

    The last two are the ends of its variogram, and so stand for its spectrum on any geometry.
    """
    values, neighbours = np.split(at_probes.astype(float), 2, axis=1)
    squares = np.ma.masked_invalid(values**2)
    differences = np.ma.masked_invalid((values - neighbours) ** 2)
    return np.ma.stack([squares.max(axis=1), squares.mean(axis=1), differences.mean(axis=1)], axis=1).filled(0)


def _extent(frames: Frames) -> Float[np.ndarray, " channels"]:
    return np.nan_to_num(abs(frames)).max(axis=(0, 1))


def _windows_of_val(data: TrainingData) -> Iterator[Frames]:
    """Yield some scaled windows. With generated data they go on past the frames that training sees."""
    dataset = data.dataset
    for window in dataset.windows("val", min(dataset.window, MAX_FRAMES)).spread(VAL_WINDOWS):
        yield data.normaliser.frames(dataset.splits["val"].read_window(window), window.times)


def _probes(data: TrainingData) -> Int[np.ndarray, " probes"]:
    places = data.geometry.domain.places(data.grid.coordinates[data.support])
    chosen = np.sort(np.random.default_rng(0).permutation(len(places))[:PROBES])
    nearest = KDTree(places).query(places[chosen], [min(2, len(places))])[1][:, 0]
    return data.support[np.concatenate([chosen, nearest])]


def _quadratures(grid: Grid) -> Float[np.ndarray, "2 points"]:
    """Return the weights of cells, and those of the trapezoidal rule, for solvers whose outer points lie on walls."""
    if grid.mesh:
        return grid.weights[None]
    along_axes = [np.ones(size) for size in grid.shape]
    for axis, weights in zip(grid.axes, along_axes, strict=True):
        if axis not in grid.periodic:
            weights[[0, -1]] = 0.5
    return np.stack([grid.weights, grid.weights * reduce(np.multiply.outer, along_axes).ravel()])


def constant_combinations(means: list[Float[np.ndarray, "frames channels"]]) -> Float[np.ndarray, "channels found"]:
    """Return the combinations of the fields' means that stay constant in every trajectory. Gaps leave a frame out."""
    channels = means[0].shape[1]
    whole = [each[np.isfinite(each).all(axis=1)] for each in means]
    changes = np.concatenate([each[1:] - each[:1] for each in whole])
    if len(changes) <= 2 * channels:  # so few would have a constant combination by chance
        return np.zeros((channels, 0))
    squares, directions = np.linalg.eigh(changes.T @ changes / len(changes))
    found = directions[:, squares < CONSERVED**2]
    if not found.size:
        return found
    # Any basis of them would do. In this one each has a field of its own, which is the plainest to read.
    pivots = np.sort(scipy.linalg.qr(found.T, pivoting=True)[2][: found.shape[1]])
    return found @ np.linalg.inv(found[pivots])


def _degrees_of_freedom(data: TrainingData) -> float:
    """Return how many independent values a frame is worth (Bretherton et al., 1999).

    Two unrelated frames of n such values have a mean square correlation of 1/n.
    """
    count = int(np.clip(COMPARED_VALUES // data.observed.size, 4, COMPARED_FRAMES))
    frames = np.nan_to_num(data.spread("train", count, 1)[:, 0, data.support])
    frames = frames.reshape(len(frames), -1)
    products = (frames @ frames.T).astype(float)
    others = ~np.eye(len(frames), dtype=bool)
    squares = np.outer(*2 * [np.diag(products)])
    return float(np.clip(squares[others].sum() / (np.sum(products[others] ** 2) + 1e-30), 1, frames.shape[1]))
