import numpy as np
import pytest
import xarray as xr

import enfpde
from enfpde.data.dataset import Dataset
from enfpde.data.thinning import write_thinned


def wave(size):
    data = xr.Dataset(coords={"time": np.arange(30), "x": np.arange(size) / size, "y": np.arange(size) / size})
    return data.assign(u=np.sin(2 * np.pi * (data.x - data.time / 11.3)) + data.y, depth=data.x * data.y)


@pytest.mark.parametrize("mesh", [False, True])
def test_a_thinned_dataset_has_the_values_of_the_points_that_it_keeps(tmp_path, mesh):
    data = wave(12).stack(point=("x", "y")).reset_index("point") if mesh else wave(12)
    enfpde.import_data(data, "own", workdir=tmp_path)
    write_thinned(Dataset(tmp_path / "data/own.zarr"), 30, tmp_path / "thinned")
    val = Dataset(tmp_path / "thinned").splits["val"]
    (x, y), times = val.layout.grid.coordinates.T, val.times(0)[:, None]
    assert len(x) == (30 if mesh else 4 * 6) and np.ptp(x) > 0.7 and list(times) == [21, 22, 23]
    np.testing.assert_allclose(val.read(0)[..., 0], np.sin(2 * np.pi * (x - times / 11.3)) + y, atol=1e-6)
    np.testing.assert_allclose(val.conditions(0).static[:, 0], x * y, atol=1e-6)


def test_a_fit_on_a_thinned_grid_forecasts_on_the_whole_one(cli, monkeypatch):
    for module in ("fitted_run", "anchored.forms"):
        monkeypatch.setattr(f"enfpde.models.{module}.FRAME_VALUES", 1000)
    enfpde.import_data(data := wave(64), "own", workdir=cli.folder)
    brief = ["anchors=9", "context=4", "basis.steps=0", "placements=1", "linear.steps=0", "one_step.steps=0"]
    assert "learns from 2,048" in cli("fit", "--preset=smoke", *(f"--set=fit.anchored.{key}" for key in brief)).stderr
    forecast = enfpde.load("own-anchored-translation-s0", workdir=cli.folder).forecast(
        data.isel(time=[28]), 0, std=False
    )
    assert abs(forecast.u[0] - data.u.sel(time=28)).mean() < 0.02


def test_a_thinned_grid_is_evenly_spaced():
    thinned, kept = enfpde.Grid("box", {"x": np.arange(64.0), "y": np.arange(50.0), "z": np.arange(9.0)}).thinned(4000)
    assert 2000 < len(kept) <= 4000 and all(np.ptp(np.diff(nodes)) == 0 for nodes in thinned.axes.values())
