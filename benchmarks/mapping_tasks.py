"""Seven tasks of mapping and filling, on the files that docs/accuracy.md credits."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import gaussian_filter


class Task(NamedTuple):
    field: str
    readings: pd.DataFrame
    targets: pd.DataFrame
    covariates: tuple[str, ...] = ()
    cycle: int | None = None
    training: pd.DataFrame | None = None  # where a method may learn from only some of the readings

    @property
    def axes(self):
        return ["lon", "lat"] if "lon" in self.readings else ["x", "y"]


def as_rows(array):
    return array.to_dataframe().dropna().reset_index()


def unseen_stations(path, since):
    """Return the readings of four stations in five, and those of the fifth from a date on."""
    table = pd.read_csv(path, parse_dates=["time"])
    unseen = table.station.isin(sorted(set(table.station))[::5])
    return table[~unseen], table[unseen & (table.time >= since)]


def meuse(folder: Path):
    table = pd.read_csv(folder / "meuse.csv")
    table = table.assign(log_zinc=np.log(table.zinc)).drop(columns="zinc")
    is_target = table.index % 5 == 0
    return Task("log_zinc", table[~is_target], table[is_target], ("dist",))


def colorado(folder: Path):
    return Task("tmax", *unseen_stations(folder / "colorado_tmax.csv.gz", "1995"), ("elevation",), cycle=12)


def northwest(folder: Path):
    return Task("t", *unseen_stations(folder / "northwest_forecasts.csv.gz", "2004-02"), ("elevation", "nwp"))


def drifters(folder: Path):
    """Forty buoys walk at random through the tropical Pacific, and turn back at its edges."""
    sea = xr.load_dataset(folder / "pacific_sst.nc").ssta.sel(lon=slice(160, 270), lat=slice(-15, 15))[-200:]
    corner = np.array([160, -15])
    sides = np.array([110, 30])
    rng = np.random.default_rng(0)
    positions = rng.uniform(corner, corner + sides, (40, 2))
    reports = []
    for frame in sea:
        stepped = abs(positions + rng.normal(size=positions.shape) * [3, 1] - corner)
        positions = corner + sides - abs(sides - stepped)
        report = pd.DataFrame(positions.round(3), columns=["lon", "lat"])
        truth = frame.interp(report.to_xarray()).to_numpy()
        reports.append(report.assign(time=frame.time.values, ssta=truth + rng.normal(0, 0.1, len(report))))
    inner = sea[-40:].sel(lon=slice(161, 269), lat=slice(-14, 14))
    return Task("ssta", pd.concat(reports).dropna(), as_rows(inner))


def clouds(folder: Path):
    sea = xr.load_dataset(folder / "pacific_sst.nc").ssta
    rng = np.random.default_rng(0)
    thickness = gaussian_filter(rng.normal(size=sea.shape), (0, 3, 4))
    covered = thickness > np.median(thickness, axis=(1, 2), keepdims=True)
    noisy = sea + rng.normal(0, 0.1, sea.shape)
    return Task("ssta", as_rows(noisy.where(~covered)), as_rows(sea.where(covered)[10::20]))


def modis(folder: Path):
    image = xr.load_dataset(folder / "modis_land_temperature.nc")
    return Task("temp", *(as_rows(image.temp.where(image.seen == flag)) for flag in (1, 0)))


def beijing(folder: Path):
    """The benchmark's hidden hours in the last month of each quarter. Methods learn from the other months."""
    air = xr.load_dataset(folder / "beijing_pm25.nc")
    hidden = (air.hidden == 1) & (air.time.dt.month % 3 == 0)
    readings = as_rows(air.pm25.where(~hidden)).drop(columns="station")
    targets = as_rows(air.pm25.where(hidden)).drop(columns="station")
    return Task("pm25", readings, targets, cycle=24, training=readings[readings.time.dt.month % 3 != 0])


TASKS = {task.__name__: task for task in (meuse, colorado, northwest, drifters, clouds, modis, beijing)}
