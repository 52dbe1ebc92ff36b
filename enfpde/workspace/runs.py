"""A run's folder, as far as it can be read without JAX. docs/formats.md describes it."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from enfpde import __version__
from enfpde.configuration.settings import Tree
from enfpde.data.clock import Clock
from enfpde.data.crs import Crs, differ
from enfpde.data.dataset import Dataset
from enfpde.data.store import DRIVERS
from enfpde.data.units import Conversion, Level, conversion
from enfpde.messages.console import notice
from enfpde.messages.errors import DamageError, InputError
from enfpde.messages.options import Option
from enfpde.workspace.migrations import FORMAT_VERSION
from enfpde.workspace.records import Check, Cost, read_checked, read_record, write_record
from enfpde.workspace.staging import read_json

REPORT = (
    "report.json",
    "report.html",
    "report.csv",
    "report.md",
    "forecast.png",
    "forecast-0.*.png",
    "forecast-*e-[0-9][0-9].png",
)
RECALLED = ("dims", "select", "time", "mask", "missing")  # the options of an import that hold for forecasts too
ENTRIES = (  # that enfpde writes into a run's folder
    *("run.json", "log.json", "cost.json", "scores.json", "backtest.json", "selection.json", "checkpoints"),
    *("statistics.npz", "baselines.npz", "seen.npz", "covariates.npz", "weights.npz"),
    *(folder + name for folder in ("", "reports/*/") for name in REPORT),
)


class Run:
    def __init__(self, path: Path, given_code: Sequence[Path | type] = ()) -> None:
        """Open a run's record. `given_code` has the user's own models, one of which the run may be of."""
        self.path = path
        self.given_code = given_code
        self.name = path.name
        try:
            self._record = record = read_record(path)
        except (OSError, LookupError, TypeError, ValueError) as error:
            raise DamageError(
                f"{path} is not an enfpde run, or is damaged ({error}). Name another, "
                f"or fit again with {Option.OVERWRITE}."
            ) from None
        self.settings: Tree = record["fit"]
        self.dataset: Tree = record["dataset"]
        self.ranges: Tree = record["ranges"]
        self.baselines: list[str] = record["baselines"]
        self.clock = Clock(**self.dataset["clock"])

    @staticmethod
    def lies_at(path: Path) -> bool:
        """Return whether enfpde made the folder, be it damaged since."""
        return sum((path / name).is_file() for name in ("run.json", "statistics.npz", "baselines.npz")) >= 2

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def weights(self) -> Path:
        """Written last: a run that has it is finished."""
        return self.path / "weights.npz"

    @property
    def finished(self) -> tuple[int, float] | None:
        """The run's rank among those that were finished beside it, and the time, which only breaks ties."""
        return (self._record["rank"], self.weights.stat().st_mtime) if self.weights.exists() else None

    @property
    def form(self) -> str | None:
        """The form that an anchored model has taken."""
        return self._record["form"]

    def record_outcome(self, rank: int, form: str | None) -> None:
        self._record |= {"rank": rank, "form": form}
        write_record(self.path, self._record)

    @property
    def log(self) -> list[Tree]:
        return read_checked(self.path / "log.json", list[Check], [])

    @property
    def cost(self) -> Tree:
        return read_checked(self.path / "cost.json", Cost, {})

    @property
    def progress(self) -> str:
        return "{phase}, step {step} of {steps}".format(**self.log[-1]) if self.log else "just started"

    @property
    def steady(self) -> bool:
        return self.dataset["horizon"] == 1

    @property
    def is_survey(self) -> bool:
        return self.dataset["survey"]

    @property
    def selection(self) -> list[Tree]:
        """Each comparison by which the fit chose its form."""
        return read_json(self.path / "selection.json", [])

    @property
    def backtest(self) -> list[Tree]:
        """The scores of the fit's back-test: a row for each task and field."""
        return read_json(self.path / "backtest.json", [])

    def was_fitted_on(self, dataset: Dataset) -> bool:
        return (
            training_fingerprint(dataset.with_all_data() if self.settings.get("all_data") else dataset)
            == self.dataset["fingerprint"]
        )

    def aligned(self, dataset: Dataset, remedy: str) -> Dataset:
        """Return a dataset with its fields and drivers in the run's order and units, unless it contradicts the run."""
        about = describe_dataset(dataset)
        found = _kind(about)
        expected = _kind(self.dataset)
        if found != expected:
            raise InputError(f"{self.name} forecasts {expected}, but {dataset.name} holds {found}. {remedy}")
        for axis in about["units"].keys() & self.units.keys() & {*about["axes"]}:
            if conversion(own := about["units"][axis], self.units[axis]) != Conversion():
                raise InputError(f"{self.name} has {axis} in {self.units[axis]}, but {dataset.name} in {own}. {remedy}")
        if differ(self.crs, _crs_of(about)):
            raise InputError(f"{self.name} and {dataset.name} have x and y in different projections. {remedy}")
        self.require_levels({name: Level(*level) for name, level in about["levels"].items()}, remedy)
        converted = dataset.in_units(self.units)
        for name in converted.view.conversions:
            notice(f"{name} is converted from {dataset.units[name]} to {self.units[name]}.")
        return converted.in_order(self.dataset).with_categories(self.dataset["categories"])

    def require_levels(self, levels: Mapping[str, Level], remedy: str) -> None:
        for name in levels.keys() & self.dataset["levels"].keys():
            if levels[name].differs_from(own := Level(*self.dataset["levels"][name])):
                raise InputError(f"{self.name} has learnt {name} at {own}, but it is given at {levels[name]}. {remedy}")

    @property
    def units(self) -> dict[str, str]:
        """The units of the fields, and of any drivers, axes and directions that stated one."""
        return self.dataset["units"] | self.dataset["fields"]

    @cached_property
    def crs(self) -> Crs | None:
        """The reference system of its axes, or None if it is not known where on Earth they lie."""
        return _crs_of(self.dataset)


def new_record(home: Path, settings: Tree, dataset: Dataset) -> Tree:
    """Return the `run.json` of a run whose folder will be `home`, before anything is learned."""
    about = describe_dataset(dataset) | {"path": os.path.relpath(dataset.path.resolve(), home.resolve())}
    record = {"format_version": FORMAT_VERSION, "enfpde": __version__, "rank": 0, "form": None}
    return record | {"fit": settings, "dataset": about, "baselines": []}


def describe_dataset(dataset: Dataset) -> Tree:
    layout = dataset.layout
    said = dataset.settings.get("import", {})
    roles = dataset.account["variables"] if dataset.account else {}
    return {
        "name": dataset.name,
        "fingerprint": training_fingerprint(dataset),
        "imported": dataset.imported,
        "geometry": layout.grid.geometry,
        "axes": list(layout.grid.axes),
        "mesh": layout.grid.mesh,
        "fields": layout.fields,
        **{kind: list(getattr(layout, kind)) for kind in DRIVERS},
        "vectors": list(map(list, layout.vectors)),
        "periodic": layout.grid.own_periodic,
        "own_meshes": layout.own_meshes,
        "survey": dataset.is_survey,
        "moving": layout.moving,
        "categories": dataset.settings.get("categories", {}),
        "withheld": bool(dataset.withheld.any()),
        "clock": layout.clock._asdict(),
        "frame_interval": layout.frame_interval,
        "horizon": dataset.horizon,
        "cell_means": dataset.settings.get("generate", {}).get("pool", 1) > 1,
        "import": {key: said[key] for key in RECALLED if said.get(key)},
        "units": dataset.settings.get("units", {}),
        "levels": dataset.settings.get("levels", {}),
        "grid_mapping": dataset.settings.get("grid_mapping", {}),
        "masks": [name for name, role in roles.items() if role == "mask"],
        "signed_longitudes": dataset.settings.get("signed_longitudes", False),
    }


def training_fingerprint(dataset: Dataset) -> dict[str, str]:
    """More test trajectories leave it unchanged, unless the fit learns from them too."""
    return {
        split: value for split, value in (dataset.fingerprint or {}).items() if split != "test" or dataset.view.all_data
    }


def _crs_of(about: Tree) -> Crs | None:
    return Crs.of(about["axes"], about["units"], about.get("grid_mapping", {}))


def _kind(about: Tree) -> str:
    names = [name for kind in DRIVERS for name in sorted(about[kind])]
    given = f", given {', '.join(names)}," if names else ""
    axes = ", ".join(axis + (" periodic" if axis in about["periodic"] else "") for axis in about["axes"])
    steady = ("steady " if about["horizon"] == 1 else "") + "a survey of " * about["survey"]
    return f"{steady}{', '.join(sorted(about['fields']))}{given} on the {about['geometry']} ({axes})"
