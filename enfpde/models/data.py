"""A dataset as a model sees it while training: scaled, embedded, and without its test split."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int, PyTree

from enfpde.data.dataset import Dataset
from enfpde.data.scaling import Standard
from enfpde.data.windows import Window, Windows
from enfpde.forecaster import Frames
from enfpde.geometry.base import AbstractGeometry, Profile
from enfpde.inference.model import AbstractModel, Drivers, Sample, Scalars
from enfpde.inference.normaliser import Normaliser

KEPT_VALUES = 2**25


class Stretch(NamedTuple):
    """The frames of a window, NaN where they are missing."""

    trajectory: int
    frames: Frames
    times: Float[np.ndarray, " frames"]  # since the first, counted in typical frames
    scalars: Scalars


class TrainingData:
    def __init__(self, dataset: Dataset, geometry: AbstractGeometry, normaliser: Normaliser, decay: float) -> None:
        """`decay` is the rate per frame at which untrained dynamics forget."""
        self.geometry, self.normaliser, self.decay, self.sizes = geometry, normaliser, decay, normaliser.sizes
        self.grid, self.points = normaliser.world.grid, normaliser.embed(normaliser.world.grid.coordinates)
        self.horizon, self.span = dataset.horizon, dataset.usable or dataset.window  # the longest that training sees
        self.observed = np.isfinite(normaliser.world.climate.mean)  # ever
        self.weights = self.grid.fitting_weights * self.observed.any(axis=1)
        self._dataset, self._splits = dataset, {name: dataset.splits[name] for name in ("train", "val")}
        self._windows: dict[tuple[str, int], Windows] = {}
        self._kept: dict[str, list[Frames]] = {}
        self._stretches: dict[tuple[Windows, int], Stretch] = {}
        self._room = KEPT_VALUES  # for more of them

    def count(self, split: str) -> int:
        return len(self._splits[split])

    def windows(self, split: str, length: int | None = None) -> Windows:
        """Of `span` frames, by default and at most."""
        key = split, min(length or self.span, self.span)
        return self._windows.setdefault(key, self._dataset.windows(*key))

    def read(self, split: str, window: Window) -> Stretch:
        frames = self.normaliser.frames(self._splits[split].read_window(window), window.times)
        times = ((window.times - window.times[0]) / self.normaliser.world.frame_interval).astype(np.float32)
        return Stretch(window.trajectory, frames, times, self.scalars(split, window.trajectory, window.times[0]))

    def stretch(self, split: str, index: int, length: int | None = None) -> Stretch:
        """The first that are asked for stay in memory."""
        key = windows, _ = self.windows(split, length), index
        stretch = self._stretches.get(key) or self.read(split, windows[index])
        if key not in self._stretches and self._room > 0:
            self._stretches[key], self._room = stretch, self._room - stretch.frames.size
        return stretch

    def draw(self, split: str, rng: np.random.Generator, length: int | None = None) -> Stretch:
        return self.stretch(split, int(rng.integers(len(self.windows(split, length)))), length)

    def spread(self, split: str, limit: int, length: int | None = None) -> Iterator[Stretch]:
        return (self.read(split, window) for window in self.windows(split, length).spread(limit))

    def stream(self, split: str) -> Iterator[Frames]:
        """Every frame once, trajectory after trajectory. A small split is read only the first time."""
        blocks = (
            self.normaliser.frames(frames, times) for times, frames in self._splits[split].stream(self._dataset.usable)
        )
        if split not in self._kept and self.lengths(split).sum() * self.observed.size <= KEPT_VALUES:
            self._kept[split] = list(blocks)
        return iter(self._kept.get(split, blocks))

    def lengths(self, split: str) -> Int[np.ndarray, " trajectories"]:
        times = map(self._splits[split].times, range(self.count(split)))
        return np.array([len(each[: self._dataset.usable]) for each in times])

    def scalars(self, split: str, trajectories: np.ndarray | int, starts: np.ndarray | float) -> Scalars:
        return self.normaliser.scalars(self._splits[split].parameters[trajectories], starts)

    def static(self, split: str, trajectory: int) -> Sample:
        return self.normaliser.static_fields(self._splits[split].conditions(trajectory))

    def drivers(self, model: AbstractModel, split: str, stretch: Stretch) -> Drivers:
        return Drivers(np.asarray(model.summarise(self.static(split, stretch.trajectory))), stretch.scalars)

    def sample(self, frame: Float[np.ndarray, "points channels"], count: int, rng: np.random.Generator) -> Sample:
        """Points drawn by their weights, which then count alike."""
        chosen = draw_points(rng, self.weights * np.isfinite(frame).any(axis=1), count)
        return Sample.of(self.points[chosen], frame[chosen])

    def observe(self, frame: Float[np.ndarray, "points channels"], fraction: float, rng: np.random.Generator) -> Sample:
        known = np.flatnonzero(np.isfinite(frame).any(axis=1))
        chosen = np.sort(rng.permutation(known)[: max(round(fraction * len(known)), 1)])
        return Sample.of(self.points[chosen], frame[chosen], self.weights[chosen])

    @cached_property
    def mean_map(self) -> Sample:
        mean = self.normaliser.world.climate.mean
        return Sample.of(self.points, Standard.of([mean])(mean), self.weights)

    @property
    def variance_profile(self) -> Profile | None:
        """Where the variance lies, as far as the symmetry lets a model know. Outside a band there is none."""
        axis = self.geometry.invariant_axis
        if axis is None or self.grid.mesh:
            return None
        mean_square = self.normaliser.scaling.mean_square(self.normaliser.world.climate, self.grid)
        profile, (low, high) = np.nan_to_num(self.grid.profile(mean_square, axis)), self.grid.edges(axis)[[0, -1]]
        return lambda at: np.interp(at, self.grid.axes[axis], profile.mean(axis=1)) * ((low <= at) & (at <= high))


def stack(examples: list[PyTree]) -> PyTree:
    return jax.tree.map(lambda *parts: np.stack(parts), *examples)


def draw_points(
    rng: np.random.Generator, weights: Float[np.ndarray, " points"], count: int
) -> Int[np.ndarray, " count"]:
    """In proportion to their weights, and stratified: one from each of `count` equal shares."""
    shares = np.cumsum(weights)[:-1] / max(weights.sum(), 1e-30)
    return np.searchsorted(shares, (np.arange(count) + rng.random(count)) / count, side="right")
