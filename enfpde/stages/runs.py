"""A run's folder. docs/formats.md describes it. Only `load_forecaster` needs JAX."""

import json
import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import BadZipFile

import numpy as np

from enfpde import __version__
from enfpde.data.dataset import Dataset
from enfpde.data.grid import AXES, Grid
from enfpde.data.statistics import Climate, Scaling
from enfpde.errors import InputError
from enfpde.files import write_json
from enfpde.settings import Tree

if TYPE_CHECKING:
    from enfpde.model.base import ModelForecaster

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
        except (OSError, KeyError, ValueError) as error:
            raise self._damaged(error) from None

    @property
    def weights(self) -> Path:
        """Written last: a run that has it is finished."""
        return self.path / "weights.npz"

    @property
    def finished_at(self) -> float | None:
        return self.weights.stat().st_mtime if self.weights.exists() else None

    @property
    def log(self) -> list[Tree]:
        path = self.path / "log.json"
        return json.loads(path.read_bytes()) if path.exists() else []

    @property
    def progress(self) -> str:
        return "{phase}, step {step} of {steps}".format(**self.log[-1]) if self.log else "just started"

    @property
    def grid(self) -> Grid:
        geometry = self.dataset["geometry"]
        return Grid(geometry, {axis: self._statistics[axis] for axis in AXES[geometry]})

    @property
    def climate(self) -> Climate:
        return Climate(*(self._statistics[name] for name in Climate._fields))

    @property
    def scaling(self) -> Scaling:
        stored = self._statistics
        return Scaling(int(stored["axis"]), stored["nodes"], stored["profile"], stored["spread"])

    def load_forecaster(self) -> "ModelForecaster":
        from enfpde.geometry import make_geometry
        from enfpde.model.base import ModelForecaster
        from enfpde.training.checkpoints import load_leaves
        from enfpde.training.models import MODELS

        name = self.settings["model"]
        settings = MODELS[name].settings.parse(self.settings[name], f"fit.{name}")
        geometry = make_geometry(self.grid.geometry, self.settings["symmetry"], self.grid.bounds)
        model = load_leaves(self.weights, MODELS[name].empty(settings, geometry, len(self.dataset["fields"])))
        return ModelForecaster(model, self.scaling, self.dataset["frame_interval"])

    @cached_property
    def _statistics(self) -> dict[str, np.ndarray]:
        try:
            with np.load(self.path / "statistics.npz", allow_pickle=False) as stored:
                return dict(stored)
        except (OSError, EOFError, ValueError, BadZipFile) as error:
            raise self._damaged(error) from None

    def _damaged(self, error: Exception) -> InputError:
        return InputError(
            f"{self.path} is not an enfpde run, or is damaged ({error}). Name another, or fit again with --overwrite."
        )


def start_run(folder: Path, settings: Tree, dataset: Dataset, climate: Climate, scaling: Scaling) -> None:
    layout = dataset.layout
    about_dataset = {
        "name": dataset.name,
        "path": os.path.relpath(dataset.path.resolve(), folder.resolve()),
        "fingerprint": training_fingerprint(dataset),
        "geometry": layout.grid.geometry,
        "fields": layout.fields,
        "time_unit": layout.time_unit,
        "frame_interval": dataset.frame_interval,
        "horizon": dataset.horizon,
    }
    record = {
        "format_version": FORMAT_VERSION,
        "enfpde": __version__,
        "fit": settings,
        "dataset": about_dataset,
    }
    write_json(folder / "run.json", record)
    arrays: dict[str, Any] = layout.grid.axes | climate._asdict() | vars(scaling)
    np.savez(folder / "statistics.npz", **arrays)


def training_fingerprint(dataset: Dataset) -> dict[str, str]:
    """More test trajectories leave it unchanged."""
    return {split: value for split, value in (dataset.fingerprint or {}).items() if split != "test"}
