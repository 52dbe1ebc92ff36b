"""Slopes in space and time, against those of a wave that runs along a channel."""

import numpy as np
import pandas as pd
import xarray as xr

import enfpde

LENGTH, WIDTH, PERIOD = 3000.0, 800.0, 48.0  # metres and hours


def wave(x, y, time):
    phase, across = 2 * np.pi * (x / LENGTH - time / PERIOD), 1 + np.sin(2 * y / WIDTH)
    slope = 5 * np.cos(phase) * across * 2 * np.pi
    sideways = 5 * np.sin(phase) * np.cos(2 * y / WIDTH) * 2 / WIDTH
    return {"h": 5 * np.sin(phase) * across, "dh_dx": slope / LENGTH, "dh_dy": sideways, "dh_dtime": -slope / PERIOD}


def test_they_are_in_the_datas_units_and_hold_up_to_the_walls(cli):
    data = xr.Dataset(
        coords={"time": 2 * np.arange(120.0), "x": np.arange(16) * LENGTH / 16, "y": np.linspace(0, WIDTH, 12)}
    )
    data["h"] = wave(data.x, data.y, data.time)["h"].assign_attrs(units="m")
    data.x.attrs["units"], data.y.attrs["units"], data.time.attrs["units"] = "m", "m", "hours"
    enfpde.import_data(data, "wave", periodic="x", workdir=cli.folder)
    model = enfpde.fit(settings={"fit.anchored.network": False}, workdir=cli.folder)
    sites = pd.DataFrame({"x": [0, 700, 2950, 1500], "y": [0, 333, 410, WIDTH]})
    found = model.forecast(data.isel(time=[0]), [0, 5], sites, derivatives=True)
    for name, exact in wave(found.x, found.y, found.time).items():
        assert abs(found[name] - exact).max() < 0.04 * abs(exact).max(), name
    assert (found.dh_dx.units, found.dh_dtime.units) == ("m / m", "m / hours")
