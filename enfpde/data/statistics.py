"""All that a run remembers of its training data."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from enfpde.data.climate import Climate, Cycle, Times, measure_climate
from enfpde.data.dataset import Dataset
from enfpde.data.observations import Frames
from enfpde.data.scaling import Channels, Scaling, Standard
from enfpde.messages.console import progress


class Statistics(NamedTuple):
    axes: list[Float[np.ndarray, "_"]]
    climate: Climate
    scaling: Scaling
    parameters: Standard
    static: Standard
    usual_static: Float[np.ndarray, "points static"]
    forcing: Standard
    forcing_fields: Standard
    cells: Int[np.ndarray, "cells nodes"]  # of a mesh, if they are known

    @classmethod
    def of(cls, dataset: Dataset, invariant_axis: str | None, anomalies: bool, vectors: Channels = ()) -> "Statistics":
        """Gather the statistics of train. `vectors` are the channels that turn with a symmetry."""
        grid = dataset.layout.grid
        train = dataset.splits["train"]
        cycle = Cycle(**dataset.settings.get("cycle", {}))
        climate = measure_climate(_training_frames(dataset), grid, cycle, dataset.is_survey)
        scaling = Scaling.of_anomalies(climate) if anomalies else Scaling.of(climate, grid, invariant_axis)
        described = range(len(train) if dataset.layout.static else 1)
        static = Standard.of(train.conditions(index).static for index in described)
        by_point = Standard.of(train.conditions(index).static.reshape(1, -1) for index in described)
        usual = by_point.mean.reshape(len(climate.mean), len(static.mean))
        forcing, forcing_fields = _forcings(dataset)
        cells = np.zeros((0, 0), int) if grid.cells is None else grid.cells
        drivers = Standard.of([train.parameters]), static, usual, forcing, forcing_fields
        return cls(list(grid.axes.values()), climate, scaling.isotropic(vectors, climate), *drivers, cells)

    @property
    def static_varies(self) -> Bool[np.ndarray, " static"]:
        """Whether each differs between trajectories: then its mean map holds only a part of its variance."""
        maps = self.usual_static.T
        # The map has zero where no trajectory has a value, and those points are not in the whole.
        parts = np.array([[each.var(), each[each != 0].var() if each.any() else 0] for each in maps]).reshape(-1, 2)
        whole = self.static.spread[:, None] ** 2
        return np.isfinite(self.static.spread) & ~np.isclose(parts, whole, rtol=1e-6, atol=0).any(axis=1)

    @classmethod
    def empty(cls, axes: int) -> "Statistics":
        """Return the structure that a stored one is loaded into."""
        array = np.zeros(0)
        climate = Climate(array, array, array, Cycle())
        standard = Standard(array, array)
        return cls(
            [array] * axes,
            climate,
            Scaling(0, array, array, array),
            standard,
            standard,
            array,
            standard,
            standard,
            array,
        )


def _forcings(dataset: Dataset) -> tuple[Standard, Standard]:
    train = dataset.splits["train"]
    layout = dataset.layout
    numbers = (train.forcing(index)[: dataset.usable] for index in range(len(train) if layout.forcing else 1))
    forced = range(len(train) if layout.forcing_fields else 0)
    blocks = (
        block for index in forced for block in train.variable_blocks(index, layout.forcing_fields, dataset.usable)
    )
    fields = chain.from_iterable(blocks)
    return Standard.of(numbers), Standard.of(chain([np.zeros((0, len(layout.forcing_fields)))], fields))


def _training_frames(dataset: Dataset) -> Iterator[tuple[Times, Frames]]:
    done = 0
    splits = ("train", "val") if dataset.view.all_data else ("train",)
    with progress("climate", sum(len(times) for name in splits for times in dataset.windows(name, 1).times)) as update:
        for times, frames in chain.from_iterable(dataset.splits[name].stream(dataset.usable) for name in splits):
            yield times, frames
            update(done := done + len(times))
