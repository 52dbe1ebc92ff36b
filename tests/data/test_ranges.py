import numpy as np
import pytest
import xarray as xr

import enfpde
from enfpde.data.dataset import Dataset
from enfpde.data.ranges import survey

NORMAL = np.random.default_rng(0).normal(size=(60, 12, 12))


def ranges_of(values, folder):
    enfpde.import_data(xr.DataArray(values, dims=("time", "x", "y")), "own", workdir=folder)
    return survey(Dataset(folder / "data/own.zarr"))


@pytest.mark.parametrize(
    ("values", "bounds"),
    [
        (np.maximum(NORMAL - 1, 0), {"min": 0}),
        (np.exp(1.5 * NORMAL), {"min": 0}),
        (np.clip(50 + 40 * NORMAL, 0, 100), {"min": 0, "max": 100}),
        (15 + 3 * NORMAL, None),
        (np.exp(NORMAL) - 0.5, None),
        (0 * NORMAL, None),
    ],
    ids=["rain", "pollution", "cloud", "summer", "skewed with a sign", "constant"],
)
def test_only_a_field_that_crowds_against_a_bound_gets_it_and_no_heavy_tail_is_wild(tmp_path, values, bounds):
    assert ranges_of(values, tmp_path)[:2] == ({}, {"u": bounds} if bounds else {})


def test_wild_values_are_named_and_read_as_gaps_and_test_has_no_say(tmp_path, capsys):
    values = 280 + NORMAL
    values[7, 1, 1], values[44, 2, 2], values[55, 3, 3] = 950, 0, 5000
    limits = ranges_of(values, tmp_path).plausible
    assert "0 at time 44, 950 at time 7." in capsys.readouterr().err
    train = Dataset(tmp_path / "data/own.zarr").for_training(limits).splits["train"].read(0)
    assert np.argwhere(np.isnan(train)).tolist() == [[7, 13, 0]]


def test_a_field_that_val_lacks_is_refused(tmp_path):
    with pytest.raises(enfpde.InputError, match="u has no values in the frames of val"):
        ranges_of(np.where(abs(np.arange(60) - 44.5)[:, None, None] < 3, np.nan, NORMAL), tmp_path)
