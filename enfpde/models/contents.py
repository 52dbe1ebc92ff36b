"""The arrays in a run's folder, as the objects that they make up."""

from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from enfpde.baselines import BASELINES
from enfpde.baselines.base import AbstractBaseline
from enfpde.data.dataset import Dataset
from enfpde.data.statistics import Statistics
from enfpde.geometry.base import AbstractGeometry
from enfpde.geometry.grid import Grid
from enfpde.geometry.symmetries import geometry_of
from enfpde.inference.forecaster import ModelForecaster
from enfpde.inference.hedge import Hedge
from enfpde.inference.model import AbstractModel
from enfpde.inference.normaliser import Normaliser
from enfpde.inference.uncertainty import Calibration
from enfpde.inference.world import World
from enfpde.models.registry import MODELS
from enfpde.settings import Tree
from enfpde.training.checkpoints import load_leaves, save_leaves, stored_branches
from enfpde.workspace.runs import Run, write_record

STATISTICS, BASELINE_WEIGHTS = "statistics.npz", "baselines.npz"


class Weights(NamedTuple):
    model: AbstractModel
    hedge: Hedge | None
    calibration: Calibration


class Contents:
    def __init__(self, run: Run) -> None:
        self.run, about = run, run.dataset
        self.statistics = stored = load_leaves(run.path / STATISTICS, Statistics.empty(len(about["axes"])))
        self.grid = Grid(about["geometry"], dict(zip(about["axes"], stored.axes, strict=True)), about["mesh"])
        self.geometry = geometry_of(self.grid, run.settings["symmetry"])
        world = World(self.geometry.domain, self.grid, stored.climate, about["frame_interval"])
        self.normaliser = Normaliser(world, stored.scaling, stored.parameters, stored.static)

    @classmethod
    def start(cls, folder: Path, settings: Tree, dataset: Dataset, geometry: AbstractGeometry) -> None:
        """Write all that precedes training."""
        write_record(folder, settings, dataset)
        save_leaves(folder / STATISTICS, Statistics.of(dataset, geometry.invariant_axis, settings["anomalies"]))
        world = cls(Run(folder)).normaliser.world
        save_leaves(folder / BASELINE_WEIGHTS, {name: kind.learn(world, dataset) for name, kind in BASELINES.items()})

    @cached_property
    def baselines(self) -> dict[str, AbstractBaseline]:
        """Without those that learn and are newer than the run."""
        path, empty = (
            self.run.path / BASELINE_WEIGHTS,
            {name: kind(self.normaliser.world) for name, kind in BASELINES.items()},
        )
        known = stored_branches(path)
        usable = {name: each for name, each in empty.items() if name in known or not jax.tree.leaves(each)}
        return usable | load_leaves(path, usable)

    @cached_property
    def forecaster(self) -> ModelForecaster:
        settings, sizes = self.run.settings, self.normaliser.sizes
        name, hedge = settings["model"], Hedge.empty() if settings["hedge"] else None
        model = MODELS[name].empty(MODELS[name].settings.parse(settings[name], f"fit.{name}"), self.geometry, sizes)
        return self.forecaster_with(load_leaves(self.run.weights, Weights(model, hedge, Calibration.none(1))))

    def forecaster_with(self, weights: Weights) -> ModelForecaster:
        declared = [self.run.settings["bounds"].get(field, {}) for field in self.run.dataset["fields"]]
        bounds = np.array([[bound.get("min", -np.inf), bound.get("max", np.inf)] for bound in declared])
        return ModelForecaster(weights.model, self.normaliser, weights.hedge, weights.calibration, bounds.T)
