"""A copy of a dataset at fewer points, for a fit whose model could not use them all."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from enfpde.data.dataset import Dataset
from enfpde.data.store import SPLITS, StoreWriter, create_store, describe_trajectories
from enfpde.messages.console import progress


def write_thinned(dataset: Dataset, points: int, path: Path) -> None:
    """Write a copy of train and val at the points of `Grid.thinned`."""
    grid, kept = dataset.layout.grid.thinned(points)
    layout = replace(dataset.layout, grid=grid, own_meshes=False, moving=False)
    counts = dataset.counts | {"test": 0}
    times = {name: dataset.splits[name].padded_times[: counts[name]] for name in SPLITS}
    attributes = {"symmetry": dataset.symmetry, "settings": dataset.settings, "solver": dataset.solver}
    create_store(
        path, layout, {name: np.arange(each.shape[1], dtype=float) for name, each in times.items()}, attributes
    )
    for name in SPLITS:
        describe_trajectories(path, layout, name, times[name], dataset.splits[name].parameters[: counts[name]])
    store = StoreWriter(path)
    store.begin(counts, dataset.settings)
    with progress("thinning", len(chunks := store.missing())) as update:
        for count, (name, index, frames) in enumerate(chunks, 1):
            split = dataset.splits[name]
            if frames.start == 0:
                static = dict(zip(layout.static, split.conditions(index).static[kept].T, strict=True))
                static = {field: values.reshape(grid.shape) for field, values in static.items()}
                store.write_drivers(name, index, grid, static, split.forcing(index))
            values = np.concatenate([block[:, kept] for block in split.blocks(index, frames)])
            if others := layout.framed[len(layout.fields) :]:
                values = np.concatenate([values, split.read_variables(index, frames, others)[:, kept]], axis=-1)
            fields = np.moveaxis(values, -1, 0).reshape(len(layout.framed), -1, *grid.shape)
            store.write(name, index, dict(zip(layout.framed, fields, strict=True)), frames.start)
            update(count)
    store.finish(rank=0)
