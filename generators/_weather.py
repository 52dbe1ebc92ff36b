"""Made-up air temperatures at stations over the British Isles, for `enfpde demo`."""

import numpy as np
import pandas as pd
import xarray as xr

STATIONS, HOURS, WAVES = 64, 24 * 21, 40
WIND = (0.35, 0.05)  # degrees east and north in an hour
LIFETIME = 40  # hours, of a warm or cold air mass
NOISE = 0.2
TOWNS = pd.DataFrame({"name": ["Leeds", "Cork", "Perth"], "lon": [-1.55, -8.47, -3.43], "lat": [53.8, 51.9, 56.4]})


def station_log() -> pd.DataFrame:
    """Air masses drift from the west, over a daily cycle. In the last hour, one station reads nonsense."""
    rng = np.random.default_rng(0)
    hours = np.arange(HOURS)
    places = rng.uniform([-10, 50], [2, 58], (STATIONS, 2)).round(2)
    numbers = rng.normal(0, [0.25, 0.35], (WAVES, 2))
    amplitudes = rng.normal(size=(HOURS, WAVES, 2)) @ [1, 1j]
    turn = np.exp(-1j * numbers @ WIND)
    kept = np.exp(-1 / LIFETIME)
    for hour in hours[1:]:
        amplitudes[hour] = kept * turn * amplitudes[hour - 1] + np.sqrt(1 - kept**2) * amplitudes[hour]
    air = 2.5 * np.real(amplitudes @ np.exp(1j * numbers @ places.T)) / WAVES**0.5
    day = (2 + (places[:, 0] + 10) / 6) * np.cos(2 * np.pi * (hours[:, None] - 14) / 24)
    read = (3 - 0.4 * (places[:, 1] - 54) + air + day + rng.normal(0, NOISE, air.shape)).round(2)
    read[-1, 7] += 20
    sites = {"lon": ("station", places[:, 0]), "lat": ("station", places[:, 1])}
    coordinates = {"time": pd.date_range("2024-02-01", periods=HOURS, freq="h"), "station": range(STATIONS)} | sites
    return xr.DataArray(read, coordinates, ("time", "station")).to_dataframe("t (°C)").reset_index()
