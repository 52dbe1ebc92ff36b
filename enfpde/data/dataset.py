"""A dataset's description, and its splits as a run wants to see them."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Bool

from enfpde.data.clock import Clock
from enfpde.data.integrity import SEAL, description_digest
from enfpde.data.joined_split import JoinedSplit
from enfpde.data.split import REPAIRS, Presentation, Split
from enfpde.data.store import DRIVERS, FORMAT_VERSION, SPLITS, Layout, open_array, open_group, variable_folders
from enfpde.data.units import DIMENSIONLESS, Conversion, required_conversion, with_kind_of_temperature
from enfpde.data.windows import Windows
from enfpde.geometry.grid import Grid
from enfpde.messages.errors import DamageError, InputError


class Dataset:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.name.removesuffix(".zarr")
        try:
            attributes: Any = open_group(path).attrs
            if attributes["format_version"] > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer enfpde. Upgrade enfpde to open it.")
            seal: Any = open_group(path / "checksums").attrs
            self.fingerprint: dict[str, str] | None = seal.get("fingerprint")
            self.description: str | None = self.fingerprint and seal["description"]
            if self.fingerprint and self.description != description_digest(path):
                raise ValueError("its metadata or coordinates have changed")
            self._rank: int = seal.get("rank", 0)
            self.symmetry: str = attributes["symmetry"]
            self.settings: dict[str, Any] = attributes["settings"]
            self.solver: dict[str, str] = attributes["solver"]
            self._stored = _read_layout(path, attributes["geometry"])
            if attributes["format_version"] < 3 and self.imported:
                self._stored = replace(self._stored, fields=units_of_version_2(self._stored.fields))
            self.account: dict[str, Any] | None = attributes.get("account")
            self._show(Presentation(self._stored))
        except (OSError, LookupError, TypeError, ValueError) as error:
            raise DamageError(f"{path} is not an enfpde dataset, or is damaged ({error}). {REPAIRS}") from None

    @staticmethod
    def lies_at(path: Path) -> bool:
        """Return whether enfpde made the folder, be it damaged since."""
        return any((path / "checksums" / split / "zarr.json").is_file() for split in SPLITS)

    def in_order(self, names: Mapping[str, Iterable[str]]) -> Self:
        """Return the same data, with its "fields" and each kind of `DRIVERS` in these orders."""
        orders: dict[str, Any] = {kind: tuple(names[kind]) for kind in DRIVERS}
        fields = {name: self.layout.fields[name] for name in names["fields"]}
        return self._viewed(layout=replace(self.layout, fields=fields, **orders))

    def in_units(self, units: Mapping[str, str]) -> Self:
        """Return the same data, with its fields and drivers in these units, where both it and they state one."""
        own = self.units
        layout = self.layout
        names = [name for kind in ("fields", *DRIVERS) for name in getattr(layout, kind) if name in units]
        stated = {name: units[name] for name in names if units[name] and own.get(name)}
        found = {name: required_conversion(name, own[name], unit) for name, unit in stated.items()}
        other = self._viewed(
            layout=replace(layout, fields={name: stated.get(name, unit) for name, unit in layout.fields.items()}),
            conversions={name: each for name, each in found.items() if each != Conversion()},
        )
        others = {name: stated.get(name, unit) for name, unit in own.items() if name not in layout.fields}
        other.settings = self.settings | ({"units": others} if others else {})
        return other

    def for_training(self, limits: Mapping[str, Mapping[str, float]]) -> Self:
        """Return the data with a model's channels for fields, and gaps where a field is beyond its "min" or "max"."""
        other = self._viewed(limits=limits, lifted=True)
        lift = self.layout.lift
        fields = {channel: self.layout.fields[field] for channel, field in lift.channels.items()}
        other.layout = replace(self.layout, fields=fields, vectors=())
        return other

    def with_categories(self, categories: Mapping[str, Sequence[str]]) -> Self:
        """Return the same data, with its categories numbered as these labels are. Any others come after them."""
        renumbered = {}
        for name, labels in self.settings.get("categories", {}).items():
            known = list(dict.fromkeys([*categories.get(name, ()), *labels]))
            numbers = np.array([*map(known.index, labels), np.nan])
            renumbered[name] = partial(_renumber, numbers)
        other = self._viewed(conversions={**self.view.conversions, **renumbered})
        if renumbered:
            other.settings = self.settings | {"categories": dict(categories)}
        return other

    def with_all_data(self) -> Self:
        """Return the same data, with every frame in train or val. Val has the newest, by which a network is stopped."""
        return self._viewed(all_data=True)

    def _viewed(self, **changes: Any) -> Self:
        (other := copy(self))._show(self.view._replace(**changes))
        return other

    def _show(self, view: Presentation) -> None:
        self.view = view
        self.layout = view.layout
        self.splits = {name: Split(self.path, name, self._stored, view) for name in SPLITS}
        train, val, test = self.splits.values()
        if view.all_data and len(test):
            self.splits |= {"train": JoinedSplit(train, val) if len(val) else train, "val": test}

    @property
    def units(self) -> dict[str, str]:
        """The units of the fields, and of any drivers, axes and directions that stated one."""
        return self.settings.get("units", {}) | self.layout.fields

    @property
    def finished(self) -> tuple[int, float] | None:
        """The dataset's rank among those that were finished beside it, and the time, which only breaks ties."""
        return (self._rank, (self.path / SEAL).stat().st_mtime) if self.fingerprint else None

    @cached_property
    def withheld(self) -> Bool[np.ndarray, " points"]:
        """The points that only test has values at."""
        if not (path := self.path / "withheld/points").exists():
            return np.zeros(len(self.layout.grid.coordinates), bool)
        return np.ravel(open_array(path)[:])

    @property
    def imported(self) -> bool:
        return "import" in self.settings

    @property
    def is_survey(self) -> bool:
        """Whether it is one set of readings with no time."""
        return self.settings.get("survey", False)

    @property
    def window(self) -> int:
        """How many frames a forecast is scored on."""
        return self.settings["window"] if self.imported else self.settings["generate"]["frames"]

    @property
    def steady(self) -> bool:
        """Whether it is a study of designs, each with one frame."""
        return self.window == 1

    @property
    def horizon(self) -> int:
        """How many frames of a window make up t_in."""
        if self.imported:
            return min(self.window // 2 + 1, 10)
        return min(self.settings["generate"]["horizon"], self.window)

    @property
    def usable(self) -> int | None:
        """How many frames of a trajectory training may see."""
        return None if self.imported else self.horizon

    def windows(self, split: str, length: int) -> Windows:
        """Imported data is too scarce to waste the ends of its trajectories, so there its windows may run over."""
        shortest = min(2, length) if self.imported else length
        return self.splits[split].windows(length, shortest, self.usable and max(self.usable, length))

    @property
    def is_whole(self) -> bool:
        """Finished, and undamaged since. It reads every frame."""
        splits = self.splits.values()
        return self.fingerprint is not None and all(each.done == each.size and not [*each.damaged()] for each in splits)

    @property
    def counts(self) -> dict[str, int]:
        return {name: len(split) for name, split in self.splits.items()}

    @property
    def progress(self) -> str:
        done, size = (sum(getattr(split, part) for split in self.splits.values()) for part in ("done", "size"))
        if self.imported:
            return f"{done} of {size} frames"
        return f"{done // self.window} of {size // self.window} trajectories"


def units_of_version_2(fields: Mapping[str, str]) -> dict[str, str]:
    """Return the units of imported fields as they are now kept. Up to that version, "1" stood for none."""
    return {name: "" if unit == DIMENSIONLESS else unit for name, unit in fields.items()}


def _unit_of(attributes: Mapping[str, Any]) -> str:
    return with_kind_of_temperature(attributes.get("units", ""), attributes)


def _renumber(numbers: np.ndarray, values: np.ndarray) -> np.ndarray:
    return numbers[np.nan_to_num(values, nan=-1).astype(int)]


def _read_layout(path: Path, geometry: str) -> Layout:
    about: Any = open_group(split := path / "train").attrs
    time: Any = open_array(split / "time").attrs
    folders = variable_folders(split, about["fields"])
    fields = {name: open_array(folder) for name, folder in zip(about["fields"], folders, strict=True)}
    own_meshes = about.get("own_meshes", False)
    mesh = "coordinates" in next(iter(fields.values())).attrs and not own_meshes
    axes = {axis: np.asarray(open_array((path / "mesh" if own_meshes else split) / axis)[:]) for axis in about["axes"]}
    cells = np.asarray(open_array(path / "mesh/cells")[:]) if (path / "mesh/cells").exists() else None
    drivers: dict[str, Any] = {kind: tuple(about.get(kind, ())) for kind in DRIVERS}
    return Layout(
        grid=Grid(geometry, axes, mesh, tuple(about.get("periodic", ())), cells),
        clock=Clock(**time),
        frame_interval=about["frame_interval"],
        fields={name: _unit_of(array.attrs) for name, array in fields.items()},
        vectors=tuple(map(tuple, about.get("vectors", ()))),
        own_meshes=own_meshes,
        censored=tuple(about.get("censored", ())),
        moving=about.get("moving", False),
        **drivers,
    )
