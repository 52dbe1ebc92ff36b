"""A run's folder, as far as it can be read without JAX. docs/formats.md describes it."""

import json
import os
from pathlib import Path

from enfpde import __version__
from enfpde.data.clock import Clock
from enfpde.data.dataset import Dataset
from enfpde.errors import InputError
from enfpde.settings import Tree
from enfpde.workspace.staging import read_json, write_json

FORMAT_VERSION = 1


class Run:
    def __init__(self, path: Path) -> None:
        self.path, self.name = path, path.name
        try:
            record = json.loads((path / "run.json").read_bytes())
            if record["format_version"] > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer enfpde. Upgrade enfpde to open it.")
            self.settings: Tree = record["fit"]
            self.dataset: Tree = record["dataset"]
            self.clock = Clock(**self.dataset["clock"])
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} is not an enfpde run, or is damaged ({error}). Name another, or fit again with --overwrite."
            ) from None

    @property
    def weights(self) -> Path:
        """Written last: a run that has it is finished."""
        return self.path / "weights.npz"

    @property
    def finished_at(self) -> float | None:
        return self.weights.stat().st_mtime if self.weights.exists() else None

    @property
    def log(self) -> list[Tree]:
        return read_json(self.path / "log.json", [])

    @property
    def cost(self) -> Tree:
        return read_json(self.path / "cost.json", {})

    @property
    def progress(self) -> str:
        return "{phase}, step {step} of {steps}".format(**self.log[-1]) if self.log else "just started"

    def require_like(self, dataset: Dataset, remedy: str) -> None:
        """Refuse data of another kind than the run was fitted on."""
        found, expected = _kind(describe_dataset(dataset)), _kind(self.dataset)
        if found != expected:
            raise InputError(f"{self.name} forecasts {expected}, but {dataset.name} holds {found}. {remedy}")


def write_record(folder: Path, settings: Tree, dataset: Dataset) -> None:
    about = describe_dataset(dataset) | {"path": os.path.relpath(dataset.path.resolve(), folder.resolve())}
    record = {"format_version": FORMAT_VERSION, "enfpde": __version__, "fit": settings, "dataset": about}
    write_json(folder / "run.json", record)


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
        "import": {key: dataset.settings.get("import", {}).get(key) for key in ("dims", "select")},
        "signed_longitudes": dataset.settings.get("signed_longitudes", False),
    }


def training_fingerprint(dataset: Dataset) -> dict[str, str]:
    """More test trajectories leave it unchanged."""
    return {split: value for split, value in (dataset.fingerprint or {}).items() if split != "test"}


def _kind(about: Tree) -> str:
    given = f", given {', '.join(names)}," if (names := about["parameters"] + about["static"]) else ""
    return f"{', '.join(about['fields'])}{given} on the {about['geometry']} ({', '.join(about['axes'])})"
