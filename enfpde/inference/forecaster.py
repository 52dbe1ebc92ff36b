"""A model as a forecaster: in the dataset's units, hedged, with calibrated error bars and within bounds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, PyTree

from enfpde.forecaster import Coordinates, Forecast, Leads, Observations
from enfpde.geometry.interpolation import interpolate
from enfpde.inference.binning import bin_in_time
from enfpde.inference.hedge import Hedge, Outlook
from enfpde.inference.model import AbstractModel, Drivers, Snapshot
from enfpde.inference.normaliser import Normaliser
from enfpde.inference.uncertainty import Calibration


class Analysis(NamedTuple):
    """The best knowledge of one snapshot."""

    readings: Observations
    lead: float
    state: PyTree
    drivers: Drivers


@dataclass(frozen=True, eq=False)
class ModelForecaster:
    model: AbstractModel
    normaliser: Normaliser
    hedge: Hedge | None
    calibration: Calibration
    bounds: Float[np.ndarray, "2 channels"]
    error_bars: bool = True

    def forecast(self, observations: Observations, leads: Leads, at: Coordinates) -> Forecast:
        """Each lead is forecast from the last moment before it."""
        analyses, (distinct, order) = self.analyse(observations), np.unique(leads, return_inverse=True)
        cuts = np.searchsorted(distinct, [analysis.lead - 1e-6 * self._interval for analysis in analyses[1:]])
        parts = [
            self._onward(analysis, np.maximum(part - analysis.lead, 0) / self._interval, at)
            for analysis, part in zip(analyses, np.split(distinct, cuts), strict=True)
            if len(part)
        ]
        means, stds = zip(*parts, strict=True)
        std = None if stds[0] is None else np.concatenate(stds)[order]
        return Forecast(np.concatenate(means)[order].clip(*self.bounds), std)

    def analyse(self, observations: Observations) -> list[Analysis]:
        groups = bin_in_time(observations, self._interval)
        leads: Sequence[float] = [float(group.leads.mean()) for group in groups]
        times = [(lead - leads[0]) / self._interval for lead in leads]
        drivers = self.normaliser.drivers(self.model, observations.conditions, observations.start + leads[0])
        snapshots = list(map(Snapshot, times, map(self.normaliser.sample, groups)))
        states = self.model.assimilate(snapshots, drivers, self.error_bars)
        return list(map(Analysis, groups, leads, states, map(drivers.later, times)))

    def outlook(self, analysis: Analysis, times: Float[np.ndarray, " times"], at: Coordinates) -> Outlook:
        """`times` are frames since the analysis, ascending."""
        normaliser, world, readings = self.normaliser, self.normaliser.world, analysis.readings
        clock = readings.start + analysis.lead + self._interval * np.append(0, times)

        def predict(
            times: Float[np.ndarray, " times"], at: Coordinates
        ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
            mean, spread = self.model.predict(analysis.state, analysis.drivers, times.round(6), normaliser.embed(at))
            usual = world.climate_at(at).frames(clock[: len(times)])
            return usual, normaliser.to_anomalies(mean, usual, at), spread

        usual, anomalies, spread = predict(np.append(0, times), at)
        missed = np.zeros_like(anomalies[0])
        if self.hedge is not None:
            known = readings.coordinates
            shown = anomalies if np.array_equal(known, at) else predict(np.zeros(1), known)[1]
            residuals = world.anomalies(readings) - shown[0]
            missed = interpolate(
                world.domain, normaliser.embed(known), residuals, normaliser.embed(at), self.hedge.reach
            )
        if spread is not None and normaliser.scaling.anomalies:  # a shrunk prior may be vaguer than the climate itself
            spread = np.minimum(spread, normaliser.unrest(at))
        spread = None if spread is None else spread[1:] * normaliser.scaling.spread
        return Outlook(usual[1:], anomalies[1:], spread, anomalies[0], missed)

    def mean_of(self, outlook: Outlook, times: Float[np.ndarray, " times"]) -> Float[np.ndarray, "times points _"]:
        return outlook.usual + outlook.anomalies if self.hedge is None else self.hedge.blend(outlook, times)

    @property
    def _interval(self) -> float:
        return self.normaliser.world.frame_interval

    def _onward(self, analysis: Analysis, times: Float[np.ndarray, " times"], at: Coordinates) -> Forecast:
        outlook, scale = self.outlook(analysis, times, at), self.normaliser.scaling.spread
        if outlook.spread is None:
            return Forecast(self.mean_of(outlook, times))
        std = self.calibration.std(times, outlook.spread / scale, self.normaliser.unrest(at)[None])
        return Forecast(self.mean_of(outlook, times), scale * std)
