"""A cycle of the ensemble filter beside DAPPER's, and a radar forecast beside pysteps' extrapolation.

Each peer runs in an environment of its own, which uv makes, since their requirements clash with ours.
"""

import json
import os
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import xarray as xr
from scipy.integrate import solve_ivp
from scipy.ndimage import gaussian_filter, shift
from timing import command, compared, seconds

import enfpde
from enfpde.inference.ensemble.localisation import MEMBERS

REPEATS = 3
CYCLES = 500
RADAR_SIDE = 64  # points
RADAR_LEADS = 6  # frames


def measure():
    return _beside_dapper() | {"pysteps": _beside_pysteps()}


def _beside_dapper():
    x = np.arange(40.0)
    truth = _lorenz_96(frames=5000)
    data = xr.Dataset({"u": (("time", "x"), truth)}, {"time": np.arange(5000.0), "x": x})
    core = _fitted(data, "lorenz-96", periodic="x").core
    sites = core.sites(pd.DataFrame({"x": x}))
    readings = truth[-CYCLES:] + np.random.default_rng(1).normal(size=(CYCLES, 40))

    def cycle(belief, reading):
        belief = core.update(belief, sites, reading[:, None], std=1.0)
        return core.advance(belief, 1.0), core.decode(belief, sites)

    ours = partial(jax.jit(partial(jax.lax.scan, cycle)), core.prior(0.0), readings)
    seconds(ours)
    pairs = [(seconds(ours) / CYCLES, _peer("dapper_cycle.py", MEMBERS + 1, CYCLES)) for _ in range(REPEATS)]
    return {f"dapper, {kind}": compared([(own, theirs[kind]) for own, theirs in pairs]) for kind in pairs[0][1]}


def _beside_pysteps():
    data = _showers(frames=120)
    model = _fitted(data, "showers", {"fit.anchored.network": False})
    latest = data.isel(time=slice(-3, None))
    np.save("showers.npy", latest.rain.values)
    ours = partial(model.forecast, latest, leads=np.arange(1, RADAR_LEADS + 1))
    ours()
    return compared([(seconds(ours), _peer("pysteps_nowcast.py", "showers.npy", RADAR_LEADS)) for _ in range(REPEATS)])


def _fitted(data, name, settings=None, **flags):
    enfpde.import_data(data, name, **flags)
    return enfpde.fit(name, name=name, settings=settings)


def _peer(script, *arguments):
    uv = [os.environ.get("UV", "uv"), "run", "--quiet", "--script"]
    printed = command(Path(__file__).with_name("peers") / script, *arguments, program=uv, PYTHONPATH="")
    return json.loads(printed.splitlines()[-1])


def _lorenz_96(frames):
    """Return a run of 40 variables on the attractor, with frames 0.05 apart."""

    def slope(_, state):
        return np.roll(state, 1) * (np.roll(state, -1) - np.roll(state, 2)) + 8 - state

    times = 25 + 0.05 * np.arange(frames)
    return solve_ivp(slope, (0, times[-1]), np.random.default_rng(0).normal(size=40), t_eval=times, rtol=1e-7).y.T


def _showers(frames):
    """Return made-up rain, which drifts on a wind that turns, and which slowly changes as it goes."""
    rng = np.random.default_rng(0)

    def new_pattern():
        pattern = gaussian_filter(rng.normal(size=(4 * RADAR_SIDE, 4 * RADAR_SIDE)), 3, mode="wrap")
        return pattern / pattern.std()

    field = new_pattern()
    rain = []
    for angle in np.arange(frames) / 15:
        field = 0.99 * shift(field, (2 * np.cos(angle), 2 * np.sin(angle)), mode="grid-wrap") + 0.14 * new_pattern()
        rain.append(np.expm1(np.maximum(field[:RADAR_SIDE, :RADAR_SIDE], 0)))
    axes = {"time": np.arange(float(frames))} | dict.fromkeys("yx", np.arange(float(RADAR_SIDE)))
    return xr.Dataset({"rain": (list(axes), np.array(rain))}, axes)
