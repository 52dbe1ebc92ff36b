"""Datasets and runs of every released format still open whole, and give the forecasts that were recorded with them."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr

import enfpde
from enfpde.data import store
from enfpde.data.dataset import Dataset
from enfpde.workspace import migrations

pytestmark = pytest.mark.usefixtures("undrawn")

HERE = Path(__file__).parent
RUNS = ["anchored", "paper", "dino", "fno", "imported", "local"]


@pytest.fixture(scope="module", params=range(1, max(store.FORMAT_VERSION, migrations.FORMAT_VERSION) + 1))
def released(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(HERE / f"version-{request.param}.zip", folder)
    return folder


@pytest.mark.parametrize("name", ["generated", "imported"])
def test_a_dataset_opens_whole(released, name):
    path = released / f"data/{name}.zarr"
    dataset = Dataset(path)
    assert dataset.is_whole
    for split, frames in dataset.splits.items():
        (field,) = xr.open_zarr(path, group=split, chunks=None).data_vars.values()
        assert frames.read(0).ravel() == pytest.approx(field[0].values.ravel(), nan_ok=True)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_gives_its_recorded_forecast(released, name):
    forecast = enfpde.load(name, workdir=released).forecast(released / "readings.csv", [0, 1.5], released / "sites.csv")
    recorded = pd.read_csv(released / f"forecasts/{name}.csv")
    found = forecast.to_dataframe().reset_index()[recorded.columns]
    pd.testing.assert_frame_equal(found, recorded, check_dtype=False, rtol=0, atol=2e-3)


def test_a_run_still_matches_its_dataset_and_gives_its_recorded_scores(released):
    recorded = pd.read_csv(released / "scores.csv")
    found = enfpde.evaluate("imported", workdir=released)[recorded.columns]
    pd.testing.assert_frame_equal(found, recorded, rtol=1e-2, atol=1e-6)
