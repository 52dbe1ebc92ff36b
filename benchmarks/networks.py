"""The networks on problems that try their filter, their stability and their error bars: networks.py WORKDIR [CASE]...

Each case solves its own equation, fits with default settings, and is scored on runs that the fit never had. Results
go to benchmarks/results/networks.json.
"""

import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import xarray as xr
from recording import record_cases
from scipy.ndimage import maximum_filter1d

import enfpde
from enfpde.inference.distribution import HALF_WIDTH_90

RESULT = Path(__file__).resolve().parent / "results" / "networks.json"


def fit(data, name, workdir, **flags):
    """Return the default fit, and the CPU seconds that it took."""
    start = time.process_time()
    enfpde.import_data(data, name, workdir=workdir, **flags)
    return enfpde.fit(name, name=name, workdir=workdir), round(time.process_time() - start)


def runge_kutta(slope, state, step):
    first = slope(state)
    second = slope(state + step / 2 * first)
    third = slope(state + step / 2 * second)
    return state + step / 6 * (first + 2 * second + 2 * third + slope(state + step * third))


def integrate(advance, state, frames):
    """Return the states of so many frames, with time as their first axis."""
    states = [state]
    while len(states) < frames:
        states.append(advance(states[-1]))
    return np.array(states)


def lorenz_96(workdir):
    """Sakov and Oke's (2008) test: 40 variables, read with noise of deviation 1 after each step of 0.05."""
    burn_in = 400
    x = np.arange(40.0)

    def advance(states):
        return runge_kutta(lambda v: np.roll(v, 1, -1) * (np.roll(v, -1, -1) - np.roll(v, 2, -1)) + 8 - v, states, 0.05)

    def run(frames, seed):
        return integrate(advance, np.random.default_rng(seed).normal(size=40), frames + 500)[500:]

    def score(means):
        return np.sqrt(np.mean((means - truth) ** 2, axis=1))[burn_in:].mean()

    def with_the_equation(readings, inflation):
        """Run the deterministic EnKF with 40 members, which start near the truth."""
        read = np.isfinite(readings[0])
        members = truth[0] + np.random.default_rng(3).normal(size=(40, 40))
        means = []
        for reading in readings:
            mean = members.mean(axis=0)
            covariance = np.cov(members.T)
            gain = np.linalg.solve(covariance[read][:, read] + np.eye(read.sum()), covariance[read])
            means.append(mean + (reading - mean)[read] @ gain)
            departures = members - mean
            members = advance(means[-1] + inflation * (departures - departures[:, read] @ gain / 2))
        return score(np.array(means))

    training = run(5000, 0)
    truth = run(1400, 1)
    data = xr.Dataset({"u": (("time", "x"), training)}, {"time": np.arange(5000.0), "x": x})
    model, seconds = fit(data, "lorenz-96", workdir, periodic="x")
    core = model.core
    found = {"fit_seconds": seconds}
    sites = core.sites(pd.DataFrame({"x": x}))

    def cycle(belief, reading):
        belief = core.update(belief, sites, reading[:, None], std=1.0)
        return core.advance(belief, 1.0), core.decode(belief, sites)

    for name, stride in (("all", 1), ("every_second", 2)):
        readings = np.where(x % stride == 0, truth + np.random.default_rng(2).normal(size=truth.shape), np.nan)
        means, stds = np.squeeze(jax.lax.scan(cycle, core.prior(0.0), readings)[1])
        found[name] = {
            "rmse": score(means),
            "covers": np.mean((abs(means - truth) < HALF_WIDTH_90 * stds)[burn_in:]),
            "rmse_with_the_equation": min(with_the_equation(readings, each) for each in (1.01, 1.02, 1.04)),
        }
    return found


def cahn_hilliard(workdir):
    """Phase separation on a torus, learned from 25 frames and forecast for 250."""
    squares = (2 * np.pi) ** 2 * (np.fft.fftfreq(32)[:, None] ** 2 + np.fft.rfftfreq(32) ** 2)

    def advance(field):
        for _ in range(20):
            explicit = np.fft.rfft2(field) - 0.1 * squares * np.fft.rfft2(field**3 - 2 * field)
            field = np.fft.irfft2(explicit / (1 + 0.1 * squares * (squares + 1)))
        return field

    def runs(count, frames, seed):
        rng = np.random.default_rng(seed)
        start = np.fft.irfft2(np.fft.rfft2(rng.normal(size=(count, 32, 32))) * np.exp(-squares) * (squares > 0))
        start = 0.3 * start / start.std() + rng.uniform(-0.3, 0.3, (count, 1, 1))
        axes = {"time": 2.0 * np.arange(frames), "x": np.arange(32.0), "y": np.arange(32.0)}
        return xr.Dataset({"c": (("time", "trajectory", "x", "y"), integrate(advance, start, frames))}, axes)

    training = runs(60, 25, 0)
    truth = runs(8, 251, 1)
    model, seconds = fit(training, "cahn-hilliard", workdir)
    forecast = model.forecast(truth.isel(time=[0]), truth.time.values).isel(time=slice(1, None)).astype(float)
    errors = forecast.c - truth.c
    covers = (abs(errors) < HALF_WIDTH_90 * forecast.c_std).mean(["trajectory", "x", "y"])
    return {
        "fit_seconds": seconds,
        "rmse_at_frames_24_and_250": np.sqrt((errors**2).mean(["trajectory", "x", "y"]))[[23, 249]].values,
        "least_coverage_of_any_lead": covers.min(),
        "largest_value": abs(forecast.c).max(),
        "largest_in_training": abs(training.c).max(),
        "drift_of_the_mean": abs(errors.mean(["x", "y"])).max(),
    }


def shock_tubes(workdir):
    """Euler's equations from random Riemann problems, by MUSCL and Rusanov's flux, with open ends."""
    gamma = 1.4
    cells = 128
    count = 200
    step = 1e-3
    rng = np.random.default_rng(0)
    x = (np.arange(cells) + 0.5) / cells

    def conserved(density, velocity, pressure):
        return np.stack([density, density * velocity, pressure / (gamma - 1) + density * velocity**2 / 2])

    def primitive(mass, momentum, energy):
        return np.stack([mass, momentum / mass, (gamma - 1) * (energy - momentum**2 / mass / 2)])

    def flux(state):
        _, momentum, energy = conserved(*state)
        return np.stack([momentum, momentum * state[1] + state[2], (energy + state[2]) * state[1]])

    def slope(state):
        padded = np.pad(primitive(*state), ((0, 0), (0, 0), (2, 2)), "edge")
        behind = np.diff(padded)[..., :-1]
        ahead = np.diff(padded)[..., 1:]
        limited = (behind * ahead > 0) * np.sign(ahead) * np.minimum(abs(behind), abs(ahead))
        left = (padded[..., 1:-1] + limited / 2)[..., :-1]
        right = (padded[..., 1:-1] - limited / 2)[..., 1:]
        speed = np.maximum(*(abs(side[1]) + np.sqrt(gamma * side[2] / side[0]) for side in (left, right)))
        return -cells * np.diff(flux(left) + flux(right) - speed * (conserved(*right) - conserved(*left))) / 2

    def advance(state):
        for _ in range(10):
            guess = state + step * slope(state)
            state = (state + guess + step * slope(guess)) / 2
        return state

    is_left = x < rng.uniform(0.3, 0.7, (count, 1))
    start = [np.where(is_left, *rng.uniform(*ends, (2, count, 1))) for ends in ((0.125, 1), (-0.2, 0.2), (0.1, 1))]
    fields = primitive(*integrate(advance, conserved(*start), 21).swapaxes(0, 1))
    variables = {name: (("time", "trajectory", "x"), own) for name, own in zip(("rho", "u", "p"), fields, strict=True)}
    data = xr.Dataset(variables, {"time": 0.01 * np.arange(21), "x": x})
    model, seconds = fit(data.isel(trajectory=slice(180)), "shock-tubes", workdir)

    truth = data.isel(trajectory=slice(180, None))
    found = {"fit_seconds": seconds}
    forecast = model.forecast(truth.isel(time=[0]), truth.time.values).transpose("time", "trajectory", "x")
    for name in variables:
        values = truth[name].values[1:]
        std = forecast[f"{name}_std"].values[1:]
        errors = forecast[name].values[1:] - values
        steepness = abs(np.gradient(values, axis=-1))
        is_steep = steepness > np.maximum(0.3 * steepness.max(axis=-1, keepdims=True), 0.005)
        near_a_front = maximum_filter1d(is_steep & (steepness == maximum_filter1d(steepness, 7)), 7)
        covered = abs(errors) < HALF_WIDTH_90 * std
        found[name] = {
            "rmse": np.sqrt(np.mean(errors**2)),
            "mean_std": std.mean(),
            "covers": covered.mean(),
            "covers_near_fronts": covered[near_a_front].mean(),
            "at_leads_1_5_and_20": [covered[lead][near_a_front[lead]].mean() for lead in (0, 4, 19)],
        }
    return found


CASES = {"lorenz-96": lorenz_96, "cahn-hilliard": cahn_hilliard, "shock-tubes": shock_tubes}


if __name__ == "__main__":
    record_cases(__doc__, CASES, lambda case, workdir: CASES[case](workdir), RESULT)
