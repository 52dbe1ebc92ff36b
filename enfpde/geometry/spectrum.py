"""How a field's mean square is shared among scales."""

import numpy as np
from jaxtyping import Float
from scipy import fft

from enfpde.geometry.grid import Grid

Frame = Float[np.ndarray, "points channels"]


def wave_number_label(grid: Grid) -> str:
    if grid.curved:
        return "zonal wave number (waves round the axis)"
    return f"wave number ({'' if grid.periodic else 'half '}waves across the domain)"


def spectrum(grid: Grid, frame: Frame) -> Float[np.ndarray, "wave_numbers channels"]:
    """Return a frame's power spectrum.

    It sums to the mean square, which on a sphere or in a ball is by area or volume.
    """
    field = frame.reshape(*grid.shape, -1)
    if grid.curved:
        power = abs(fft.fft(field, axis=0, norm="ortho")) ** 2 * grid.weights.reshape(*grid.shape, 1)
        numbers = np.repeat(_waves(grid.shape[0]), len(frame) // grid.shape[0])
    else:  # cosines between walls, or the jump between opposite edges would fill the fine scales
        along = []
        for index, (axis, size) in enumerate(zip(grid.axes, grid.shape, strict=True)):
            field = (fft.fft if axis in grid.periodic else fft.dct)(field, axis=index, norm="ortho")
            along.append(_waves(size) if axis in grid.periodic else np.arange(size) / (2 if grid.periodic else 1))
        power = abs(field) ** 2
        numbers = np.linalg.norm(np.meshgrid(*along, indexing="ij"), axis=0)
    shells = numbers.round().astype(int).ravel()
    return np.stack([np.bincount(shells, channel) for channel in power.reshape(frame.shape).T], axis=1) / len(frame)


def _waves(size: int) -> Float[np.ndarray, " size"]:
    return abs(fft.fftfreq(size, 1 / size))
