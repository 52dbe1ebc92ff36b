"""A repeated `enfpde forecast` as a whole process, beside importing the libraries that it needs."""

import sys
from tempfile import TemporaryDirectory

import xarray as xr
from timing import command, evaluation_of, race


def measure():
    evaluation = evaluation_of("navier-stokes")
    frame = xr.open_zarr(evaluation.dataset.path, group="val", chunks=None).isel(trajectory=0, time=0, drop=True)
    frame.to_dataframe().to_csv("start.csv")
    forecast = "forecast", evaluation.run.name, "--from", "start.csv", "--times", "1,5,10", "--out", "forecast.csv"
    with TemporaryDirectory() as cache:
        return race(
            lambda: command(*forecast, "--overwrite", JAX_COMPILATION_CACHE_DIR=cache),
            lambda: command("-c", "import jax, equinox, diffrax, xarray", program=[sys.executable]),
            repeats=5,
        )
