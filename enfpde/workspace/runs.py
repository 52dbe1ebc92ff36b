"""A run's folder, as far as it can be read without JAX. docs/formats.md describes it."""

import json
import os
from pathlib import Path

from enfpde import __version__
from enfpde.data.clock import Clock
from enfpde.data.dataset import Dataset
from enfpde.errors import InputError
from enfpde.settings import Tree
from enfpde.workspace.migrations import FORMAT_VERSION, migrated
from enfpde.workspace.staging import read_json, write_json

REPORT = (
    "report.json",
    "report.html",
    "report.csv",
    "report.md",
    "forecast.png",
    "forecast-0.*.png",
    "forecast-*e-[0-9][0-9].png",
)
ENTRIES = (  # that enfpde writes into a run's folder
    *("run.json", "log.json", "cost.json", "scores.json", "checkpoints"),
    *("statistics.npz", "baselines.npz", "seen.npz", "weights.npz"),
    *(folder + name for folder in ("", "reports/*/") for name in REPORT),
)


class Run:
    def __init__(self, path: Path) -> None:
        self.path, self.name = path, path.name
        try:
            record = json.loads((path / "run.json").read_bytes())
            if record["format_version"] > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer enfpde. Upgrade enfpde to open it.")
            self._record = record = migrated(record)
            self.settings: Tree = record["fit"]
            self.dataset: Tree = record["dataset"]
            self.ranges: Tree = record["ranges"]
            self.baselines: list[str] = record["baselines"]
            self.clock = Clock(**self.dataset["clock"])
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} is not an enfpde run, or is damaged ({error}). Name another, or fit again with --overwrite."
            ) from None

    @staticmethod
    def lies_at(path: Path) -> bool:
        """Whether enfpde made the folder, be it damaged since."""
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
        """Its rank among the runs that were finished beside it, and the time, which only breaks ties."""
        return (self._record["rank"], self.weights.stat().st_mtime) if self.weights.exists() else None

    def set_rank(self, rank: int) -> None:
        self._record["rank"] = rank
        write_json(self.path / "run.json", self._record)

    @property
    def log(self) -> list[Tree]:
        return read_json(self.path / "log.json", [])

    @property
    def cost(self) -> Tree:
        return read_json(self.path / "cost.json", {})

    @property
    def progress(self) -> str:
        return "{phase}, step {step} of {steps}".format(**self.log[-1]) if self.log else "just started"

    def was_fitted_on(self, dataset: Dataset) -> bool:
        return training_fingerprint(dataset) == self.dataset["fingerprint"]

    def aligned(self, dataset: Dataset, remedy: str) -> Dataset:
        """With its fields and drivers in the run's order. Data of another kind than it was fitted on is refused."""
        found, expected = _kind(describe_dataset(dataset)), _kind(self.dataset)
        if found != expected:
            raise InputError(f"{self.name} forecasts {expected}, but {dataset.name} holds {found}. {remedy}")
        return dataset.in_order(*(self.dataset[key] for key in ("fields", "parameters", "static")))


def new_record(home: Path, settings: Tree, dataset: Dataset) -> Tree:
    """The `run.json` of a run whose folder will be `home`, before anything is learned."""
    about = describe_dataset(dataset) | {"path": os.path.relpath(dataset.path.resolve(), home.resolve())}
    record = {"format_version": FORMAT_VERSION, "enfpde": __version__, "rank": 0}
    return record | {"fit": settings, "dataset": about, "baselines": []}


def describe_dataset(dataset: Dataset) -> Tree:
    layout = dataset.layout
    return {
        "name": dataset.name,
        "fingerprint": training_fingerprint(dataset),
        "geometry": layout.grid.geometry,
        "axes": list(layout.grid.axes),
        "mesh": layout.grid.mesh,
        "fields": layout.fields,
        "parameters": list(layout.parameters),
        "static": list(layout.static),
        "clock": layout.clock._asdict(),
        "frame_interval": layout.frame_interval,
        "horizon": dataset.horizon,
        "cell_means": dataset.settings.get("generate", {}).get("pool", 1) > 1,
        "import": {key: dataset.settings.get("import", {}).get(key) for key in ("dims", "select")},
        "signed_longitudes": dataset.settings.get("signed_longitudes", False),
    }


def training_fingerprint(dataset: Dataset) -> dict[str, str]:
    """More test trajectories leave it unchanged."""
    return {split: value for split, value in (dataset.fingerprint or {}).items() if split != "test"}


def _kind(about: Tree) -> str:
    given = f", given {', '.join(names)}," if (names := sorted(about["parameters"]) + sorted(about["static"])) else ""
    return f"{', '.join(sorted(about['fields']))}{given} on the {about['geometry']} ({', '.join(about['axes'])})"
