"""Turn a user's files into a dataset, a chunk at a time."""

import hashlib
import pickle
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from enfpde import __version__
from enfpde.console import notice, progress
from enfpde.data.dataset import Dataset, Split
from enfpde.data.integrity import frame_checksums
from enfpde.data.readers import formats
from enfpde.data.readers.intake.interpret import interpret, require_variables
from enfpde.data.readers.intake.joining import joined
from enfpde.data.readers.intake.options import ImportOptions
from enfpde.data.readers.intake.series import Series
from enfpde.data.readers.intake.space import doubt_about, same_grid
from enfpde.data.readers.intake.splitting import Splits, cycle_of, frame_interval, split
from enfpde.data.store import Layout, StoreWriter, create_store, describe_trajectories, mark_withheld
from enfpde.errors import InputError
from enfpde.settings import Tree, require_same
from enfpde.workspace.shelves import Workspace
from enfpde.workspace.staging import staged

MAX_FIELDS = 32
MAX_CYCLE_VALUES = 2**26


def import_data(
    inputs: Sequence[formats.Input], name: str, options: ImportOptions, workspace: Workspace, overwrite: bool = False
) -> Dataset:
    path = workspace.datasets.path_for(name)
    inputs = list({each.resolve() if isinstance(each, Path) else id(each): each for each in inputs}.values())
    if not inputs:
        raise InputError("There is nothing to import. Name a file.")
    if any(isinstance(each, Path) and each.resolve().is_relative_to(path.resolve()) for each in inputs):
        raise InputError(f"The dataset {path} cannot be imported into itself. Choose another --name.")
    request = options.model_dump(mode="json") | {"files": _stamp(inputs)}
    workspace.datasets.require_replaceable(path)
    if not overwrite and _is_done(path, request, inputs, options):
        notice(f"The dataset {path} is done already.")
        return Dataset(path)

    trajectories = _trajectories(inputs, options)
    splits, layout = split(trajectories, options.take, options.withhold), _layout(trajectories)
    settings = {"import": request, "window": splits.window, "signed_longitudes": trajectories[0].signed_longitudes}
    if options.cycle:
        if options.cycle * len(layout.grid.coordinates) * len(layout.fields) > MAX_CYCLE_VALUES:
            raise InputError(f"A cycle may hold {MAX_CYCLE_VALUES:,} values. Shorten --cycle, or coarsen the data.")
        settings["cycle"] = cycle_of(splits.series["train"], layout.frame_interval, options.cycle)
    notes = [note for each in trajectories for note in each.source.notes]
    for note in dict.fromkeys(
        notes + doubt_about(layout.grid, bool(options.geometry or trajectories[0].source.geometry))
    ):
        notice(note)
    notice(f"Split {splits.method}.")

    is_done = partial(_is_done, request=request, inputs=inputs, options=options)
    with workspace.datasets.claimed(path, overwrite, is_done) as folder:
        if not folder.exists():
            with staged(folder) as draft:
                _create(draft, layout, splits, settings)
        if not is_done(folder):  # asked again, as another command may have come first
            _fill(store := StoreWriter(folder), layout, splits, settings)
            store.finish(workspace.datasets.next_rank(path))
    return Dataset(path)


def _stamp(inputs: Sequence[formats.Input]) -> str:
    """Changes when the data does, without reading the files."""
    digest = hashlib.sha256()
    for each in inputs:
        if not isinstance(each, Path):
            digest.update(pickle.dumps(each))
            continue
        with formats.reading(each):
            for file in filter(Path.is_file, sorted(each.rglob("*"))) if each.is_dir() else [each]:
                digest.update(repr((file.name, file.stat().st_size, file.stat().st_mtime_ns)).encode())
    return digest.hexdigest()[:16]


def _is_done(path: Path, request: Tree, inputs: Sequence[formats.Input], options: ImportOptions) -> bool:
    if not path.exists():
        return False
    dataset = Dataset(path)
    if not dataset.imported:
        raise InputError(f"{path} holds generated data. Choose another --name, or discard it with --overwrite.")
    stored = dataset.settings["import"]
    require_same(f"The dataset {path}", stored, request | {"files": stored["files"]})
    if stored["files"] != request["files"] and not _holds(dataset, inputs, options):  # which a mere copy does
        raise InputError(
            f"{path} was imported from other files, or they have changed since. "
            "Choose another --name, or discard it with --overwrite."
        )
    if dataset.fingerprint is not None:
        for each in dataset.splits.values():
            each.require_intact()
    return dataset.fingerprint is not None


def _holds(dataset: Dataset, inputs: Sequence[formats.Input], options: ImportOptions) -> bool:
    """Whether the dataset is finished, and is value for value what the inputs give."""
    trajectories = _trajectories(inputs, options)
    splits, layout, stored = (
        split(trajectories, options.take, options.withhold).series,
        _layout(trajectories),
        dataset.layout,
    )

    def described(layout: Layout) -> tuple:
        return layout.clock, layout.fields, set(layout.parameters), set(layout.static)

    def same(part: Split, index: int, series: Series) -> bool:
        static = series.read_static(stored.static).reshape(len(stored.static), -1).T if stored.static else np.zeros(0)
        starts = range(0, len(series), stored.chunk_frames)
        chunks = (series[start : start + stored.chunk_frames].read(list(stored.fields)) for start in starts)
        return (
            np.array_equal(part.times(index), series.times)
            and np.array_equal(part.parameters[index], [series.parameters[name] for name in stored.parameters], True)
            and np.array_equal(part.conditions(index).static.ravel(), static.ravel(), equal_nan=True)
            and np.array_equal(part.checksums(index), np.concatenate(list(map(frame_checksums, chunks))))
        )

    return (
        dataset.fingerprint is not None
        and described(layout) == described(stored)
        and same_grid(layout.grid, stored.grid)
        and dataset.counts == {name: len(series) for name, series in splits.items()}
        and all(same(dataset.splits[name], *each) for name in splits for each in enumerate(splits[name]))
    )


def _trajectories(inputs: Sequence[formats.Input], options: ImportOptions) -> list[Series]:
    sources = [source for each in inputs for source in formats.read(each, options.variables)]
    if not sources:
        raise InputError("The files hold no frames to learn from.")
    require_variables(sources, options.variables)
    whole = joined([series for source in sources for series in interpret(source, options)])
    trajectories = [series[options.skip :] for series in whole if len(series) - options.skip >= 2]
    if not trajectories:
        skipped = f", of which --skip drops {options.skip}" if options.skip else ""
        raise InputError(f"A trajectory needs two frames or more. The longest has {max(map(len, whole))}{skipped}.")
    if len(trajectories) < len(whole):
        notice(f"Left out {len(whole) - len(trajectories)} trajectories with fewer than two frames.", style="yellow")
    return trajectories


def _layout(trajectories: list[Series]) -> Layout:
    first = trajectories[0]
    if not 0 < len(first.fields) + len(first.static) <= MAX_FIELDS:
        raise InputError(f"Choose up to {MAX_FIELDS} fields with --var, from {', '.join(first.fields | first.static)}.")
    shared = [name for name in first.parameters if all(name in each.parameters for each in trajectories)]
    # NetCDF files are full of constants that describe the file and not the physics.
    varying = [name for name in shared if len({repr(each.parameters[name]) for each in trajectories}) > 1]
    fields = {name: field.unit for name, field in first.fields.items()}
    parameters = tuple(shared if first.source.separate else varying)
    return Layout(first.grid, first.clock, frame_interval(trajectories), fields, parameters, tuple(first.static))


def _create(path: Path, layout: Layout, splits: Splits, settings: Tree) -> None:
    symmetry = layout.grid.usual_symmetry(splits.series["train"][0].source.vectors)
    longest = {name: max(series, key=len).times if series else np.zeros(0) for name, series in splits.series.items()}
    solver = {"name": "import", "version": __version__}
    create_store(path, layout, longest, {"symmetry": symmetry, "settings": settings, "solver": solver})
    if splits.withheld.any():
        mark_withheld(path, layout, splits.withheld)
    for name, trajectories in splits.series.items():
        times = np.full((len(trajectories), len(longest[name])), np.nan)
        for row, series in zip(times, trajectories, strict=True):
            row[: len(series)] = series.times
        parameters = np.array([[series.parameters[each] for each in layout.parameters] for series in trajectories])
        describe_trajectories(path, layout, name, times, parameters.reshape(len(times), len(layout.parameters)))


def _fill(store: StoreWriter, layout: Layout, splits: Splits, settings: Tree) -> None:
    store.begin({name: len(series) for name, series in splits.series.items()}, settings)
    missing = store.missing()
    with progress("import", len(missing)) as update:
        for count, (name, index, frames) in enumerate(missing, 1):
            series = splits.series[name][index]
            if layout.static and frames.start == 0:
                store.write_static(
                    name, index, dict(zip(layout.static, series.read_static(layout.static), strict=True))
                )
            values = np.full((len(layout.fields), frames.stop - frames.start, *layout.grid.shape), np.nan, np.float32)
            if present := series[frames]:
                values[:, : len(present)] = present.read(list(layout.fields))
            store.write(name, index, dict(zip(layout.fields, values, strict=True)), frames.start)
            update(count)
