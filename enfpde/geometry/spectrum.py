"""How a field's mean square is shared among scales."""

import numpy as np
from jaxtyping import Float
from scipy import fft

from enfpde.geometry.grid import Grid

Frame = Float[np.ndarray, "points channels"]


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


def _waves(size: int) -> Float[np.ndarray, " size"]:
    return abs(fft.fftfreq(size, 1 / size))
