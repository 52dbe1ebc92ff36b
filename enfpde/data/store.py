"""The Zarr layout of a dataset, and writing to it. docs/formats.md describes the result.

Beside the splits stands the group `checksums`, with a CRC-32 of every frame. A trajectory's row is written after
its fields, so it is also the mark that the trajectory is done. The group gets a fingerprint when all of them are.
"""

import hashlib
import warnings
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from jaxtyping import Float, Int
from zarr.codecs import Crc32cCodec

from enfpde.data.grid import Grid

FORMAT_VERSION = 1
SPLITS = ("train", "val", "test")
NOT_DONE = -1
CHUNK_BYTES = 4 * 2**20
AXIS_UNITS = {"lon": "degrees_east", "lat": "degrees_north"}


@dataclass(frozen=True, eq=False)
class Layout:
    grid: Grid
    times: Float[np.ndarray, " frames"]
    time_unit: str
    fields: dict[str, str]  # name → unit, in channel order


def open_array(path: Path, writable: bool = False) -> zarr.Array:
    array = zarr.open_array(path, mode="r+" if writable else "r")
    return array.with_config({"write_empty_chunks": True})


def open_group(path: Path, writable: bool = False) -> zarr.Group:
    return zarr.open_group(path, mode="r+" if writable else "r", use_consolidated=False)


def frame_checksums(frames: Float[np.ndarray, "channels frames *space"]) -> Int[np.ndarray, " frames"]:
    return np.array([zlib.crc32(frames[:, index].tobytes()) for index in range(frames.shape[1])])


def create_store(path: Path, layout: Layout, attributes: dict[str, Any]) -> None:
    """A store with no trajectories yet."""
    grid, frames = layout.grid, len(layout.times)
    attributes = {"format_version": FORMAT_VERSION, "geometry": grid.geometry, **attributes}
    root = zarr.create_group(path, attributes=attributes)
    checksums = root.create_group("checksums")
    chunk_frames = int(np.clip(CHUNK_BYTES // (4 * len(grid.coordinates)), 1, frames))

    def add(group: zarr.Group, name: str, dimensions: list[str], **options: Any) -> None:
        group.create_array(name, dimension_names=dimensions, compressors=Crc32cCodec(), **options)

    for split in SPLITS:
        group = root.create_group(split, attributes={"fields": list(layout.fields)})
        add(group, "time", ["time"], data=layout.times, attributes={"time_unit": layout.time_unit})
        for axis, nodes in grid.axes.items():
            units = {"units": AXIS_UNITS[axis]} if axis in AXIS_UNITS else {}
            add(group, axis, [axis], data=nodes, attributes=units)
        for name, unit in layout.fields.items():
            add(
                group,
                name,
                ["trajectory", "time", *grid.axes],
                shape=(0, frames, *grid.shape),
                chunks=(1, chunk_frames, *grid.shape),
                dtype="float32",
                fill_value=np.nan,
                attributes={"units": unit},
            )
        add(
            checksums,
            split,
            [f"{split}_trajectory", "time"],
            shape=(0, frames),
            chunks=(1, frames),
            dtype="int64",
            fill_value=NOT_DONE,
        )


class StoreWriter:
    """Fills a store. The caller holds its lock; every method may be cut short and called again."""

    def __init__(self, path: Path) -> None:
        self.path = path
        names: Any = open_group(path / "train").attrs["fields"]
        self.fields = {split: [open_array(path / split / name, True) for name in names] for split in SPLITS}
        self.checksums = {split: open_array(path / "checksums" / split, True) for split in SPLITS}

    def begin(self, counts: dict[str, int], settings: dict[str, Any]) -> None:
        """Mark the store unfinished, and make room for `counts` trajectories."""
        for leftover in self.path.rglob("*.partial"):
            leftover.unlink()
        open_group(self.path / "checksums", True).attrs.put({})
        open_group(self.path, True).attrs["settings"] = settings
        for split, count in counts.items():
            for array in (*self.fields[split], self.checksums[split]):
                array.resize((count, *array.shape[1:]))

    def missing(self) -> list[tuple[str, int]]:
        return [
            (split, int(index))
            for split, checksums in self.checksums.items()
            for index in np.flatnonzero(np.asarray(checksums[:])[:, 0] == NOT_DONE)
        ]

    def write(self, split: str, index: int, frames: Float[np.ndarray, "channels frames *space"]) -> None:
        frames = frames.astype(np.float32)
        for array, values in zip(self.fields[split], frames, strict=True):
            array[index] = values
        self.checksums[split][index] = frame_checksums(frames)

    def finish(self) -> None:
        with warnings.catch_warnings():
            # Without consolidated metadata xarray warns on every open; with it Zarr warns once, here.
            warnings.filterwarnings("ignore", message="Consolidated metadata")
            zarr.consolidate_metadata(self.path)
        fingerprint = {
            split: hashlib.sha256(np.asarray(checksums[:]).tobytes()).hexdigest()[:16]
            for split, checksums in self.checksums.items()
        }
        open_group(self.path / "checksums", True).attrs["fingerprint"] = fingerprint
