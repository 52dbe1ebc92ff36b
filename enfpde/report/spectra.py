"""How a field's mean square is shared among scales."""

from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import fft

from enfpde.data.store import Layout
from enfpde.forecaster import Forecast
from enfpde.geometry.grid import Grid
from enfpde.report.metrics import finite_or_none

Frame = Float[np.ndarray, "points channels"]

KINDS = ("truth", "forecast", "error")


def wave_number_label(grid: Grid) -> str:
    if "lon" in grid.periodic:
        return "zonal wave number (waves round the axis)"
    return f"wave number ({'' if len(grid.periodic) == 2 else 'half '}waves across the domain)"


def spectrum(grid: Grid, frame: Frame) -> Float[np.ndarray, "wave_numbers channels"]:
    """It sums to the mean square, which on a sphere or in a ball is by area or volume."""
    field, (across, up, *_) = frame.reshape(*grid.shape, -1), grid.shape
    if "lon" in grid.periodic:
        power = abs(fft.fft(field, axis=0, norm="ortho")) ** 2 * grid.weights.reshape(*grid.shape, 1)
        numbers = np.repeat(_waves(across), len(frame) // across)
    elif len(grid.periodic) == 2:
        power = abs(fft.fft2(field, axes=(0, 1), norm="ortho")) ** 2
        numbers = np.hypot(_waves(across)[:, None], _waves(up))
    else:  # cosines, or the jump between opposite edges would fill the fine scales
        power, numbers = fft.dctn(field, axes=(0, 1), norm="ortho") ** 2, np.hypot(*np.ogrid[:across, :up])
    shells = numbers.round().astype(int).ravel()
    return np.stack([np.bincount(shells, channel) for channel in power.reshape(frame.shape).T], axis=1) / len(frame)


class Spectra:
    """Of truth, forecast and error at one frame, averaged over windows. Gaps in the truth are filled with its mean."""

    def __init__(self, layout: Layout, frame: int) -> None:
        self.layout, self.frame, self.windows = layout, frame, 0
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


def _waves(size: int) -> Float[np.ndarray, " size"]:
    return abs(fft.fftfreq(size, 1 / size))
