"""Both models on a dataset with land, scattered gaps and a lost frame."""

import json

import numpy as np
import pytest

from enfpde.data.dataset import Dataset
from enfpde.data.store import StoreWriter


@pytest.fixture(scope="module")
def gappy(shared_cli, tiny):
    shared_cli("generate", tiny)
    path, rng = shared_cli.folder / "data/tiny.zarr", np.random.default_rng(0)
    store = StoreWriter(path)
    for name, split in Dataset(path).splits.items():
        for index, (_, frames) in enumerate(list(split.stream())):
            frames = frames.reshape(1, 5, 12, 12).copy()
            frames[..., :3, :4] = np.nan
            frames[rng.random(frames.shape) < 0.2] = np.nan
            if index == 1:
                frames[:, 1] = np.nan
            store.write(name, index, frames)
    store.finish()
    return shared_cli


@pytest.mark.parametrize("model", ["anchored", "paper"])
def test_gaps_are_left_out_of_training_and_scoring(gappy, model):
    assert "diverged" not in gappy("fit", "--model", model).stderr
    rows = json.loads(gappy("evaluate", "--sparse", 0.5, "--json").stdout)["results"]
    assert all(None not in row["mse_by_lead"] for row in rows)
    errors = {row["method"]: row["mse_t_in"] for row in rows if (row["split"], row["observed"]) == ("test", 1)}
    assert model == "paper" or errors["anchored"] < errors["persistence"]
