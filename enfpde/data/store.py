"""The Zarr layout of a dataset, and writing to it. docs/formats.md describes the result.

Beside the splits stands the group `checksums`, with a CRC-32 of every frame. It is written after the frame's
fields, so it is also the mark that the frame is done. The group gets a fingerprint when all of them are.

Zarr is imported where it is called, since a forecast needs no dataset and should not wait for it.
"""

import hashlib
import shutil
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from enfpde.data.clock import Clock
from enfpde.data.covariate_maps import CovariateMap
from enfpde.data.folders import renamed_folders
from enfpde.data.integrity import NOT_DONE, description_digest, frame_checksums, read_checksums
from enfpde.data.units import unit_attributes
from enfpde.geometry.grid import Grid
from enfpde.geometry.vectors import Lift, Vector

if TYPE_CHECKING:
    import zarr

FORMAT_VERSION = 3
CHECKED = {"name": "crc32c"}  # Zarr's codecs
PACKED = {"name": "zstd", "configuration": {"level": 0, "checksum": False}}, CHECKED
SPLITS = ("train", "val", "test")
CHUNK_BYTES = 4 * 2**20  # large enough to compress well, and small enough to read for one frame
CHUNK_FRAMES = 128  # at most, since an import resumes by chunks
PARAMETER_ROWS = 1024  # in a chunk
GAPS: dict[str, Any] = {"dtype": "float32", "fill_value": np.nan}
# The kinds of what is given, and not forecast.
DRIVERS = ("parameters", "static", "forcing", "forcing_fields", "covariates")
ROWS_IN_A_CHUNK = 2**16  # of the readings of moving sensors
BEYOND_LIMIT = "_beyond_limit"  # after a field's name: −1 where its value is a detection limit that it lies below, or 1


@dataclass(frozen=True, eq=False)
class Layout:
    grid: Grid
    clock: Clock
    frame_interval: float  # the typical one
    fields: dict[str, str]  # name → unit, in channel order
    parameters: tuple[str, ...] = ()  # numbers that describe a trajectory
    static: tuple[str, ...] = ()  # fields that do not change along it
    forcing: tuple[str, ...] = ()  # numbers that are known at all times
    forcing_fields: tuple[str, ...] = ()
    vectors: tuple[Vector, ...] = ()
    own_meshes: bool = False  # whether each trajectory has points of its own. Models then learn on `grid`.
    covariates: tuple[str, ...] = ()  # known wherever a value is wanted. A forcing field may be one too.
    censored: tuple[str, ...] = ()  # the fields that have readings beyond a detection limit
    moving: bool = False  # whether the readings are stored as rows. The frames are then their means on a coarse grid.

    @property
    def framed(self) -> tuple[str, ...]:
        """The variables that a stored frame has."""
        sides = (name + BEYOND_LIMIT for name in self.censored)
        return tuple(dict.fromkeys([*self.fields, *self.forcing_fields, *self.covariates, *sides]))

    @property
    def lift(self) -> Lift:
        return Lift(tuple(self.fields), self.vectors, self.grid.curved)

    @property
    def chunk_frames(self) -> int:
        return int(np.clip(CHUNK_BYTES // (4 * len(self.grid.coordinates)), 1, CHUNK_FRAMES))


def open_array(path: Path, writable: bool = False) -> "zarr.Array":
    import zarr

    array = zarr.open_array(path, mode="r+" if writable else "r", zarr_format=3)  # version 2 allows pickles
    return array.with_config({"write_empty_chunks": True})


def open_group(path: Path, writable: bool = False) -> "zarr.Group":
    import zarr

    return zarr.open_group(path, mode="r+" if writable else "r", zarr_format=3, use_consolidated=False)


def variable_folders(split: Path, names: Sequence[str]) -> list[Path]:
    """Return the folders of some variables of a split."""
    renamed: Any = open_group(split).attrs.get("folders", {})
    return [split / renamed.get(name, name) for name in names]


def create_store(
    path: Path, layout: Layout, times: dict[str, Float[np.ndarray, " frames"]], attributes: dict[str, Any]
) -> None:
    """Create a store with no trajectories yet. `times` are those of each split."""
    import zarr

    grid = layout.grid
    attributes = {"format_version": FORMAT_VERSION, "geometry": grid.geometry, **attributes}
    root = zarr.create_group(path, attributes=attributes)
    checksums = root.create_group("checksums")
    about = {"axes": list(grid.axes), "fields": list(layout.fields), "frame_interval": layout.frame_interval}
    about |= {"parameters": layout.parameters, "static": layout.static}
    keys = "forcing", "forcing_fields", "vectors", "own_meshes", "covariates", "censored", "moving"
    optional = {key: getattr(layout, key) for key in keys}
    optional |= {"periodic": grid.own_periodic, "folders": renamed_folders(layout.framed, grid.axes)}
    about |= {key: value for key, value in optional.items() if value}
    units = attributes["settings"].get("units", {}) | layout.fields
    clock = {key: value for key, value in layout.clock._asdict().items() if value is not None}

    for split in SPLITS:
        group = root.create_group(split, attributes=about)
        frames = len(times[split])
        chunk = (1, max(min(layout.chunk_frames, frames), 1))
        _add(group, "time", ["time"], data=times[split], attributes=clock)
        if layout.own_meshes:
            _add_own_meshes(group, layout, frames, chunk, units)
        else:
            _add_frames(group, layout, frames, chunk, units)
        if count := len(layout.forcing):
            sizes = {"shape": (0, frames, count), "chunks": (1, max(frames, 1), count), **GAPS}
            _add(root.require_group("forcing"), split, [f"{split}_trajectory", f"{split}_time", "forcing"], **sizes)
        if layout.static:
            shape = (len(layout.static), *grid.shape)
            sizes = {"shape": (0, *shape), "chunks": (1, *shape), **GAPS}
            _add(root.require_group("static"), split, [f"{split}_trajectory", "field", *grid.dimensions], **sizes)
        marks = {"shape": (0, frames), "chunks": chunk, "dtype": "int64", "fill_value": NOT_DONE}
        _add(checksums, split, [f"{split}_trajectory", f"{split}_time"], **marks)
        if count := len(layout.parameters):
            sizes = {"shape": (0, count), "chunks": (PARAMETER_ROWS, count), "dtype": "float64", "fill_value": np.nan}
            _add(root.require_group("parameters"), split, [f"{split}_trajectory", "parameter"], **sizes)
    if layout.own_meshes:
        _add_axes(root.require_group("mesh"), grid, units)
    if grid.cells is not None:
        _add(root.require_group("mesh"), "cells", ["cell", "node"], data=grid.cells)


def _add_axes(group: "zarr.Group", grid: Grid, units: Mapping[str, str]) -> None:
    for axis, nodes in grid.axes.items():
        _add(group, axis, ["point" if grid.mesh else axis], data=nodes, attributes=grid.attributes(axis, units))


def _add_frames(
    group: "zarr.Group", layout: Layout, frames: int, chunk: tuple[int, int], units: Mapping[str, str]
) -> None:
    _add_axes(group, grid := layout.grid, units)
    for name in layout.framed:
        attributes = unit_attributes(units.get(name, "")) | ({"coordinates": " ".join(grid.axes)} if grid.mesh else {})
        sizes = {"shape": (0, frames, *grid.shape), "chunks": (*chunk, *grid.shape), **GAPS}
        if name not in (*layout.fields, *layout.forcing_fields):  # whose frames are often all alike
            sizes["compressors"] = PACKED
        _add_variable(group, name, ["trajectory", "time", *grid.dimensions], attributes=attributes, **sizes)


def _add_own_meshes(
    group: "zarr.Group", layout: Layout, frames: int, chunk: tuple[int, int], units: Mapping[str, str]
) -> None:
    """Add arrays whose axis of points grows to the largest mesh. Past a mesh's end, a chunk takes no room."""
    grid = layout.grid
    points = len(layout.grid.coordinates)
    packed = {"compressors": PACKED}
    for axis in grid.axes:
        sizes = {"shape": (0, 0), "chunks": (1, points), **GAPS, "dtype": "float64", **packed}
        _add(group, axis, ["trajectory", "point"], attributes=grid.attributes(axis, units), **sizes)
    for name in layout.framed:
        attributes = unit_attributes(units.get(name, "")) | {"coordinates": " ".join(grid.axes)}
        sizes = {"shape": (0, frames, 0), "chunks": (*chunk, points), **GAPS, **packed}
        _add_variable(group, name, ["trajectory", "time", "point"], attributes=attributes, **sizes)


def _add_variable(split: "zarr.Group", name: str, dimensions: list[str], **options: Any) -> None:
    renamed: Any = split.attrs.get("folders", {})
    _add(split, renamed.get(name, name), dimensions, **options)


def describe_trajectories(
    path: Path,
    layout: Layout,
    split: str,
    times: Float[np.ndarray, "trajectories frames"],
    parameters: Float[np.ndarray, "trajectories parameters"],
) -> None:
    """Write the times and parameters that imported trajectories have each of their own."""
    _add(open_group(path, True).require_group("times"), split, [f"{split}_trajectory", f"{split}_time"], data=times)
    if layout.parameters:
        StoreWriter(path).write_parameters(split, parameters)


def mark_withheld(path: Path, layout: Layout, withheld: Bool[np.ndarray, " points"]) -> None:
    """Write the points at which train and val have no values."""
    group = open_group(path, True).require_group("withheld")
    grid = layout.grid
    _add(group, "points", list(grid.dimensions), data=withheld.reshape(grid.shape))


def write_rows(path: Path, split: str, rows: pd.DataFrame) -> None:
    """Store the readings of sensors that move. The columns are the frame, the time, the axes and `Layout.framed`."""
    group = open_group(path, True).require_group("rows")
    options = {"chunks": (ROWS_IN_A_CHUNK, rows.shape[1]), "compressors": PACKED}
    _add(
        group,
        split,
        [f"{split}_row", "column"],
        data=rows.to_numpy(float),
        attributes={"columns": list(rows)},
        **options,
    )


def write_maps(path: Path, maps: Sequence[CovariateMap]) -> None:
    """Store the gridded covariates that never change, on their own grids."""
    for index, covariate in enumerate(maps):
        group = open_group(path, True).require_group("maps")
        about, arrays = covariate.stored()
        for part, values in arrays.items():
            name = f"{index}_{part}"
            _add(group, name, [f"{name}_point"], data=values, attributes=about if part == "values" else {})


def read_maps(path: Path) -> list[CovariateMap]:
    maps = list[CovariateMap]()
    while (values := path / "maps" / f"{len(maps)}_values").exists():
        about: Any = dict(open_array(values).attrs)
        parts = {part: open_array(path / "maps" / f"{len(maps)}_{part}") for part in ("values", *about["axes"])}
        maps.append(CovariateMap.restored(about, {part: np.asarray(each[:]) for part, each in parts.items()}))
    return maps


def _add(group: "zarr.Group", name: str, dimensions: list[str], **options: Any) -> None:
    options.setdefault("compressors", CHECKED)
    group.create_array(name, dimension_names=dimensions, **options)


class StoreWriter:
    """Fills a store. The caller holds its lock; every method may be cut short and called again."""

    def __init__(self, path: Path) -> None:
        self.path = path
        about: Any = open_group(path / "train").attrs
        self._names: list[str] = [*about["fields"], *about.get("forcing_fields", ()), *about.get("covariates", ())]
        self._names = list(dict.fromkeys([*self._names, *(name + BEYOND_LIMIT for name in about.get("censored", ()))]))
        self._static: list[str] = about["static"]
        self._own_axes: list[str] = about["axes"] if about.get("own_meshes") else []
        self._folders = {split: variable_folders(path / split, self._names) for split in SPLITS}
        self.fields = {split: [open_array(folder, True) for folder in self._folders[split]] for split in SPLITS}
        self.checksums = {split: open_array(path / "checksums" / split, True) for split in SPLITS}

    def begin(self, counts: dict[str, int], settings: dict[str, Any]) -> None:
        """Mark the store unfinished, and make room for `counts` trajectories."""
        for leftover in filter(Path.is_file, [*self.path.rglob("*.partial"), *self.path.rglob(".partial.*")]):
            leftover.unlink()
        self._seal({})
        open_group(self.path, True).attrs["settings"] = settings
        for split, count in counts.items():
            others = [f"static/{split}", f"forcing/{split}", *(f"{split}/{axis}" for axis in self._own_axes)]
            present = [open_array(self.path / each, True) for each in others if (self.path / each).exists()]
            for array in (*self.fields[split], self.checksums[split], *present):
                array.resize((count, *array.shape[1:]))

    def missing(self) -> list[tuple[str, int, slice]]:
        """Return the split, trajectory and frames of each chunk that is not done."""
        chunks = []
        for split, checksums in self.checksums.items():
            size = checksums.chunks[1]
            for index, chunk in np.argwhere(read_checksums(checksums)[:, ::size] == NOT_DONE).tolist():
                chunks.append((split, index, slice(chunk * size, min((chunk + 1) * size, checksums.shape[1]))))
        return chunks

    def write(
        self, split: str, index: int, fields: Mapping[str, Float[np.ndarray, "frames *space"]], start: int = 0
    ) -> None:
        frames = np.stack([fields[name] for name in self._names], dtype=np.float32)
        span = slice(start, start + frames.shape[1])
        for array, values in zip(self.fields[split], frames, strict=True):
            array[index, span, : values.shape[1]] = values
        self.checksums[split][index, span] = frame_checksums(frames)

    def discard(self, split: str, index: int) -> None:
        self._seal({})
        for folder in (self.path / "checksums" / split, *self._folders[split]):
            shutil.rmtree(folder / "c" / str(index), ignore_errors=True)

    def write_parameters(self, split: str, values: Float[np.ndarray, "trajectories parameters"]) -> None:
        array = open_array(self.path / "parameters" / split, True)
        array.resize(values.shape)
        array[:] = values

    def write_drivers(
        self,
        split: str,
        index: int,
        mesh: Grid,
        static: Mapping[str, Float[np.ndarray, "*space"]],
        forcing: Float[np.ndarray, "frames numbers"],
    ) -> None:
        """Write a trajectory's mesh, static fields and forcing. They come before its frames, which mark it done."""
        if axes := [open_array(self.path / split / axis, True) for axis in self._own_axes]:
            (count,) = mesh.shape
            for array in (*axes, *self.fields[split]):
                if array.shape[-1] < count:
                    array.resize((*array.shape[:-1], count))
            for array, nodes in zip(axes, mesh.axes.values(), strict=True):
                array[index, :count] = nodes
        if self._static:
            open_array(self.path / "static" / split, True)[index] = np.stack([static[name] for name in self._static])
        if forcing.size:
            open_array(self.path / "forcing" / split, True)[index, : len(forcing)] = forcing

    def finish(self, rank: int, account: dict[str, Any] | None = None) -> None:
        """Seal the store. `rank` is its place in the order in which a workspace's datasets were finished."""
        import zarr

        if account is not None:
            open_group(self.path, True).attrs["account"] = account
        with warnings.catch_warnings():
            # Without consolidated metadata xarray warns on every open; with it Zarr warns once, here.
            warnings.filterwarnings("ignore", message="Consolidated metadata")
            zarr.consolidate_metadata(self.path)
        fingerprint = {split: self._fingerprint(split) for split in SPLITS}
        self._seal({"fingerprint": fingerprint, "description": description_digest(self.path), "rank": rank})

    def _seal(self, attributes: dict[str, Any]) -> None:
        open_group(self.path / "checksums", True).attrs.put(attributes)

    def _fingerprint(self, split: str) -> str:
        digest = hashlib.sha256()
        for group in ("checksums", "times", "parameters", "forcing", "rows"):
            if (self.path / group / split).exists():
                digest.update(np.asarray(open_array(self.path / group / split)[:]).tobytes())
        return digest.hexdigest()[:16]
