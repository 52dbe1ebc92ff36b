import numpy as np
import pytest

from enfpde.geometry.grid import Grid
from enfpde.geometry.spectrum import spectrum

CELLS, LON, LAT = (np.arange(16) + 0.5) / 16, np.arange(0, 360.0, 20), np.linspace(-80, 80, 9)
WAVES = {
    "plane": ({"x": CELLS, "y": CELLS}, lambda x, y: np.cos(3 * np.pi * x) * np.cos(4 * np.pi * y)),
    "torus": ({"x": CELLS, "y": CELLS[::2]}, lambda x, y: np.sin(2 * np.pi * (4 * x - 3 * y))),
    "sphere": ({"lon": LON, "lat": LAT}, lambda lon, lat: lat * np.sin(np.radians(5 * lon))),
    "ball": ({"lon": LON, "lat": LAT, "r": CELLS}, lambda lon, lat, r: r * np.cos(np.radians(5 * lon + lat))),
}


@pytest.mark.parametrize("geometry", WAVES)
def test_a_wave_has_its_whole_mean_square_at_its_wave_number(geometry):
    axes, wave = WAVES[geometry]
    grid = Grid(geometry, axes)
    field = wave(*grid.coordinates.T)
    power = spectrum(grid, field[:, None])[:, 0]
    assert power[5] == pytest.approx(power.sum()) == pytest.approx(np.mean(grid.weights * field**2))
