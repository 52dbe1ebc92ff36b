"""The form `operator` of a steady study: its transforms against exact answers, and a fit through the commands."""

import json

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import enfpde
from enfpde.geometry.grid import Grid
from enfpde.models.anchored.steady.waves import Waves, filter_count


def grid_of(*sizes, periodic=()):
    return Grid(
        "box",
        {axis: (np.arange(size) + 0.5) / size for axis, size in zip("xyz", sizes, strict=False)},
        periodic=periodic,
    )


@pytest.mark.parametrize("grid", [grid_of(9), grid_of(7, 9, periodic=("x",)), grid_of(4, 5, 6)])
def test_the_cosines_hold_any_field_of_a_small_grid(grid):
    waves = Waves.of(grid)
    fields = np.random.default_rng(0).normal(size=(8, len(grid.coordinates)))
    assert_allclose(waves.from_spectrum(waves.to_spectrum(fields))[0], fields[0], atol=1e-5)
    assert waves.filters.shape == (filter_count(len(grid.axes)), len(grid.coordinates))


def test_a_cosine_comes_back_as_the_sine_of_its_derivative():
    grid = grid_of(12, 10, periodic=("y",))
    x, y = np.pi * grid.coordinates.T
    waves = Waves.of(grid)
    field = np.cos(3 * x) * np.cos(4 * y + 0.3)
    spectrum = waves.to_spectrum(np.tile(field, (4, 1)))[0]
    _, along_y, along_x, _ = waves.from_spectrum(np.tile(spectrum, (4, 1)))
    assert_allclose(along_x, np.sin(3 * x) * np.cos(4 * y + 0.3), atol=1e-5)
    assert_allclose(along_y, np.cos(3 * x) * np.sin(4 * y + 0.3), atol=1e-5)


def layered_walls(count):
    """The temperature through walls of 48 random layers, between a face at 0 and one at the parameter `hot`."""
    rng = np.random.default_rng(0)
    resistance = xr.DataArray(rng.lognormal(0, 0.7, (count, 48)), {"x": np.arange(48.0)}, ("design", "x"))
    hot = xr.DataArray(rng.uniform(0.9, 1.1, count), dims="design")
    temperature = hot * (resistance.cumsum("x") - resistance / 2) / resistance.sum("x")
    return xr.Dataset({"conductivity": 1 / resistance, "hot": hot, "T": temperature})


def test_a_rough_input_field_gets_an_operator_that_beats_the_gaussian_process(cli):
    walls = layered_walls(260)
    new = walls.isel(design=slice(200, None))
    enfpde.import_data(walls.isel(design=slice(200)), "walls", covariates=["conductivity"], workdir=cli.folder)
    small = "--set", "fit.anchored.operator={layers = 2, steps = 1500}"
    assert "Going on with operator" in cli("fit", "walls", "--name", "operator", *small).stderr
    cli("fit", "walls", "--name", "process", "--set", "fit.anchored.network=false")
    assert json.loads((cli.folder / "runs/operator/run.json").read_text())["form"] == "operator"

    operator, process = (
        enfpde.load(cli.folder / "runs" / name).forecast(new[["conductivity", "hot"]])
        for name in ("operator", "process")
    )
    errors = operator["T"].values - new["T"].values
    assert np.mean(errors**2) < 0.5 * np.mean((process["T"].values - new["T"].values) ** 2)
    assert 0.8 < np.mean(abs(errors) < 1.645 * operator.T_std.values) < 0.97
