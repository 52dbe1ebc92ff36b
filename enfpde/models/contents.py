"""The arrays in a run's folder, as the objects that they make up."""

from functools import cached_property
from pathlib import Path

import numpy as np

from enfpde.baselines import BASELINES
from enfpde.baselines.base import AbstractBaseline, Lesson
from enfpde.console import notice
from enfpde.data.dataset import Dataset
from enfpde.data.ranges import survey
from enfpde.data.seen import SeenFrames
from enfpde.data.statistics import Statistics
from enfpde.data.thinning import write_thinned
from enfpde.errors import InputError
from enfpde.geometry.grid import Grid
from enfpde.geometry.symmetries import geometry_of
from enfpde.inference.forecaster import AbstractForecaster, Bounds
from enfpde.inference.normaliser import Normaliser
from enfpde.inference.world import World
from enfpde.models.base import FRAME_VALUES
from enfpde.models.registry import MODELS
from enfpde.settings import Tree
from enfpde.training.checkpoints import load_leaves, opened, save_leaves
from enfpde.workspace.records import write_record
from enfpde.workspace.runs import Run
from enfpde.workspace.shelves import Workspace
from enfpde.workspace.staging import staged

STATISTICS, BASELINE_WEIGHTS, SEEN = "statistics.npz", "baselines.npz", "seen.npz"


class Contents:
    def __init__(self, run: Run) -> None:
        self.run, about = run, run.dataset
        self.statistics = stored = load_leaves(run.path / STATISTICS, Statistics.empty(len(about["axes"])))
        self.grid = Grid(about["geometry"], dict(zip(about["axes"], stored.axes, strict=True)), about["mesh"])
        self.geometry = geometry_of(self.grid, run.settings["symmetry"])
        world = World(self.geometry.domain, self.grid, stored.climate, about["frame_interval"], about["cell_means"])
        self.normaliser = Normaliser(world, stored.scaling, stored.parameters, stored.static)

    @classmethod
    def start(cls, folder: Path, record: Tree, dataset: Dataset, inherited: SeenFrames) -> None:
        """Write all that precedes training."""
        save_leaves(folder / SEEN, SeenFrames.of(dataset).joined(inherited))
        write_record(folder, record := record | {"ranges": (ranges := survey(dataset))._asdict()})
        dataset = dataset.within(ranges.plausible)
        axis = geometry_of(dataset.layout.grid, record["fit"]["symmetry"]).invariant_axis
        save_leaves(folder / STATISTICS, Statistics.of(dataset, axis, record["fit"]["anomalies"]))
        contents = cls(Run(folder))
        whole = Lesson(contents.normaliser.world, dataset)
        thinned = contents.thinned(whole, FRAME_VALUES)
        baselines = {name: learned for name, kind in BASELINES.items() if (learned := kind.learn(whole, thinned))}
        save_leaves(folder / BASELINE_WEIGHTS, baselines)
        write_record(folder, record | {"baselines": list(baselines)})

    def require_intact(self) -> None:
        """Every array of a finished run."""
        for path in (self.run.weights, self.run.path / BASELINE_WEIGHTS, *self.run.path.glob(SEEN)):
            with opened(path):
                pass

    def thinned(self, whole: Lesson, values: float) -> Lesson:
        """With about so many values in a frame, at most. The copy lies among the checkpoints."""
        if values >= whole.world.climate.mean.size:
            return whole
        points = int(values) // len(whole.dataset.layout.fields)
        if not (path := self.run.checkpoints / f"{points}-points.zarr").exists():
            with staged(path) as draft:
                write_thinned(whole.dataset, points, draft)
        return Lesson(whole.world.thinned(points), Dataset(path))

    @cached_property
    def baselines(self) -> dict[str, AbstractBaseline]:
        empty = {name: BASELINES[name](self.normaliser.world) for name in self.run.baselines}
        return empty | load_leaves(self.run.path / BASELINE_WEIGHTS, empty)  # in the order of the first

    def seen_frames(self, grid: Grid, workspace: Workspace) -> SeenFrames:
        """Those that the run, or one that it started from, has learned from, as they bear on data at `grid`."""
        if (self.run.path / SEEN).exists():
            seen = load_leaves(self.run.path / SEEN, SeenFrames.none())
        else:  # format version 1 did not record them
            try:
                seen = SeenFrames.of(workspace.dataset_of(self.run))
            except InputError:
                notice(f"Without its dataset, the frames that {self.run.name} trained on are unknown.", "yellow")
                return SeenFrames.none()
        return seen if self.grid.contains(grid.coordinates).any() else seen.elsewhere()

    @cached_property
    def forecaster(self) -> AbstractForecaster:
        kind, name = MODELS[self.run.settings["model"]], self.run.settings["model"]
        settings = kind.settings.parse(self.run.settings[name], f"fit.{name}")
        with opened(self.run.weights) as stored:
            model = kind.load(settings, self.geometry, self.normaliser, stored)
        return model.forecaster(self.normaliser, self.bounds)

    @property
    def bounds(self) -> Bounds:
        stated, natural = self.run.settings["bounds"], self.run.ranges["natural"]
        declared: list[Tree] = [  # an empty table frees a field
            {} if stated.get(field) == {} else natural.get(field, {}) | stated.get(field, {})
            for field in self.run.dataset["fields"]
        ]
        return np.array([[bound.get("min", -np.inf), bound.get("max", np.inf)] for bound in declared]).T
