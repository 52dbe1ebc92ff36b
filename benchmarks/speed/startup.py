"""A repeated `enfpde forecast` and a first `enfpde interpolate`, each beside importing the libraries that it needs."""

import sys
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import xarray as xr
from timing import command, evaluation_of, race

REPEATS = 5
SAMPLES = 155


def measure():
    return {"repeated forecast": _repeated_forecast(), "first interpolate": _first_interpolate()}


def _repeated_forecast():
    evaluation = evaluation_of("navier-stokes")
    frame = xr.open_zarr(evaluation.dataset.path, group="val", chunks=None).isel(trajectory=0, time=0, drop=True)
    frame.to_dataframe().to_csv("start.csv")
    line = "forecast", evaluation.run.name, "--from", "start.csv", "--times", "1,5,10", "--out", "forecast.csv"
    with TemporaryDirectory() as cache:
        return race(lambda: command(*line, "--overwrite", JAX_COMPILATION_CACHE_DIR=cache), _import_libraries, REPEATS)


def _first_interpolate():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, 3000, (2, SAMPLES))
    zinc = np.exp(6 + np.sin(x / 500) * np.cos(y / 700) + rng.normal(0, 0.2, SAMPLES))
    pd.DataFrame({"x": x, "y": y, "zinc": zinc}).to_csv("samples.csv", index=False)

    def interpolate():
        with TemporaryDirectory() as folder:
            line = "interpolate", "samples.csv", "--out", f"{folder}/map.nc", "--workdir", folder
            command(*line, JAX_COMPILATION_CACHE_DIR=f"{folder}/cache")

    return race(interpolate, _import_libraries, REPEATS)


def _import_libraries():
    command("-c", "import jax, equinox, diffrax, xarray", program=[sys.executable])
