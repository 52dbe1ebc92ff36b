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
VERSIONS = range(1, max(store.FORMAT_VERSION, migrations.FORMAT_VERSION) + 1)
UNCHANGED = [(version, name) for version in VERSIONS for name in ("paper", "dino", "fno")]
UNCHANGED += [(version, name) for version in VERSIONS[1:] for name in ("gfno", "cnode", "transolver")]
NETWORKS = ("anchored", "lattice", "local")
UNCHANGED += [(version, name) for version in VERSIONS[2:] for name in (*NETWORKS, "imported", "linear", "kriging")]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folders = {version: tmp_path_factory.mktemp("released") for version in VERSIONS}
    for version, folder in folders.items():
        shutil.unpack_archive(HERE / f"version-{version}.zip", folder)
    return folders


def from_readings(folder, name):
    """The forecast, and the one that was recorded."""
    forecast = enfpde.load(name, workdir=folder).forecast(folder / "readings.csv", [0, 1.5], folder / "sites.csv")
    recorded = pd.read_csv(folder / f"forecasts/{name}.csv")
    return forecast.to_dataframe().reset_index()[recorded.columns], recorded


def scores(folder):
    """Of the methods that were recorded, and the record."""
    recorded = pd.read_csv(folder / "scores.csv", index_col=["method", "split"])
    found = enfpde.evaluate("imported", workdir=folder).set_index(["method", "split"])
    return found.loc[recorded.index, recorded.columns], recorded


@pytest.mark.parametrize("name", ["generated", "imported"])
@pytest.mark.parametrize("version", VERSIONS)
def test_a_dataset_opens_whole(released, version, name):
    path = released[version] / f"data/{name}.zarr"
    dataset = Dataset(path)
    assert dataset.is_whole
    for split, frames in dataset.splits.items():
        (field,) = xr.open_zarr(path, group=split, chunks=None).data_vars.values()
        assert frames.read(0).ravel() == pytest.approx(field[0].values.ravel(), nan_ok=True)


@pytest.mark.parametrize(("version", "name"), UNCHANGED)
def test_a_run_gives_its_recorded_forecast(released, version, name):
    pd.testing.assert_frame_equal(*from_readings(released[version], name), check_dtype=False, rtol=0, atol=2e-3)


@pytest.mark.parametrize("name", ["steady", "operator"])
@pytest.mark.parametrize("version", VERSIONS[2:])
def test_a_steady_study_gives_its_recorded_field(released, version, name):
    found = enfpde.load(name, workdir=released[version]).forecast(released[version] / "design.nc").to_dataframe()
    recorded = pd.read_csv(released[version] / f"forecasts/{name}.csv")
    assert found[["u", "u_std"]].to_numpy() == pytest.approx(recorded[["u", "u_std"]].to_numpy(), abs=2e-3)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_of_version_2_gives_its_recorded_mean_with_error_bars_of_the_present_filter(released, name):
    found, recorded = from_readings(released[2], name)
    assert found.vorticity.values == pytest.approx(recorded.vorticity.values, abs=2e-3)
    assert (found.vorticity_std / recorded.vorticity_std).between(0.5, 2).all()


@pytest.mark.parametrize("version", VERSIONS[1:])
def test_a_run_still_matches_its_dataset_and_gives_its_recorded_scores(released, version):
    pd.testing.assert_frame_equal(*scores(released[version]), rtol=1e-2, atol=1e-6)


def from_state(folder):
    model = enfpde.load("linear", workdir=folder)
    return model.forecast(None, [0, 1.5], folder / "sites.csv", state=folder / "state.npz").vorticity.values.ravel()


@pytest.mark.parametrize("version", VERSIONS[2:])
def test_a_saved_state_goes_on_as_its_readings_did(released, version):
    recorded = pd.read_csv(released[version] / "forecasts/linear.csv")
    assert from_state(released[version]) == pytest.approx(recorded.vorticity, abs=2e-3)


def test_a_state_of_version_2_goes_on_within_half_its_own_error_bars(released):
    """So its MSE grows by a quarter at most."""
    recorded = pd.read_csv(released[2] / "forecasts/linear.csv")
    assert (abs(from_state(released[2]) - recorded.vorticity) < recorded.vorticity_std / 2).all()


def test_a_linear_run_of_version_2_errs_from_few_readings_by_at_most_a_quarter_more(released):
    """The record was made by release 0.2.0."""
    recorded = pd.read_csv(HERE / "version-2-sparse-scores.csv", index_col="observed")
    found = enfpde.evaluate("linear", sparse=list(recorded.index), workdir=released[2])
    found = found.query("method == 'anchored' and split == 'test'").set_index("observed")
    assert (found.loc[recorded.index, recorded.columns] <= 1.25 * recorded).all(axis=None)


@pytest.mark.parametrize("name", ["anchored", "local"])
def test_a_first_anchored_model_of_generated_data_forecasts_from_a_whole_frame_as_it_did(released, name):
    """The record was made by release 0.1.0."""
    test = xr.open_zarr(released[1] / "data/generated.zarr", group="test", chunks=None)
    forecast = enfpde.load(name, workdir=released[1]).forecast(test.isel(trajectory=0, time=[0], drop=True), [0, 3])
    recorded = pd.read_csv(HERE / "version-1-whole-frames.csv")[name].to_numpy()
    assert forecast.vorticity.values.ravel() == pytest.approx(recorded, abs=0.01 * float(test.vorticity.std()))
    assert (forecast.vorticity_std > 0).all()


def test_a_first_anchored_model_of_imported_data_scores_nearly_as_it_did(released):
    found, recorded = scores(released[1])
    assert (found.loc["anchored", "test"] <= 1.1 * recorded.loc["anchored", "test"]).all()
    pd.testing.assert_frame_equal(*(each.drop("anchored", level=0) for each in (found, recorded)), rtol=1e-2, atol=1e-6)
