"""Turn a user's files into a dataset, a chunk at a time."""

import hashlib
import pickle
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float

from enfpde import __version__
from enfpde.configuration.settings import Tree, require_same
from enfpde.data.dataset import Dataset
from enfpde.data.integrity import frame_checksums
from enfpde.data.readers import formats
from enfpde.data.readers.account import Account
from enfpde.data.readers.formats.source import Source
from enfpde.data.readers.intake.conventions import named_by
from enfpde.data.readers.intake.series import Series
from enfpde.data.readers.intake.space import same_grid
from enfpde.data.readers.intake.wanted import wanted_in
from enfpde.data.readers.options import ImportOptions
from enfpde.data.split import Split
from enfpde.data.store import (
    DRIVERS,
    Layout,
    StoreWriter,
    create_store,
    describe_trajectories,
    mark_withheld,
    write_maps,
    write_rows,
)
from enfpde.geometry.shapes import on_common_grid
from enfpde.messages.console import notice, progress
from enfpde.messages.errors import InputError
from enfpde.messages.options import Option
from enfpde.report.summary import Summary
from enfpde.stages.importing.plan import ImportPlan
from enfpde.workspace.shelves import Workspace
from enfpde.workspace.staging import remove, staged


def import_data(
    inputs: Sequence[formats.Input], name: str, options: ImportOptions, workspace: Workspace, overwrite: bool = False
) -> Dataset:
    path = workspace.datasets.path_for(name)
    inputs, options = with_covariate_files(inputs, options)
    if any(isinstance(each, Path) and each.resolve().is_relative_to(path.resolve()) for each in inputs):
        raise InputError(f"The dataset {path} cannot be imported into itself. Choose another {Option.NAME}.")
    request = options.model_dump(mode="json") | {"files": stamp(options.with_stations(inputs))}
    workspace.datasets.require_replaceable(path)
    if not overwrite and _is_done(path, request, inputs, options):
        notice(f"The dataset {path} is done already.")
        return Dataset(path)

    plan = ImportPlan.of(inputs, options)
    settings = {"import": request, **plan.settings}
    is_done = partial(_is_done, request=request, inputs=inputs, options=options)
    with workspace.datasets.claimed(path, overwrite, is_done) as folder:
        if is_new := not folder.exists():
            with staged(folder) as draft:
                _create(draft, plan, settings)
        if not is_done(folder):  # asked again, as another command may have come first
            store = StoreWriter(folder)
            store.begin({name: len(series) for name, series in plan.splits.series.items()}, settings)
            try:
                _read_all(plan, store)
            except InputError:  # whose remedy is other files or flags, with which it could not be resumed
                if is_new:
                    remove(folder)
                raise
            store.finish(workspace.datasets.next_rank(path), plan.account.record())
    return Dataset(path)


def dry_run(inputs: Sequence[formats.Input], options: ImportOptions) -> Summary:
    """Describe what `import_data` would make. It reads every value, and writes nothing."""
    _read_all(plan := ImportPlan.of(*with_covariate_files(inputs, options)), None)
    return plan.summary()


def with_covariate_files(
    inputs: Sequence[formats.Input], options: ImportOptions
) -> tuple[list[formats.Input], ImportOptions]:
    """Add each gridded file that --covariate names to the inputs, and its variables to the covariates."""
    inputs = _each_once(inputs)
    names = []
    for given in options.covariates:
        if not (Path(given).suffix and Path(given).exists()):
            names.append(given)
            continue
        inputs.append(Path(given))
        for source in formats.read(Path(given), Account()):
            if not isinstance(source, Source):
                raise InputError(f"{Option.COVARIATE} takes a name or a gridded file, and {given} is a table.")
            qualities = {
                flag for each in source.data.values() for flag in named_by(each.variable, "ancillary_variables")
            }
            categories = [
                name for name, each in source.data.items() if "flag_meanings" in each.attrs and name not in qualities
            ]
            names += map(str, [*wanted_in(source.data, ()), *categories])
    return _each_once(inputs), options.model_copy(update={"covariates": tuple(dict.fromkeys(names))})


def _each_once(inputs: Sequence[formats.Input]) -> list[formats.Input]:
    if not inputs:
        raise InputError("There is nothing to import. Name a file.")
    return list({each.resolve() if isinstance(each, Path) else id(each): each for each in inputs}.values())


def stamp(inputs: Sequence[formats.Input]) -> str:
    """Changes when the data does, without reading the files."""
    digest = hashlib.sha256()
    for each in inputs:
        if not isinstance(each, Path):
            digest.update(pickle.dumps(each))
            continue
        with formats.reading(each):
            for file in filter(Path.is_file, sorted(each.rglob("*"))) if each.is_dir() else formats.with_members(each):
                digest.update(repr((file.name, file.stat().st_size, file.stat().st_mtime_ns)).encode())
    return digest.hexdigest()[:16]


def _is_done(path: Path, request: Tree, inputs: Sequence[formats.Input], options: ImportOptions) -> bool:
    if not path.exists():
        return False
    dataset = Dataset(path)
    if not dataset.imported:
        raise InputError(
            f"{path} holds generated data. Choose another {Option.NAME}, or discard it with {Option.OVERWRITE}."
        )
    recorded = dict(dataset.settings["import"])
    files = recorded.pop("files")
    stored = ImportOptions.parse(recorded, "import").model_dump(mode="json") | {"files": files}  # in today's terms
    require_same(f"The dataset {path}", stored, request | {"files": stored["files"]})
    if stored["files"] != request["files"] and not _holds(dataset, inputs, options):  # which a mere copy does
        raise InputError(
            f"{path} was imported from other files, or they have changed since. "
            f"Choose another {Option.NAME}, or discard it with {Option.OVERWRITE}."
        )
    if dataset.fingerprint is not None:
        for each in dataset.splits.values():
            each.require_intact()
    return dataset.fingerprint is not None


def _holds(dataset: Dataset, inputs: Sequence[formats.Input], options: ImportOptions) -> bool:
    """Return whether the dataset is finished, and is value for value what the inputs give."""
    plan = ImportPlan.of(inputs, options)
    splits = plan.splits.series
    layout = plan.layout
    stored = dataset.layout

    def described(layout: Layout) -> tuple:
        return layout.clock, layout.fields, *(set(getattr(layout, kind)) for kind in DRIVERS)

    def same(part: Split, index: int, series: Series) -> bool:
        static = np.array([each.ravel() for each in _static(series, stored, None).values()]).T
        starts = range(0, len(series), stored.chunk_frames)
        chunks = (series[start : start + stored.chunk_frames].read(stored.framed) for start in starts)
        return (
            np.array_equal(part.times(index), series.times)
            and np.array_equal(part.parameters[index], [series.parameters[name] for name in stored.parameters], True)
            and np.array_equal(part.conditions(index).static.ravel(), static.ravel(), equal_nan=True)
            and same_grid(part.mesh(index), series.grid)
            and not np.any(abs(part.forcing(index) - _numbers(series, stored, None)) > 0)
            and np.array_equal(part.checksums(index), np.concatenate(list(map(frame_checksums, chunks))))
        )

    return (
        dataset.fingerprint is not None
        and described(layout) == described(stored)
        and same_grid(layout.grid, stored.grid)
        and dataset.counts == {name: len(series) for name, series in splits.items()}
        and all(same(dataset.splits[name], *each) for name in splits for each in enumerate(splits[name]))
    )


def _create(path: Path, plan: ImportPlan, settings: Tree) -> None:
    layout = plan.layout
    splits = plan.splits
    longest = {name: max(series, key=len).times if series else np.zeros(0) for name, series in splits.series.items()}
    solver = {"name": "import", "version": __version__}
    create_store(path, layout, longest, {"symmetry": plan.symmetry, "settings": settings, "solver": solver})
    if plan.withheld.any():
        mark_withheld(path, layout, plan.withheld)
    write_maps(path, plan.maps)
    for name, trajectories in splits.series.items():
        if layout.moving and trajectories:
            write_rows(path, name, _rows_of(trajectories[0], layout))
        times = np.full((len(trajectories), len(longest[name])), np.nan)
        for row, series in zip(times, trajectories, strict=True):
            row[: len(series)] = series.times
        parameters = np.array([[series.parameters[each] for each in layout.parameters] for series in trajectories])
        describe_trajectories(path, layout, name, times, parameters.reshape(len(times), len(layout.parameters)))


def _rows_of(series: Series, layout: Layout) -> pd.DataFrame:
    """Return the readings of sensors that move, as far as they belong to the frames of this series."""
    table = series.rows
    assert table is not None and table.clock is not None
    frames = pd.Index(series.times).get_indexer(
        layout.clock.converted(table.rows["frame_time"].to_numpy(), table.clock)
    )
    rows = table.rows[frames >= 0]
    values = table.values[frames >= 0]
    frames = frames[frames >= 0]
    columns = {"frame": frames, "time": layout.clock.converted(rows["time"].to_numpy(), table.clock)}
    columns |= {axis: rows[axis].to_numpy() for axis in layout.grid.axes}
    for name in layout.framed:
        if name in values:
            columns[name] = values[name].to_numpy()
        else:  # a forcing from a file of its own
            columns[name] = series.read([name]).reshape(len(series), -1)[frames, rows["cell"]]
    return pd.DataFrame(columns)


def _read_all(plan: ImportPlan, store: StoreWriter | None) -> None:
    """Read every value into the account, and into the store if that lacks it.

    So a resumed import has the same account.
    """
    layout = plan.layout
    size = layout.chunk_frames
    missing = {(name, index, frames.start) for name, index, frames in store.missing()} if store else set()
    longest = {name: max(map(len, each), default=0) for name, each in plan.splits.series.items()}
    chunks = [
        (name, index, start)
        for name, each in plan.splits.series.items()
        for index in range(len(each))
        for start in range(0, longest[name], size)
    ]
    with progress("import", len(chunks)) as update:
        for count, (name, index, start) in enumerate(chunks, 1):
            series = plan.splits.series[name][index]
            wanted = (name, index, start) in missing
            if start == 0:
                static = _static(series, layout, plan.account)
                numbers = _numbers(series, layout, plan.account)
                if layout.moving:
                    for variable, column in _rows_of(series, layout)[list(layout.framed)].items():
                        plan.account.keep(variable, column.to_numpy())
                if store and wanted:
                    store.write_drivers(name, index, series.grid, static, numbers)
            shape = len(layout.framed), min(size, longest[name] - start), *series.grid.shape
            values = np.full(shape, np.nan, np.float32)
            if present := series[start : start + size]:
                values[:, : len(present)] = present.read(layout.framed, None if layout.moving else plan.account)
            if store and wanted:
                store.write(name, index, dict(zip(layout.framed, values, strict=True)), start)
            update(count)


def _static(series: Series, layout: Layout, account: Account | None) -> dict[str, Float[np.ndarray, "*space"]]:
    fields = {name: series.read_static([name], account)[0] for name in layout.static if name in series.static}
    fields = on_common_grid(fields, series.grid, layout.grid, layout.static) if layout.own_meshes else fields
    return {name: fields[name].astype(np.float32) for name in layout.static}


def _numbers(series: Series, layout: Layout, account: Account | None) -> Float[np.ndarray, "frames numbers"]:
    """Return the forcings that are the same at all points."""
    if not layout.forcing:
        return np.zeros((len(series), 0))
    parts = (series[start : start + layout.chunk_frames] for start in range(0, len(series), layout.chunk_frames))
    frames = (part.read(layout.forcing).reshape(len(layout.forcing), len(part), -1) for part in parts)
    numbers = np.hstack([np.fmax.reduce(each, axis=2) for each in frames])
    for name, values in zip(layout.forcing, numbers, strict=True):
        if np.isnan(values).all():
            raise InputError(f"{series.source.label} has no values of {name}. A forcing must be known at all times.")
        if account:
            account.keep(name, values)
    return numbers.T
