"""Reading a dataset, a trajectory at a time."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from enfpde.data.grid import AXES, Grid
from enfpde.data.store import FORMAT_VERSION, SPLITS, Layout, frame_checksums, open_array, open_group
from enfpde.errors import InputError


class Split:
    def __init__(self, dataset: Path, name: str, fields: list[str]) -> None:
        self.dataset, self.name = dataset, name
        self._fields = [open_array(dataset / name / field) for field in fields]
        self._marks = open_array(dataset / "checksums" / name)

    def __len__(self) -> int:
        return self._marks.shape[0]

    @property
    def done(self) -> int:
        return self._marks.nchunks_initialized

    @cached_property
    def _checksums(self) -> Int[np.ndarray, "trajectories frames"]:
        return np.asarray(self._marks[:])

    def read(self, index: int, frames: slice = slice(None)) -> Float[np.ndarray, "frames points channels"]:
        # Zarr reads a missing chunk as NaN without complaint, and a store may be replaced while it is open.
        try:
            values = np.stack([np.asarray(field[index, frames]) for field in self._fields])
            intact = np.array_equal(frame_checksums(values), self._checksums[index, frames])
        except ValueError:
            intact = False
        if not intact:
            raise InputError(
                f"Trajectory {index} of the {self.name} split of {self.dataset} is damaged, or was changed "
                "while in use. Generate the dataset again with --overwrite."
            )
        return np.moveaxis(values.reshape(*values.shape[:2], -1), 0, -1)

    def stream(self, frames: slice = slice(None)) -> Iterator[Float[np.ndarray, "frames points channels"]]:
        return (self.read(index, frames) for index in range(len(self)))


class Dataset:
    def __init__(self, path: Path) -> None:
        self.path, self.name = path, path.name.removesuffix(".zarr")
        try:
            attributes: Any = open_group(path).attrs
            if attributes["format_version"] > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer enfpde. Upgrade enfpde to open it.")
            self.symmetry: str = attributes["symmetry"]
            self.settings: dict[str, Any] = attributes["settings"]
            self.layout = _read_layout(path / "train", attributes["geometry"])
            self.splits = {name: Split(path, name, list(self.layout.fields)) for name in SPLITS}
            marks: Any = open_group(path / "checksums").attrs
        except (OSError, KeyError, ValueError) as error:
            raise InputError(
                f"{path} is not an enfpde dataset, or is damaged ({error}). "
                "Name another, or generate it again with --overwrite."
            ) from None
        self.fingerprint: dict[str, str] | None = marks.get("fingerprint")

    @property
    def finished_at(self) -> float | None:
        return (self.path / "checksums" / "zarr.json").stat().st_mtime if self.fingerprint else None

    @property
    def horizon(self) -> int:
        """How many frames of each trajectory are trained on."""
        return min(self.settings["generate"]["horizon"], len(self.layout.times))

    @property
    def frame_interval(self) -> float:
        return float(self.layout.times[1] - self.layout.times[0])

    @property
    def counts(self) -> dict[str, int]:
        return {name: len(split) for name, split in self.splits.items()}

    @property
    def progress(self) -> str:
        return f"{sum(split.done for split in self.splits.values())} of {sum(self.counts.values())} trajectories"


def _read_layout(split: Path, geometry: str) -> Layout:
    names: Any = open_group(split).attrs["fields"]
    time = open_array(split / "time")
    return Layout(
        grid=Grid(geometry, {axis: np.asarray(open_array(split / axis)[:]) for axis in AXES[geometry]}),
        times=np.asarray(time[:]),
        time_unit=str(time.attrs["time_unit"]),
        fields={name: str(open_array(split / name).attrs["units"]) for name in names},
    )
