"""A model as a forecaster: in the dataset's units, hedged, with calibrated error bars and within bounds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, PyTree

from enfpde.forecaster import Coordinates, Forecast, Leads, Observations
from enfpde.geometry.interpolation import interpolate
from enfpde.inference.hedge import Hedge, Outlook
from enfpde.inference.model import AbstractModel, Drivers, Moment
from enfpde.inference.moments import moments_of
from enfpde.inference.normaliser import Lens
from enfpde.inference.uncertainty import Calibration


class Analysis(NamedTuple):
    """The best knowledge of one moment."""

    readings: Observations
    lead: float
    state: PyTree
    drivers: Drivers


@dataclass(frozen=True, eq=False)
class ModelForecaster:
    model: AbstractModel
    lens: Lens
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
        groups = moments_of(observations, self._interval)
        leads: Sequence[float] = [float(group.leads.mean()) for group in groups]
        times = [(lead - leads[0]) / self._interval for lead in leads]
        drivers = self.lens.drivers(self.model, observations.conditions, observations.start + leads[0])
        moments = list(map(Moment, times, map(self.lens.sample, groups)))
        states = self.model.assimilate(moments, drivers, self.error_bars)
        return list(map(Analysis, groups, leads, states, map(drivers.later, times)))

    def outlook(self, analysis: Analysis, times: Float[np.ndarray, " times"], at: Coordinates) -> Outlook:
        """`times` are frames since the analysis, ascending."""
        lens, world, readings = self.lens, self.lens.world, analysis.readings
        clock = readings.start + analysis.lead + self._interval * np.append(0, times)

        def predict(
            times: Float[np.ndarray, " times"], at: Coordinates
        ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
            mean, spread = self.model.predict(analysis.state, analysis.drivers, times.round(6), lens.embed(at))
            usual = world.climate_at(at).frames(clock[: len(times)])
            return usual, lens.to_anomalies(mean, usual, at), spread

        usual, anomalies, spread = predict(np.append(0, times), at)
        missed = np.zeros_like(anomalies[0])
        if self.hedge is not None:
            known = readings.coordinates
            shown = anomalies if np.array_equal(known, at) else predict(np.zeros(1), known)[1]
            residuals = world.anomalies(readings) - shown[0]
            missed = interpolate(world.domain, lens.embed(known), residuals, lens.embed(at), self.hedge.reach)
        if spread is not None and lens.scaling.anomalies:  # a shrunk prior may be vaguer than the climate itself
            spread = np.minimum(spread, lens.unrest(at))
        spread = None if spread is None else spread[1:] * lens.scaling.spread
        return Outlook(usual[1:], anomalies[1:], spread, anomalies[0], missed)

    def mean_of(self, outlook: Outlook, times: Float[np.ndarray, " times"]) -> Float[np.ndarray, "times points _"]:
        return outlook.usual + outlook.anomalies if self.hedge is None else self.hedge.blend(outlook, times)

    @property
    def _interval(self) -> float:
        return self.lens.world.frame_interval

    def _onward(self, analysis: Analysis, times: Float[np.ndarray, " times"], at: Coordinates) -> Forecast:
        outlook, scale = self.outlook(analysis, times, at), self.lens.scaling.spread
        if outlook.spread is None:
            return Forecast(self.mean_of(outlook, times))
        std = self.calibration.std(times, outlook.spread / scale, self.lens.unrest(at)[None])
        return Forecast(self.mean_of(outlook, times), scale * std)
