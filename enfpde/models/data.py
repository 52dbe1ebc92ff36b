"""A dataset as a model sees it while training: scaled, embedded, and without its test split."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray
from scipy.spatial import KDTree

from enfpde.data.climate import cycles_in
from enfpde.data.dataset import Dataset
from enfpde.data.observations import Conditions, Frames, Observations
from enfpde.data.scaling import Standard
from enfpde.data.windows import MISSING, Windows
from enfpde.geometry.base import AbstractGeometry, Profile
from enfpde.geometry.flat_map import EARTH_RADIUS, is_geographic
from enfpde.inference.forecaster import AbstractModel
from enfpde.inference.model import Drivers, Forcing, Sample, Scalars
from enfpde.inference.normaliser import Normaliser, Summarise
from enfpde.training.feed import SharedRows, load

KEPT_VALUES = 2**25  # of a split that is small enough to stay in memory
VALUES_AT_ONCE = 2**22  # which bounds the memory
FEWEST_AT_ONCE = 16  # frames, which share each pass over a model's basis


class WindowTable(NamedTuple):
    """Windows of a split, one in each row."""

    split: str
    trajectories: Int[np.ndarray, " windows"]
    frames: Int[np.ndarray, "windows length"]  # numbered through the split, trajectory after trajectory, or MISSING
    times: Float[np.ndarray, "windows length"]  # since the first, counted in typical frames
    scalars: Scalars
    forcing: Forcing | None  # with no fields yet


class TrainingPoints(NamedTuple):
    """The training points, from which the device draws."""

    positions: Float[ArrayLike, "points dim"]
    weights: Float[ArrayLike, " points"]
    order: Int[ArrayLike, " points"]  # in which any stretch of points is a compact patch

    @eqx.filter_jit
    def sample(self, frame: Float[Array, "points channels"], count: int, key: PRNGKeyArray) -> Sample:
        """Points with values, drawn by their weights and evenly spread. They then count alike."""
        order = jnp.asarray(self.order)
        weights = jnp.isfinite(frame).any(axis=1) * self.weights
        chosen = order[_at_shares(weights[order], (jnp.arange(count) + jax.random.uniform(key)) / count)]
        return Sample.of(jnp.asarray(self.positions)[chosen], frame[chosen])

    def samples(self, frames: Float[Array, "*frames points channels"], count: int, key: PRNGKeyArray) -> Sample:
        """Other points in each frame."""
        sample = self.sample
        for _ in frames.shape[:-2]:
            sample = jax.vmap(sample, (0, None, 0))
        return sample(frames, count, jax.random.split(key, frames.shape[:-2]))


class TrainingData:
    def __init__(
        self,
        dataset: Dataset,
        geometry: AbstractGeometry,
        normaliser: Normaliser,
        decay: float,
        bounds: Float[np.ndarray, "2 channels"],
    ) -> None:
        """Open the dataset for training. `decay` is the rate per frame at which untrained dynamics forget."""
        self.bounds = bounds
        self.fields = list(dataset.layout.fields)
        self.geometry = geometry
        self.normaliser = normaliser
        self.decay = decay
        self.sizes = normaliser.sizes
        self.grid = normaliser.study_area.grid
        self.points = normaliser.embed(normaliser.study_area.grid.coordinates)
        self.horizon = dataset.horizon
        self.span = dataset.usable or dataset.window  # the longest that training sees
        self.observed = np.isfinite(normaliser.study_area.climate.mean)  # ever
        self.support = normaliser.study_area.support
        self.weights = self.grid.fitting_weights * self.observed.any(axis=1)
        self.dataset = dataset
        self._splits = {name: dataset.splits[name] for name in ("train", "val")}
        self._windows: dict[tuple[str, int], Windows] = {}
        self._kept: dict[str, Frames] = {}

    def count(self, split: str) -> int:
        return len(self._splits[split])

    @property
    def cycles(self) -> list[float]:
        """The period of each cycle, in frames."""
        return [
            cycle["period"] / self.normaliser.study_area.frame_interval for cycle in cycles_in(self.dataset.settings)
        ]

    @property
    def chart_units_per_length(self) -> float:
        """What one unit of the axes comes to among the domain's `places`. With longitudes, that unit is a kilometre."""
        middle = np.mean(self.grid.bounds, axis=1)
        ends = np.array([middle, middle + 1e-4 * np.ptp(self.grid.bounds[0]) * np.eye(len(middle))[0]])
        length = self.grid.distances(ends[:1], ends[1:])[0] * (EARTH_RADIUS if is_geographic(self.grid) else 1)
        return float(np.linalg.norm(np.subtract(*self.geometry.domain.places(ends))) / length)

    def windows(self, split: str, length: int | None = None) -> Windows:
        """Return a split's windows, which have `span` frames by default and at most."""
        key = split, min(length or self.span, self.span)
        return self._windows.setdefault(key, self.dataset.windows(*key))

    @cached_property
    def weighted_points(self) -> TrainingPoints:
        order = KDTree(self.geometry.domain.charted(self.points), leafsize=1).indices
        return TrainingPoints(self.points, self.weights.astype(np.float32), order.astype(np.int32))

    def table(self, split: str, length: int | None = None, limit: int | None = None) -> WindowTable:
        """Return a table of all the windows, or of so many that are spread over the split."""
        trajectories, frames, times = map(np.array, zip(*self.windows(split, length).spread(limit), strict=True))
        numbers = np.where(frames == MISSING, MISSING, self._firsts[split][trajectories, None] + frames)
        since = ((times - times[:, :1]) / self.normaliser.study_area.frame_interval).astype(np.float32)
        scalars = self.normaliser.scalars(self._splits[split].parameters[trajectories], times[:, 0])
        forcing = None
        if self.normaliser.forced:
            no_fields = np.zeros((*numbers.shape, 1, 0), np.float32)
            forcing = Forcing(since, self.forcing(split)[held(numbers)], no_fields)
        return WindowTable(split, trajectories, numbers, since, scalars, forcing)

    def frames(self, table: WindowTable) -> SharedRows:
        """Return the frames of a table's windows, with NaN where they are missing."""
        return SharedRows(partial(self.read, table.split), table.frames)

    def spread(self, split: str, limit: int, length: int | None = None) -> Float[np.ndarray, "windows length _ _"]:
        """Return the frames of so many windows."""
        rows, index = load(self.frames(self.table(split, length, limit)))
        return rows[index]

    def drivers(self, model: AbstractModel, table: WindowTable) -> Drivers:
        """Return the drivers of a table's windows, with `SharedRows` for the static fields."""

        def summarise(trajectories: Int[np.ndarray, " rows"]) -> np.ndarray:
            return np.stack([model.summarise(self.static(table.split, each)) for each in trajectories.tolist()])

        static: Any = SharedRows(summarise, table.trajectories * bool(self.dataset.layout.static))
        fields: Any = SharedRows(partial(self.summaries, model.summarise, table.split), held(table.frames))
        if table.forcing and self.dataset.layout.forcing_fields:
            return Drivers(static, table.scalars, table.forcing._replace(fields=fields))
        return Drivers(static, table.scalars, table.forcing)

    def forcing(self, split: str) -> Float[np.ndarray, "frames numbers"]:
        """Scaled, for each frame of the split."""
        source = self._splits[split]
        lengths = np.diff(self._firsts[split])
        return self.normaliser.forcing(np.vstack([source.forcing(at)[:length] for at, length in enumerate(lengths)]))

    def forcing_fields(self, split: str, numbers: Int[np.ndarray, " frames"]) -> Iterator[Frames]:
        """Yield the forcing fields of some frames in blocks, as the dataset has them. The `numbers` ascend."""
        for _, trajectory, wanted in self.chunks(split, numbers):
            yield self._splits[split].read_forcing(trajectory, slice(wanted[0], wanted[-1] + 1))[wanted - wanted[0]]

    def summaries(
        self, summarise: Summarise, split: str, numbers: Int[np.ndarray, " frames"]
    ) -> Float[np.ndarray, "frames latents features"]:
        blocks = self.forcing_fields(split, numbers)
        return np.concatenate([self.normaliser.summaries(summarise, self.grid.coordinates, each) for each in blocks])

    def stream(self, split: str) -> Iterator[Frames]:
        """Every frame once, trajectory after trajectory, in blocks. A small split is read only the first time."""
        count = self.frame_count(split)
        size = max(VALUES_AT_ONCE // self.observed.size, FEWEST_AT_ONCE)
        return (self.read(split, np.arange(start, min(start + size, count))) for start in range(0, count, size))

    def frame_count(self, split: str) -> int:
        return int(self._firsts[split][-1])

    def static(self, split: str, trajectory: int) -> Sample:
        return self.normaliser.static_fields(self._splits[split].conditions(trajectory))

    def readings(
        self, frame: Float[np.ndarray, "points channels"], sensors: Int[np.ndarray, " sensors"]
    ) -> Observations:
        """Return some points of a scaled frame as observations, for a forecaster on the `plain` normaliser."""
        parts = self.grid.coordinates[sensors], frame[sensors], self.weights[sensors], np.zeros(len(sensors))
        return Observations(*parts, np.nan, self._conditions)

    @cached_property
    def _conditions(self) -> Conditions:
        return self._splits["train"].conditions(0)

    @cached_property
    def mean_map(self) -> Sample:
        mean = self.normaliser.study_area.climate.mean
        return Sample.of(self.points, Standard.of([mean])(mean), self.weights)

    @property
    def variance_profile(self) -> Profile | None:
        """Where the variance lies, as far as the symmetry lets a model know. Outside a band there is none."""
        axis = self.geometry.invariant_axis
        if axis is None or self.grid.mesh:
            return None
        mean_square = self.normaliser.scaling.mean_square(self.normaliser.study_area.climate, self.grid)
        profile = np.nan_to_num(self.grid.profile(mean_square, axis))
        low, high = self.grid.edges(axis)[[0, -1]]
        return lambda at: np.interp(at, self.grid.axes[axis], profile.mean(axis=1)) * ((low <= at) & (at <= high))

    @cached_property
    def _firsts(self) -> dict[str, Int[np.ndarray, " trajectories+1"]]:
        """The number of each trajectory's first frame."""
        return {split: np.cumsum([0, *map(len, self.windows(split, 1).times)]) for split in self._splits}

    def read(self, split: str, numbers: Int[np.ndarray, " frames"]) -> Frames:
        """Read frames by their ascending numbers through the split."""
        count = self.frame_count(split)
        if count * self.observed.size > KEPT_VALUES:
            return self._from_store(split, numbers)
        if split not in self._kept:
            self._kept[split] = self._from_store(split, np.arange(MISSING, count))
        return self._kept[split][numbers - MISSING]

    def _from_store(self, split: str, numbers: Int[np.ndarray, " frames"]) -> Frames:
        source = self._splits[split]
        frames = np.full((len(numbers), *self.observed.shape), np.nan, np.float32)
        for rows, trajectory, wanted in self.chunks(split, numbers):
            values = source.read(trajectory, slice(wanted[0], wanted[-1] + 1))[wanted - wanted[0]]
            frames[rows] = self.normaliser.frames(values, source.times(trajectory)[wanted])
        return frames

    def chunks(self, split: str, numbers: Int[np.ndarray, " frames"]) -> Iterator[tuple[np.ndarray, int, np.ndarray]]:
        """Group the ascending `numbers` that are stored together, and yield their rows, trajectory and frames."""
        firsts = self._firsts[split]
        rows = np.flatnonzero(numbers != MISSING)
        trajectories = np.searchsorted(firsts, numbers, side="right") - 1
        own = numbers - firsts[trajectories]
        chunks = np.column_stack([trajectories, own // self.dataset.layout.chunk_frames])[rows]
        if len(rows):
            for part in np.split(rows, np.flatnonzero(np.diff(chunks, axis=0).any(axis=1)) + 1):
                yield part, int(trajectories[part[0]]), own[part]


def held(frames: Int[np.ndarray, "windows length"]) -> Int[np.ndarray, "windows length"]:
    """Put the frame before in the place of each one that is missing."""
    return np.maximum.accumulate(frames, axis=1)


def draw_points(weights: Float[Array, " points"], count: int, key: PRNGKeyArray) -> Int[Array, " count"]:
    """Draw points in proportion to their weights: one from each of `count` equal shares."""
    return _at_shares(weights, (jnp.arange(count) + jax.random.uniform(key, (count,))) / count)


def _at_shares(weights: Float[Array, " points"], shares: Float[Array, " count"]) -> Int[Array, " count"]:
    totals = jnp.cumsum(weights)
    return jnp.minimum(jnp.searchsorted(totals, shares * totals[-1], side="right"), len(totals) - 1)
