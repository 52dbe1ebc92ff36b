"""The arrays in a run's folder, as the objects that they make up."""

import json
from collections import ChainMap
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from enfpde.baselines import BASELINES
from enfpde.baselines.base import AbstractBaseline, TrainingSet
from enfpde.configuration.settings import Tree
from enfpde.data.climate import Climate
from enfpde.data.covariate_maps import CovariateMap
from enfpde.data.dataset import Dataset
from enfpde.data.fixed_covariates import fixed_covariates
from enfpde.data.observations import Conditions, Leads, Observations
from enfpde.data.ranges import survey
from enfpde.data.scaling import Channels
from enfpde.data.seen import SeenFrames
from enfpde.data.statistics import Statistics
from enfpde.data.thinning import write_thinned
from enfpde.geometry.base import AbstractGeometry
from enfpde.geometry.grid import Coordinates, Grid
from enfpde.geometry.symmetries import geometry_of
from enfpde.geometry.vectors import Lift
from enfpde.inference.distribution import Bounds, Distribution, Transform
from enfpde.inference.filtering import AbstractFilter
from enfpde.inference.forecast import Forecast, Forecaster
from enfpde.inference.forecaster import AbstractForecaster, AbstractModel
from enfpde.inference.normaliser import Normaliser
from enfpde.inference.study_area import StudyArea
from enfpde.messages.console import notice
from enfpde.messages.errors import InputError
from enfpde.models.base import FRAME_VALUES
from enfpde.models.registry import kind_in
from enfpde.training.checkpoints import load_leaves, named_leaves, open_leaves, restore_leaves, save_leaves
from enfpde.workspace.records import write_record
from enfpde.workspace.runs import Run
from enfpde.workspace.shelves import Workspace
from enfpde.workspace.staging import staged

STATISTICS = "statistics.npz"
BASELINE_WEIGHTS = "baselines.npz"
SEEN = "seen.npz"
COVARIATES = "covariates.npz"
MAP_POINTS = {1: 512, 2: 128, 3: 32}  # along the longest side, by the number of axes


class FittedRun:
    """A run, opened: its grid, its statistics, its model and its baselines."""

    def __init__(self, run: Run) -> None:
        self.run = run
        about = run.dataset
        empty = Statistics.empty(len(about["axes"]))
        with open_leaves(run.path / STATISTICS) as file:  # format version 1 lacks some, which are then empty
            self.statistics = stored = restore_leaves(ChainMap(dict(file), named_leaves(empty)), empty)
        axes = dict(zip(about["axes"], stored.axes, strict=True))
        cells = stored.cells if stored.cells.size else None
        self.grid = Grid(about["geometry"], axes, about["mesh"], tuple(about["periodic"]), cells)
        self.geometry = geometry_of(self.grid, run.settings["symmetry"])
        self.lift = Lift(tuple(about["fields"]), tuple(map(tuple, about["vectors"])), self.grid.curved)
        study_area = StudyArea(
            self.geometry.domain, self.grid, stored.climate, about["frame_interval"], about["cell_means"]
        )
        drivers = stored.parameters, stored.static, stored.forcing, stored.forcing_fields
        self.normaliser = Normaliser(
            study_area, stored.scaling, *drivers, _turning(self.lift, self.geometry), self._parameter_range()
        )

    @classmethod
    def start(cls, folder: Path, record: Tree, dataset: Dataset, inherited: SeenFrames) -> None:
        """Write all that precedes training: the record, the statistics, the fixed covariates and the baselines."""
        save_leaves(folder / SEEN, SeenFrames.of(dataset).joined(inherited))
        ranges = survey(dataset)
        record = record | {"ranges": ranges._asdict()}
        write_record(folder, record)

        geometry = geometry_of(dataset.layout.grid, record["fit"]["symmetry"])
        vectors = _turning(dataset.layout.lift, geometry)
        dataset = dataset.for_training(ranges.plausible)
        statistics = Statistics.of(dataset, geometry.invariant_axis, record["fit"]["anomalies"], vectors)
        save_leaves(folder / STATISTICS, statistics)
        if dataset.layout.covariates:
            stored = [each.stored() for each in fixed_covariates(dataset)]
            about = np.array(json.dumps([about for about, _ in stored]))
            save_leaves(folder / COVARIATES, {"about": about, "maps": [arrays for _, arrays in stored]})

        baselines = cls(Run(folder))._learn_baselines(dataset)
        save_leaves(folder / BASELINE_WEIGHTS, baselines)
        write_record(folder, record | {"baselines": list(baselines)})

    def _learn_baselines(self, dataset: Dataset) -> dict[str, AbstractBaseline]:
        """Fit each baseline that applies to the dataset."""
        kinds = {
            name: kind
            for name, kind in BASELINES.items()
            if dataset.steady in kind.steady and (dataset.counts["val"] or not kind.needs_val)
        }
        if dataset.is_survey or not kinds:
            return {}
        whole = TrainingSet(self.normaliser.study_area, dataset)
        thinned = self.thinned(whole, FRAME_VALUES)
        learned = {name: kind.learn(whole, thinned) for name, kind in kinds.items()}
        return {name: baseline for name, baseline in learned.items() if baseline}

    def require_intact(self) -> None:
        """Refuse a finished run if any of its arrays is damaged."""
        for path in (
            self.run.weights,
            self.run.path / BASELINE_WEIGHTS,
            *self.run.path.glob(SEEN),
            *self.run.path.glob(COVARIATES),
        ):
            with open_leaves(path):
                pass

    def thinned(self, whole: TrainingSet, values: float) -> TrainingSet:
        """Return the training set with at most about so many values in a frame. The copy lies among the checkpoints."""
        if values >= whole.study_area.climate.mean.size:
            return whole
        points = int(values) // len(whole.dataset.layout.fields)
        if not (path := self.run.checkpoints / f"{points}-points.zarr").exists():
            with staged(path) as draft:
                write_thinned(whole.dataset, points, draft)
        return TrainingSet(whole.study_area.thinned(points), Dataset(path))

    @cached_property
    def baselines(self) -> dict[str, AbstractBaseline]:
        empty = {name: BASELINES[name](self.normaliser.study_area) for name in self.run.baselines}
        return empty | load_leaves(self.run.path / BASELINE_WEIGHTS, empty)  # in the order of the first

    @cached_property
    def covariate_maps(self) -> list[CovariateMap]:
        """The covariates that never change: at the training points, and then on any grids of their own."""
        if not self.run.dataset["covariates"]:
            return []
        with open_leaves(self.run.path / COVARIATES) as file:
            described = enumerate(json.loads(file["about"].item()))
            return [
                CovariateMap.restored(
                    about, {part: file[f"maps.{index}.{part}"] for part in ("values", *about["axes"])}
                )
                for index, about in described
            ]

    def seen_frames(self, grid: Grid, workspace: Workspace) -> SeenFrames:
        """Return the frames that this run, or one that it started from, has learned from, for data on a `grid`."""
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
    def model(self) -> AbstractModel:
        kind = kind_in(self.run)
        name = self.run.settings["model"]
        settings = kind.settings.parse(self.run.settings[name], f"fit.{name}")
        with open_leaves(self.run.weights) as stored:
            return kind.load(settings, self.geometry, self.normaliser, stored, self.run.form)

    @cached_property
    def forecaster(self) -> AbstractForecaster:
        forecaster = self.model.forecaster(self.normaliser, self.bounds)
        if isinstance(forecaster, AbstractFilter):
            return replace(forecaster, quality_control=True, vectors=self.lift.vector_channels)
        return forecaster

    @cached_property
    def map_grid(self) -> Grid:
        """The grid of a forecast that names none. Sensors that move have left no points worth forecasting at."""
        return self.regular_grid(MAP_POINTS[len(self.grid.axes)]) if self.run.dataset["moving"] else self.grid

    def regular_grid(self, points: int) -> Grid:
        return self.within_covariates(self.grid.regular(points))

    def within_covariates(self, grid: Grid) -> Grid:
        """Return a regular grid cut to end where a covariate's own grid does, if that leaves most of it."""
        for covariate in self.covariate_maps:
            if covariate.grid.mesh or len(covariate.grid.axes) != len(grid.axes):
                continue
            covered = covariate.grid.contains(covariate.own_coordinates(list(grid.axes), grid.coordinates))
            if 0.5 < covered.mean() < 1:
                kept = np.nonzero(covered.reshape(grid.shape))
                grid = replace(
                    grid,
                    axes={axis: grid.axes[axis][np.unique(own)] for axis, own in zip(grid.axes, kept, strict=True)},
                )
        return grid

    @property
    def usual_conditions(self) -> Conditions:
        return Conditions(self.statistics.parameters.mean, self.grid.coordinates, self.statistics.usual_static)

    @property
    def seen(self) -> Bounds:
        """The range of each field in the training data. Format version 1 did not record it, and then it has no ends."""
        return _limits(self.run.ranges["seen"].get(name, {}) for name in self.lift.fields)

    def forecast(self, method: Forecaster, observations: Observations, leads: Leads, at: Coordinates) -> Forecast:
        """Forecast with the run's model or one of its baselines. Both the readings and the result are of fields."""
        return self.projected(method.forecast(self.lifted(observations), leads, at), at)

    def projected(self, forecast: Forecast, at: Coordinates) -> Forecast:
        """Return a forecast with the fields in place of the model's channels."""
        if (turning := self.lift.at(at)) is None:
            return forecast
        mean, std, exact = forecast
        if exact is not None:
            own = turning.ties.argmax(axis=0)  # the components of a vector have neither bounds nor a transform
            bounds = None if exact.bounds is None else exact.bounds[:, own]
            transform = exact.transform and Transform(*(part[own] for part in exact.transform))
            exact = Distribution(turning.projected(exact.centre), turning.projected_std(exact.scale), bounds, transform)
        return Forecast(turning.projected(mean), None if std is None else turning.projected_std(std), exact)

    def lifted(self, observations: Observations) -> Observations:
        """Return observations with the model's channels in place of the fields."""
        if (turning := self.lift.at(observations.coordinates)) is None:
            return observations
        std = None if observations.std is None else turning.lifted_std(np.nan_to_num(observations.std))
        sides = None if observations.sides is None else observations.sides[:, turning.ties.argmax(axis=1)]
        return observations._replace(values=turning.lifted(observations.values), std=std, sides=sides)

    @cached_property
    def climate(self) -> Climate:
        """The climate of the fields, whereas `statistics` has that of the model's channels."""
        if (turning := self.lift.at(self.grid.coordinates)) is None:
            return self.statistics.climate
        mean, variance, swing, cycle = self.statistics.climate
        spread = turning.projected_std(np.sqrt(np.nan_to_num(variance))) + 0 * (mean := turning.projected(mean))
        return Climate(mean, spread**2, turning.projected(swing), cycle)

    @property
    def bounds(self) -> Bounds:
        """The bounds of the model's channels. Those of a lifted vector have none."""
        stated = self.run.settings["bounds"]
        natural = self.run.ranges["natural"]
        return _limits(  # an empty table frees a field
            {} if stated.get(field) == {} else natural.get(field, {}) | stated.get(field, {})
            for field in self.lift.channels
        )

    def _parameter_range(self) -> Bounds:
        """Return the range of each parameter. Format version 1 kept none, and gets that of an even distribution."""
        mean, spread = self.statistics.parameters
        seen = self.run.ranges["seen"]
        ends = _limits(seen.get(name, {}) for name in self.run.dataset["parameters"])
        return np.where(np.isfinite(ends), ends, mean + 3**0.5 * np.array([-spread, spread]))


def _limits(each: Iterable[Tree]) -> Bounds:
    return np.reshape([[own.get("min", -np.inf), own.get("max", np.inf)] for own in each], (-1, 2)).T


def _turning(lift: Lift, geometry: AbstractGeometry) -> Channels:
    """Return the vectors that turn with the poses. Where those have no frames, components are plain channels."""
    return tuple(each for each in lift.vector_channels if geometry.oriented and len(each) == geometry.domain.dim)
