"""A dataset's folders are valid and distinct on Windows and macOS, and its fields keep their names."""

import numpy as np
import xarray as xr
from numpy.testing import assert_array_equal

from enfpde.data.dataset import Dataset


def test_names_that_no_folder_can_have_are_stored_under_others(cli):
    names = ["U", "u", "u_", "Time", "dT*dx", "aux", "why?"]
    axes = {"time": np.arange(12.0), "x": np.arange(5.0), "y": np.arange(4.0)}
    values = np.random.default_rng(0).random((len(names), 12, 5, 4), np.float32)
    fields = {name: (list(axes), each) for name, each in zip(names, values, strict=True)}
    xr.Dataset(fields, axes).to_netcdf(cli.folder / "in.nc")

    cli("import", "{}/in.nc", "--name", "own")

    folders = {path.name for path in (cli.folder / "data/own.zarr/train").iterdir() if path.is_dir()}
    assert folders == {"time", "x", "y", "U", "u_", "u__", "Time_", "dT_dx", "_aux", "why_"}
    dataset = Dataset(cli.folder / "data/own.zarr")
    assert list(dataset.layout.fields) == names
    assert_array_equal(dataset.splits["train"].read(0, slice(0, 1))[0].T, values[:, 0].reshape(len(names), -1))
