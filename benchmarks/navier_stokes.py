"""Readings at several times, and a long forecast. Usage: navier_stokes.py RUN

The workspace must hold the datasets navier-stokes and navier-stokes-long.
"""

import sys

import numpy as np
import pandas as pd
import xarray as xr

import enfpde

TIMES, SHARE = 5, 0.01


def assimilation(model: enfpde.Model, trajectory: xr.Dataset, seed: int) -> tuple[float, float]:
    """The MSE at the last time, from all readings and from that time's alone."""
    rng = np.random.default_rng(seed)
    frames = trajectory.isel(time=slice(TIMES))
    readings = frames.to_dataframe().reset_index().groupby("time").sample(frac=SHARE, random_state=rng)
    together = model.forecast(readings, np.ptp(frames.time.values))
    alone = model.forecast(readings[readings.time == readings.time.max()], 0)
    truth = frames.vorticity[-1].values
    return np.mean((together.vorticity.values - truth) ** 2), np.mean((alone.vorticity.values - truth) ** 2)


def mean_squares(model: enfpde.Model, trajectory: xr.Dataset) -> xr.DataArray:
    """Of the forecast over the truth's, at each lead."""
    forecast = model.forecast(trajectory.isel(time=[0]), trajectory.time - trajectory.time[0])
    return (forecast.vorticity**2).mean(["x", "y"]) / (trajectory.vorticity**2).mean(["x", "y"]).values


def trajectories(name: str) -> list[xr.Dataset]:
    test = xr.open_zarr(f"data/{name}.zarr", group="test", chunks=None)
    return [test.isel(trajectory=index) for index in range(test.sizes["trajectory"])]


if __name__ == "__main__":
    model = enfpde.load(sys.argv[1])
    errors = [assimilation(model, each, seed) for seed, each in enumerate(trajectories("navier-stokes"))]
    print(
        f"{SHARE:.0%} of points at {TIMES} times", pd.DataFrame(errors, columns=["together", "alone"]).mean(), sep="\n"
    )
    ratios = np.array([mean_squares(model, each) for each in trajectories("navier-stokes-long")])
    print(f"Mean square over the truth's, at the last frame: {ratios[:, -1].mean():.2f} on average")
    print(f"Mean square over the truth's, at all {ratios.shape[1]} frames: {ratios.min():.2f} to {ratios.max():.2f}")
