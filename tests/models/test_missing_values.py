"""Every model on a dataset with land, scattered gaps and a lost frame."""

import json

import numpy as np
import pandas as pd
import pytest

import enfpde
from enfpde.data.dataset import Dataset
from enfpde.data.store import StoreWriter

pytestmark = pytest.mark.usefixtures("undrawn")


@pytest.fixture(scope="module")
def gappy(shared_cli, tiny):
    shared_cli("generate", tiny)
    path, rng = shared_cli.folder / "data/tiny.zarr", np.random.default_rng(0)
    store = StoreWriter(path)
    for name, split in Dataset(path).splits.items():
        for index, (_, frames) in enumerate(list(split.stream())):
            frames = frames.reshape(5, 12, 12).copy()
            frames[..., :3, :4] = np.nan
            frames[rng.random(frames.shape) < 0.2] = np.nan
            if index == 1:
                frames[1] = np.nan
            store.write(name, index, {"vorticity": frames})
    store.finish(rank=1)
    return shared_cli


def scored(cli, *choices):
    assert "diverged" not in cli("fit", *choices).stderr
    rows = json.loads(cli("evaluate", "--sparse", 0.5, "--json").stdout)["results"]
    assert all(None not in row["mse_by_lead"] for row in rows)
    return pd.DataFrame(rows).set_index(["split", "observed", "method"]).sort_index()


@pytest.mark.parametrize("model", ["anchored", "paper"])
def test_gaps_are_left_out_of_training_and_scoring(gappy, model):
    errors = scored(gappy, "--model", model).mse_t_in["test", 1]
    assert model == "paper" or errors["anchored"] < errors["persistence"]


def test_autodecoding_reconstructs_and_keeps_the_symmetry(gappy):
    settings = ["encoder.kind=autodecoding", "reconstruction.steps=300", "joint.steps=0"]
    rows = scored(gappy, "--model=paper", "--name=auto", *(f"--set=fit.paper.{each}" for each in settings))
    assert rows.mse_t0["test", 1, "paper"] < 0.7 * rows.mse_t0["test", 1, "climatology"]
    assert rows.equivariance_error["test", 1, "paper"] < 1e-3


def test_dino_reconstructs_its_training_frames(gappy):
    errors = scored(gappy, "--model", "dino").mse_t0["train", 1]
    assert errors["dino"] < 0.2 * errors["climatology"]


@pytest.mark.parametrize("model", ["gfno", "cnode", "transolver"])
def test_the_other_stepping_models_learn(gappy, model):
    gappy("fit", "--model", model)
    log = json.loads((gappy.folder / f"runs/tiny-{model}-none-s0/log.json").read_text())
    assert log[-1]["val_mse"] < 0.98 * log[0]["val_mse"]


def test_fno_starts_from_interpolated_points_and_from_zeros(gappy):
    rows = scored(gappy, "--model", "fno")
    assert "fno-zero-filled" not in rows.loc["test", 1].index
    assert rows.mse_t_in["train", 1, "fno"] < rows.mse_t_in["train", 1, "persistence"]
    start = rows.mse_t0["test", 0.5]
    assert start["fno"] == pytest.approx(start["persistence"], rel=0.05)  # float32 breaks ties between neighbours
    truth = Dataset(gappy.folder / "data/tiny.zarr").splits["test"]
    mean_square = np.nanmean([truth.read(index)[0] ** 2 for index in range(2)])
    assert start["fno-zero-filled"] == pytest.approx(mean_square / 2, rel=0.25)

    (gappy.folder / "start.csv").write_text("x,y,vorticity\n0.5,0.5,1\n0.75,0.25,-1\n")
    files = (
        "--from",
        gappy.folder / "start.csv",
        "--at",
        gappy.folder / "start.csv",
        "--out",
        gappy.folder / "out.csv",
    )
    gappy("forecast", "tiny-fno-none-s0", "--times", "0,0.25,1", *files)
    first, between, last = pd.read_csv(gappy.folder / "out.csv").vorticity.to_numpy().reshape(3, 2)
    np.testing.assert_allclose([first, between], [[1, -1], 0.75 * first + 0.25 * last], atol=1e-4)


@pytest.mark.parametrize("frames_later", [0.5, 2])
def test_later_readings_correct_a_stepped_frame_near_themselves(gappy, frames_later):
    gappy("fit", "--model", "fno")
    model, dataset = enfpde.load("tiny-fno-none-s0", workdir=gappy.folder), Dataset(gappy.folder / "data/tiny.zarr")
    late = frames_later * dataset.layout.frame_interval
    places = pd.DataFrame(dataset.layout.grid.coordinates, columns=["x", "y"])
    first = places.assign(time=0.0, vorticity=dataset.splits["test"].read(0)[0].ravel())

    def analysis(*readings):
        return model.forecast(pd.concat(readings), [late], at=places, keep_all=True).vorticity.values.ravel()

    background = analysis(first)
    stepped, sensor = places.assign(time=late, vorticity=background), 6 * 12 + 6
    np.testing.assert_allclose(analysis(first, stepped.loc[[sensor]]), background, atol=1e-4)

    raised = stepped.assign(vorticity=background + 0.1)
    increment = analysis(first, raised.loc[[sensor]]) - background
    far_corner = 11 * 12 + 11
    assert increment[sensor] == pytest.approx(0.1, abs=1e-4)
    assert 0.1 > increment[sensor + 1] > 0.01 > abs(increment[far_corner])
    np.testing.assert_allclose(analysis(first, raised), raised.vorticity, atol=1e-4)
