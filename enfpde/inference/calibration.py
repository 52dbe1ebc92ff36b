"""What val decides once the weights are fixed: how far to trust the model, and the size of its error bars."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil

import numpy as np
from jaxtyping import Float

from enfpde.data.damping import Damping
from enfpde.data.dataset import Dataset
from enfpde.data.sparsity import SPARSE, observe
from enfpde.forecaster import HALF_WIDTH_90, Frames
from enfpde.geometry.interpolation import typical_spacing
from enfpde.inference.forecaster import ModelForecaster
from enfpde.inference.hedge import Hedge, Outlook
from enfpde.inference.trust import earned_trust
from enfpde.inference.uncertainty import Calibration

WINDOWS = 48
FEWEST_WINDOWS = 4
OBSERVED_POINTS = 2**22  # over all windows: a large field holds many samples in few of them
POINTS = 2048
MAX_FRAMES = 64
REACHES = (0.5, 1, 2, 4, 16)  # in the grid's spacings
INFLATIONS = np.geomspace(0.25, 8, 41)


@dataclass
class Calibrator:
    dataset: Dataset

    def hedge(self, forecaster: ModelForecaster, damping: Damping) -> Hedge:
        reach = self._best_reach(forecaster)
        forecaster, length = replace(forecaster, hedge=Hedge.empty(reach), error_bars=False), len(damping.factors)
        cases = self._cases(forecaster, "train", length)
        left = ((outlook.missed[None], truth - outlook.usual - outlook.anomalies) for outlook, truth in cases)
        hedge = Hedge(damping, Damping.fitted(left, self._weights), np.zeros(0), reach)

        sums = []
        for outlook, truth in self._cases(forecaster, "val", length):
            damped, modelled = hedge.candidates(outlook, np.arange(length, dtype=float))
            predicted, actual = modelled - damped, truth - outlook.usual - damped
            terms = predicted * actual, predicted**2 * np.isfinite(actual), actual**2
            sums.append([np.nansum(self._weights[:, None] * term, axis=1) for term in terms])
        products, predicted_squares, actual_squares = np.swapaxes(sums, 0, 1)
        return hedge._replace(
            trust=earned_trust(products, predicted_squares, actual_squares, len(self.dataset.windows("val", 2)))
        )

    def error_bars(self, forecaster: ModelForecaster) -> Calibration:
        """Whole starts give the model's own error. Sparse ones then give the weight of the ensemble's spread."""
        times = np.arange(min(self.dataset.window, MAX_FRAMES), dtype=float)
        if next(self._cases(forecaster, "val", len(times)))[0].spread is None:
            return forecaster.calibration
        unrest = forecaster.normaliser.unrest(self._at)[None]
        cases = self._cases(replace(forecaster, error_bars=False), "val", len(times))
        misses = np.array([_misses(forecaster, *case) for case in cases])
        seen = np.isfinite(misses).any(axis=(0, 2)).all(axis=1)
        model_error = np.nanquantile(misses[:, seen] / unrest, 0.9, axis=(0, 2)) / HALF_WIDTH_90
        cases = self._cases(forecaster, "val", len(times), SPARSE)
        pairs = [(_misses(forecaster, *case), case[0].spread / forecaster.normaliser.scaling.spread) for case in cases]
        misses, spreads = np.swapaxes(np.array(pairs, np.float32), 0, 1)

        def miscoverage(calibration: Calibration) -> float:
            covered = misses <= HALF_WIDTH_90 * calibration.std(times, spreads, unrest)
            return abs(covered.sum() / np.isfinite(misses).sum() - 0.9)

        return min((Calibration(times[seen], model_error, float(factor)) for factor in INFLATIONS), key=miscoverage)

    def _best_reach(self, forecaster: ModelForecaster) -> float:
        world = forecaster.normaliser.world
        spacing = typical_spacing(world.domain, forecaster.normaliser.embed(world.grid.coordinates))

        def error(reach: float) -> float:
            trial = replace(forecaster, hedge=Hedge.empty(reach), error_bars=False)
            cases = self._cases(trial, "val", 1, SPARSE, share=1 / 6)
            return sum(np.nansum((each.usual + each.start + each.missed - truth) ** 2) for each, truth in cases)

        return min((spacing * factor for factor in REACHES), key=error)

    def _cases(
        self, forecaster: ModelForecaster, name: str, length: int, fraction: float = 1.0, share: float = 1.0
    ) -> Iterator[tuple[Outlook, Frames]]:
        """Outlooks from the first frames of windows, and the truth."""
        split, interval = self.dataset.splits[name], self.dataset.layout.frame_interval
        affordable = np.clip(OBSERVED_POINTS / len(split.layout.grid.coordinates), FEWEST_WINDOWS, WINDOWS)
        for window in self.dataset.windows(name, length).spread(ceil(share * affordable)):
            truth = split.read_window(window)
            if np.isfinite(truth[0]).any():
                (analysis,) = forecaster.analyse(observe(split, window, truth[0], fraction))
                times = (window.times - window.times[0]) / interval
                yield forecaster.outlook(analysis, times, self._at), truth[:, self._scored]

    @cached_property
    def _scored(self) -> np.ndarray:
        return np.sort(np.random.default_rng(0).permutation(len(self.dataset.layout.grid.coordinates))[:POINTS])

    @property
    def _at(self) -> Float[np.ndarray, "points axes"]:
        return self.dataset.layout.grid.coordinates[self._scored]

    @property
    def _weights(self) -> Float[np.ndarray, " points"]:
        return self.dataset.layout.grid.weights[self._scored]


def _misses(forecaster: ModelForecaster, outlook: Outlook, truth: Frames) -> Frames:
    mean = forecaster.mean_of(outlook, np.arange(len(truth), dtype=float))
    return (abs(mean - truth) / forecaster.normaliser.scaling.spread).astype(np.float32)
