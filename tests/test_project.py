import ast
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import xarray as xr

from enfpde.geometry.outlines import GEOMETRIES

ROOT = Path(__file__).parents[1]


def modules_after(code):
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {code}"
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()


def test_help_imports_nothing_heavy():
    assert not {"jax", "zarr", "matplotlib"} & set(modules_after("from enfpde.cli import main; main(['--help'])"))


def test_generating_and_listing_need_no_jax():
    assert "jax" not in modules_after("import enfpde.stages.generate, enfpde.stages.status")


def test_a_forecast_does_not_wait_for_what_only_training_and_pictures_need():
    loaded = modules_after("import enfpde.stages.forecast, enfpde.models.anchored.forms")
    assert not {"zarr", "optax", "loky", "matplotlib"} & set(loaded)


def test_a_map_is_read_and_written_through_xarray_without_dask(tmp_path):
    """Only in a process of its own has xarray not found Dask already."""
    axis = np.linspace(0, 1, 6)
    image = xr.DataArray(np.add.outer(axis, axis**2), {"y": axis, "x": axis}, name="u")
    image.to_netcdf(tmp_path / "image.nc")
    line = ["interpolate", str(tmp_path / "image.nc"), f"--out={tmp_path / 'map.zarr'}", f"--workdir={tmp_path}"]
    assert "dask.array" not in modules_after(f"from enfpde.cli import main; main({line})")
    np.testing.assert_allclose(xr.open_zarr(tmp_path / "map.zarr").u.transpose("y", "x"), image, atol=0.05)


def test_the_results_page_is_what_the_kept_results_give():
    page = runpy.run_path(ROOT / "benchmarks/results_page.py")["page"]
    assert (ROOT / "docs/results.md").read_text(encoding="utf-8") == page(), "Run `make results`."


def test_only_geometry_and_the_readers_know_a_domain_or_an_axis_by_name():
    names = {*GEOMETRIES, *(axis for each in GEOMETRIES.values() for axes in each.axes for axis in axes)} - {"r"}
    knowing = {
        path.relative_to(ROOT).parent.as_posix()
        for path in (ROOT / "enfpde").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Constant) and node.value in names
    }
    assert {folder for folder in knowing if not folder.startswith("enfpde/data/readers")} == {"enfpde/geometry"}
