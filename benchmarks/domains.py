"""Default settings on boxes, forcing, steady studies and meshes: domains.py WORKDIR [CASE]...

Drift and diffusion have exact solutions, and come in as a user's arrays would. Results go to
benchmarks/results/domains.json.
"""

import resource
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from recording import record_cases
from scipy.fft import idctn, ifftn

import enfpde
from enfpde.inference.distribution import HALF_WIDTH_90

RESULT = Path(__file__).resolve().parent / "results" / "domains.json"
RUNS, FRAMES, SCORED = 60, 20, 8
DRIFT, DIFFUSION, LONGEST = 0.03, 2e-4, 0.12  # per frame, and the start's length of correlation


def drifting(sizes, periodic, rng, runs=RUNS, forced=False):
    """Along each periodic axis. The walls insulate. A forcing q(t) heats a fixed pattern."""
    joined = [axis in periodic for axis in sizes]
    along = [
        2 * np.pi * np.fft.fftfreq(size, 1 / size) if round_ else np.pi * np.arange(size)
        for size, round_ in zip(sizes.values(), joined, strict=True)
    ]
    k = np.array(np.meshgrid(*along, indexing="ij"))
    times = np.arange(FRAMES, dtype=float)
    squares = np.sum(k**2, axis=0)
    t = times.reshape(-1, *[1] * len(sizes))
    rates, rounds, walls = (
        -DIFFUSION * squares - 1j * DRIFT * k[joined].sum(axis=0),
        *([1 + at for at, each in enumerate(joined) if each == kind] for kind in (True, False)),
    )

    def random_modes():
        return (rng.normal(size=(*squares.shape, 2)) @ [1, 1j]) * np.exp(-squares * LONGEST**2 / 4)

    def field(modes):
        modes = ifftn(modes, axes=rounds, norm="ortho") if rounds else modes
        return (idctn(modes.real, axes=walls, norm="ortho") if walls else modes.real).astype(np.float32)

    pattern = random_modes()
    fields = []
    forcings = []
    for _ in range(runs):
        modes = random_modes() * np.exp(rates * t)
        waves = 1j * rng.uniform(0.1, 0.7, 3)
        sizes_of_waves = 0.2 * forced * rng.normal(size=(3, 2)) @ [1, 1j]
        for wave, size in [*zip(waves, sizes_of_waves, strict=True), *zip(-waves, sizes_of_waves.conj(), strict=True)]:
            modes = (
                modes + size * pattern * (np.exp(wave * t) - np.exp(rates * t)) / (wave - rates) if forced else modes
            )
        fields.append(field(modes))
        forcings.append(2 * np.real(sizes_of_waves @ np.exp(np.outer(waves, times))))
    nodes = {axis: (np.arange(size) + 0.5) / size for axis, size in sizes.items()}
    data = xr.Dataset(
        {"u": (("trajectory", "time", *sizes), np.array(fields) / np.std(fields[0]))}, nodes | {"time": times}
    )
    return data.assign(q=(("trajectory", "time"), forcings)) if forced else data


def relative_error(data, name, workdir, forcing=()):
    """Of the test trajectories at the scored frame."""
    tests = enfpde.import_data(data, name, forcing=forcing, workdir=workdir)["test"].sizes["trajectory"]
    model = enfpde.fit(name, name=name, workdir=workdir)
    misses = []
    for index in range(-tests, 0):
        run = data.isel(trajectory=index)
        given = {"forcing": run[list(forcing)]} if forcing else {}
        forecast = model.forecast(
            run.drop_vars("q", errors="ignore").isel(time=[0]), run.time[[SCORED]], std=False, **given
        )
        misses.append([np.mean((forecast[each][0].values - run[each][SCORED].values) ** 2) for each in forecast])
    return float(np.mean(misses) / np.mean(data.u[-tests:, SCORED] ** 2))


def drift(name, workdir, sizes, periodic):
    return {"relative_mse": relative_error(drifting(sizes, periodic, np.random.default_rng(0)), name, workdir)}


def forced(name, workdir):
    data = drifting({"x": 32, "y": 32}, "x", np.random.default_rng(0), forced=True)
    return {
        "relative_mse": relative_error(data, name, workdir, ["q"]),
        "without_forcing": relative_error(data.drop_vars("q"), f"{name}-without", workdir),
    }


def source_field(name, workdir):
    """The shipped heat-box, whose forcing is a field."""
    tree = enfpde.generate("heat-box", name="heat-box", workdir=workdir)
    data = xr.concat([tree[split].to_dataset() for split in ("train", "val", "test")], "trajectory")
    data = data.rename(T="u", source="q").drop_attrs()
    return {
        "relative_mse": relative_error(data, name, workdir, ["q"]),
        "without_forcing": relative_error(data.drop_vars("q"), f"{name}-without", workdir),
    }


def steady(name, workdir):
    """A plume whose reach and direction are the parameters."""
    rng = np.random.default_rng(0)
    nodes = (np.arange(48) + 0.5) / 48

    def study(count):
        data = xr.Dataset(
            {"reach": ("design", rng.uniform(0.2, 0.6, count)), "angle": ("design", rng.uniform(-0.6, 0.6, count))}
        )
        data = data.assign_coords(x=nodes, y=nodes)
        across = (data.y - 0.5) * np.cos(data.angle) - data.x * np.sin(data.angle)
        return data.assign(
            u=(np.exp(-data.x / data.reach - across**2 / (0.01 + 0.05 * data.x))).transpose("design", "x", "y")
        )

    enfpde.import_data(study(RUNS), name, workdir=workdir)
    new = study(200)
    forecast = enfpde.fit(name, name=name, workdir=workdir).forecast(new[["reach", "angle"]].to_dataframe())
    misses = abs(forecast.u.values - new.u.values)
    return {
        "mse_over_variance": float(np.mean(misses**2) / new.u.var("design").mean()),
        "coverage_90": float(np.mean(misses <= HALF_WIDTH_90 * forecast.u_std.values)),
    }


def obstacle(name, workdir, steady):
    """Of 60 runs, 54 teach it. It is scored on 40 more, at their last frame or in the steady state."""
    settings = {"generate.train": 48, "generate.val": 6, "generate.test": 40}
    settings |= {"generate.frames": 1, "generate.equation.first_frame": 0.5} if steady else {}
    tree = enfpde.generate("obstacle", name=name, settings=settings, workdir=workdir)
    model = enfpde.fit(name, name=name, workdir=workdir)
    test = tree["test"].to_dataset()
    peaks = []
    covered = []
    for index, (power,) in enumerate(tree["parameters"]["test"].values):
        run = test.isel(trajectory=index).dropna("point").load()
        table = pd.DataFrame({"x": run.x, "y": run.y, "power": power, "T": run["T"][0]})
        forecast = model.forecast(table, () if steady else run.time.values[-1:])
        told, std = (forecast[each].values[0] for each in ("T", "T_std"))
        truth = run["T"].values[-1]
        ambient = truth.min()
        peaks.append(abs((told.max() - ambient) / (truth.max() - ambient) - 1))
        covered.append(np.mean((abs(told - truth) <= HALF_WIDTH_90 * std)[truth > ambient]))
    return {
        "peak_error": float(np.mean(peaks)),
        "worst_peak_error": float(max(peaks)),
        "coverage_90": float(np.mean(covered)),
    }


def large(name, workdir):
    """64³ points and three fields. The files are written a trajectory at a time."""
    rng = np.random.default_rng(0)
    folder = workdir / "large"
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(32):
        fields = drifting(dict.fromkeys("xyz", 64), "x", rng, runs=3).u
        xr.Dataset({each: fields[at] for at, each in enumerate("uvw")}).to_netcdf(folder / f"run{index}.nc")
    start = time.perf_counter()
    enfpde.import_data(folder, name, workdir=workdir)
    model = enfpde.fit(name, name=name, workdir=workdir)
    minutes = (time.perf_counter() - start) / 60
    run = xr.load_dataset(folder / "run31.nc")
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    miss = (model.forecast(run.isel(time=[0]), [SCORED], std=False).u[0] - run.u[SCORED].values) ** 2
    return {
        "minutes": minutes,
        "gigabytes": gigabytes,
        "relative_mse": float(miss.mean() / np.mean(run.u[SCORED] ** 2)),
    }


CASES = {
    "line": partial(drift, sizes={"x": 128}, periodic="x"),
    "channel": partial(drift, sizes={"x": 48, "y": 32}, periodic="x"),
    "cube": partial(drift, sizes=dict.fromkeys("xyz", 16), periodic="x"),
    "forced": forced,
    "source-field": source_field,
    "steady": steady,
    "obstacle": partial(obstacle, steady=False),
    "obstacle-steady": partial(obstacle, steady=True),
    "large": large,
}

if __name__ == "__main__":
    record_cases(__doc__, CASES, lambda case, workdir: CASES[case](case, workdir), RESULT)
