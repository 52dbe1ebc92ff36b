"""A dataset as a model sees it while training: scaled, embedded, and without its test split."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

from enfpde.data.dataset import Dataset
from enfpde.data.statistics import Climate, Scaling
from enfpde.geometry.base import AbstractGeometry, Profile
from enfpde.model.base import Sample

Frames = Float[np.ndarray, "frames points channels"]


class TrainingData:
    SPARSE = 0.05  # the share of points on which to tune for sparse observations

    def __init__(self, dataset: Dataset, geometry: AbstractGeometry, climate: Climate, scaling: Scaling) -> None:
        self.geometry, self.grid, self.horizon = geometry, dataset.layout.grid, dataset.horizon
        self.channels, self.frames = len(dataset.layout.fields), len(dataset.layout.times)
        self.points = geometry.domain.embed(self.grid.coordinates).astype(np.float32)
        self.mean = scaling.to_model(climate.mean, self.grid.coordinates)
        self.mean_square = scaling.mean_square(climate, self.grid)
        self.weights = self.grid.fitting_weights * np.isfinite(climate.mean).any(axis=1)
        self._splits = {name: dataset.splits[name] for name in ("train", "val")}
        self._background, self._spread = scaling.background(self.grid.coordinates), scaling.spread

    def count(self, split: str) -> int:
        return len(self._splits[split])

    def read(self, split: str, index: int, frames: int | None = None) -> Frames:
        """The first `frames` of a trajectory; by default, those within the horizon."""
        values = self._splits[split].read(index, slice(frames or self.horizon))
        return ((values - self._background) / self._spread).astype(np.float32)

    def stream(self, split: str, limit: int | None = None, frames: int | None = None) -> Iterator[Frames]:
        return (self.read(split, index, frames) for index in range(self.count(split))[:limit])

    def observe(self, frame: Float[np.ndarray, "points channels"], fraction: float, rng: np.random.Generator) -> Sample:
        chosen = np.sort(rng.permutation(len(frame))[: max(round(fraction * len(frame)), 1)])
        return Sample.of(self.points[chosen], frame[chosen], self.weights[chosen])

    @cached_property
    def observed_share(self) -> float:
        """Of the values that are ever observed, in a typical frame; at least `SPARSE`."""
        known = np.isfinite(self.read("train", 0)).sum() / (self.horizon * np.isfinite(self.mean).sum())
        return max(float(known), self.SPARSE)

    @property
    def variance_profile(self) -> Profile | None:
        """Where the variance lies, as far as the symmetry lets a model know."""
        axis = self.geometry.invariant_axis
        if axis is None:
            return None
        profile = np.nan_to_num(self.grid.profile(self.mean_square, axis)).mean(axis=1)
        return lambda at: np.interp(at, self.grid.axes[axis], profile)


def draw_points(
    rng: np.random.Generator, weights: Float[np.ndarray, " points"], count: int
) -> Int[np.ndarray, " count"]:
    """In proportion to their weights, and stratified: one from each of `count` equal shares."""
    shares = np.cumsum(weights)[:-1] / weights.sum()
    return np.searchsorted(shares, (np.arange(count) + rng.random(count)) / count, side="right")
