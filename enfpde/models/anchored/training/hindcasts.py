"""Forecasts of a network from whole frames of train or val, from which its errors are measured."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int
from scipy.spatial import KDTree

from enfpde.data.observations import Observations
from enfpde.data.sparsity import observe
from enfpde.geometry.kriging import Stencil
from enfpde.geometry.regridding import SAME_POINT
from enfpde.inference import stepping
from enfpde.inference.ensemble.belief import Belief
from enfpde.inference.ensemble.decoding import mean_at
from enfpde.inference.ensemble.error_head import ErrorHead
from enfpde.inference.ensemble.filtering import AbstractNetworkModel
from enfpde.inference.ensemble.process import AbstractProcess
from enfpde.inference.ensemble.sites import EnsembleSites
from enfpde.inference.ensemble.units import Units
from enfpde.inference.model import Forcing
from enfpde.inference.programs import compiled
from enfpde.models.anchored.training.survey import MAX_FRAMES, TrainingSummary
from enfpde.models.data import TrainingData

WINDOWS = (4, 160)  # as many as hold `OBSERVED_POINTS`, within these
OBSERVED_POINTS = 2**20  # in all the starts, which bounds the time
SCORED_VALUES = 2**18  # points at all leads of all windows, times the nodes around each


class Hindcasts(NamedTuple):
    """The errors of forecasts at some points, in scaled units, and what the error head would have known there."""

    errors: Float[np.ndarray, "windows leads points channels"]  # NaN where there is no truth
    variability: Float[np.ndarray, "windows 1 points channels"]
    features: Float[np.ndarray, "windows leads points nodes features"]  # of the nearest nodes
    weights: Float[np.ndarray, "windows 1 points nodes"]  # of those


class Trace(NamedTuple):
    """One forecast at the probes."""

    anomalies: Float[ArrayLike, "leads probes channels"]  # scaled
    values: Float[ArrayLike, "leads probes channels"]  # in the dataset's units
    features: Float[ArrayLike, "leads points nodes features"]  # of the nodes that are nearest to the scored probes
    has_strayed: Bool[ArrayLike, " leads"]  # so far beyond the training range that it gives way to the climate


class Hindcaster:
    """It runs the model's dynamics alone: with no members, and no blend with the climate."""

    def __init__(self, model: AbstractNetworkModel, data: TrainingData, survey: TrainingSummary) -> None:
        self.length = min(data.dataset.window, MAX_FRAMES)
        self._data = data
        self._probes = survey.probes
        self._filter = model.forecaster(data.normaliser)
        self.process = self._filter.assimilator.process
        ((self._sites, _),) = self._filter.assimilator.sites(data.grid.coordinates[survey.probes])

        nodes = KDTree(model.nodes)
        rank = data.geometry.domain.rank
        places = data.geometry.domain.places(data.grid.coordinates)
        variability = data.normaliser.variability()
        self._variability = variability[survey.probes]
        are_nodes = nodes.query(places[survey.probes])[0].max() <= SAME_POINT
        self._nearest_nodes = Stencil.by_inverse_distance(nodes, places[survey.probes], 1 if are_nodes else 2**rank)
        neighbours = nodes.query(model.nodes, range(1, min(2 * rank + 1, nodes.n) + 1))[1].astype(np.int32)
        at_nodes = variability[data.support[KDTree(places[data.support]).query(model.nodes)[1]]]
        self.untrained_head = ErrorHead.none()._replace(neighbours=neighbours, variability=at_nodes)

        self._windows = int(np.clip(OBSERVED_POINTS // len(data.points), *WINDOWS))
        values = self._windows * self.length * self._nearest_nodes.near.shape[1]
        self._scored = int(np.clip(SCORED_VALUES // values, 1, len(survey.probes) // 2))

    def hindcast(self, split_name: str) -> Hindcasts | None:
        """Return forecasts from windows all over a split, or None if it has no frame to start from."""
        dataset = self._data.dataset
        rng = np.random.default_rng(0)
        split = dataset.splits[split_name]
        spread = self._data.normaliser.scaling.spread
        found = []
        # Most forecasts of a simulation begin at its initial state, which is often unlike any later frame.
        for window in dataset.windows(split_name, self.length).spread_with_starts(self._windows):
            truth = split.read_window(window)
            if np.isfinite(truth[0]).any():
                scored = rng.permutation(len(self._probes) // 2)[: self._scored]
                steps = np.diff(window.times, prepend=window.times[0]) / self._data.normaliser.study_area.frame_interval
                trace = self._run(observe(split, window, truth[0], 1.0), steps, scored)
                errors = (trace.values - truth[:, self._probes])[:, scored] / spread
                weights = self._nearest_nodes.weights[None, scored]
                found.append((errors, self._variability[None, scored], trace.features, weights))
        return Hindcasts(*map(np.stack, zip(*found, strict=True))) if found else None

    def run_freely(self, starts: int, frames_apart: int) -> list[Trace]:
        """Return forecasts from frames of val, at `length` leads that are so many frames apart.

        A forcing is not known so far ahead, and stays at its mean.
        """
        dataset = self._data.dataset
        split = dataset.splits["val"]
        runs = []
        steps = np.minimum(np.arange(self.length), 1) * frames_apart
        for window in dataset.windows("val", self.length).spread(starts):
            first = split.read_window(window)[0]
            if np.isfinite(first).any():
                readings = observe(split, window, first, 1.0)
                unforced = readings._replace(conditions=readings.conditions._replace(forcing=None))
                runs.append(self._run(unforced, steps, np.arange(self._scored)))
        return runs

    def _run(
        self, readings: Observations, steps: Float[np.ndarray, " leads"], scored: Int[np.ndarray, " scored"]
    ) -> Trace:
        analysis = self._filter.analyse(readings)
        assimilator = self._filter.assimilator
        start = analysis.beliefs[-1].without_patterns()
        trace = _trace(
            self.process,
            assimilator.units,
            self.untrained_head,
            start,
            analysis.forcing,
            self._sites,
            self._nearest_nodes.near[scored],
            jnp.asarray(steps, float),
        )
        count = len(self._probes)
        trace = jax.device_get(trace)
        return trace._replace(anomalies=trace.anomalies[:, :count], values=trace.values[:, :count])


@compiled
def _trace(
    process: AbstractProcess,
    units: Units,
    head: ErrorHead,
    start: Belief,
    forcing: Forcing | None,
    sites: EnsembleSites,
    nodes: Int[Array, "points nodes"],
    steps: Float[Array, " leads"],
) -> Trace:
    def step(last: tuple[Belief, Forcing | None], frames: Array) -> tuple[tuple, Trace]:
        later, settled = stepping.advance(process, last[0], frames, last[1], True)
        anomalies = mean_at(process, settled, sites)
        features = head.features(process.by_node(settled.state), settled.activity, settled.age)[nodes]
        found = Trace(anomalies, units.unscaled(settled, sites, anomalies), features, settled.excursion.rate > 0)
        return (later, last[1] and last[1].later(frames)), found

    return jax.lax.scan(step, (start, forcing), steps)[1]
