"""Readings that are closer together than a model's training data."""

import numpy as np
import xarray as xr

import enfpde


def test_a_model_of_block_means_forecasts_the_same_from_the_values_in_the_blocks(cli, tiny):
    cli("generate", tiny, "--name", "fine")
    cli("generate", tiny, "--name", "pooled", "--set", "generate.pool=2")
    cli("fit", "pooled", "--name", "run")
    model = enfpde.load("run", workdir=cli.folder)
    tests = (xr.open_zarr(cli.folder / f"data/{name}.zarr", group="test", chunks=None) for name in ("fine", "pooled"))
    fine, pooled = (model.forecast(test.isel(trajectory=0, time=[0]), [0, 2]).vorticity for test in tests)
    np.testing.assert_allclose(fine, pooled, atol=1e-4 * float(pooled.std()))
