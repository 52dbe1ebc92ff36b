"""The spectra of forecasts and of their errors."""

from typing import Any

import numpy as np
from jaxtyping import Float

from enfpde.data.store import Layout
from enfpde.geometry.spectrum import spectrum
from enfpde.inference.forecast import Forecast
from enfpde.report.metrics import finite_or_none

KINDS = ("truth", "forecast", "error")


class Spectra:
    """The spectra of truth, forecast and error at one frame, averaged over windows.

    Gaps in the truth are filled with its mean.
    """

    def __init__(self, layout: Layout, frame: int) -> None:
        self.layout = layout
        self.frame = frame
        self.windows = 0
        self.total: Any = 0

    def add(self, forecast: Forecast, truth: Float[np.ndarray, "leads points channels"]) -> None:
        known = np.isfinite(truth[self.frame])
        if known.any(axis=0).all() and not self.layout.grid.mesh:
            mean = np.nanmean(truth[self.frame], axis=0, dtype=float)
            true, told = (np.where(known, frames[self.frame], mean) for frames in (truth, forecast.mean))
            self.total += np.array([spectrum(self.layout.grid, frame) for frame in (true, told, told - true)])
            self.windows += 1

    def summary(self) -> dict[str, Any]:
        if self.windows == 0:
            return {}
        by_field = zip(self.layout.fields, np.moveaxis(self.total / self.windows, -1, 0), strict=True)
        return {"channels": {field: {"spectra": _named(*powers)} for field, powers in by_field}}


def _named(*powers: np.ndarray) -> dict[str, list[float | None]]:
    return {kind: list(map(finite_or_none, power)) for kind, power in zip(KINDS, powers, strict=True)}
