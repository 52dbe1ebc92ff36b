"""VTK and XDMF, and a mesh for each run."""

from dataclasses import replace

import meshio
import numpy as np
import pandas as pd
import pytest
from enfpde.generators.obstacle import Obstacle, Pin
from numpy.testing import assert_allclose

from enfpde.data.dataset import Dataset
from enfpde.geometry.shapes import SHAPE_FIELDS, Shape


def mesh(run=0, time=0.0, resolution=16):
    grid = Obstacle(resolution=resolution).mesh_for(Pin(0.35 + 0.05 * run, 0.5, 0.15))
    points = np.pad(grid.coordinates, ((0, 0), (0, 1)))
    on_cells = {"level": [np.full(len(grid.cells), time)]}
    return meshio.Mesh(points, [("triangle", grid.cells)], {"T": points[:, 0] + time, "flow": 2 * points}, on_cells)


def imported(cli, *arguments):
    cli("import", *arguments, "--name", "own")
    return Dataset(cli.folder / "data/own.zarr")


def write_series(folder, kind, run=0):
    folder.mkdir(parents=True)
    if kind == "xdmf":
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)  # where meshio puts the values
            with meshio.xdmf.TimeSeriesWriter("run.xdmf") as writer:
                writer.write_points_cells(mesh(run).points, mesh(run).cells)
                for each in (mesh(run, time) for time in (0.0, 5.0, 10.0)):
                    writer.write_data(each.cell_data["level"][0][0], each.point_data, each.cell_data)
        return
    for time in (0, 5, 10):
        mesh(run, time).write(folder / f"step_{time}.{'vtk' if kind == 'vtk' else 'vtu'}")
    if kind == "pvd":
        entries = "".join(f'<DataSet timestep="{time}" file="step_{time}.vtu"/>' for time in (0, 5, 10))
        (folder / "run.pvd").write_text(f'<VTKFile type="Collection"><Collection>{entries}</Collection></VTKFile>')


@pytest.mark.parametrize("kind", ["pvd", "xdmf", "vtu", "vtk"])
def test_a_series_has_its_times_vectors_cells_and_values_on_cells(cli, kind):
    write_series(cli.folder / "run", kind)
    dataset = imported(cli, "{}/run")
    (x, y), train = dataset.layout.grid.coordinates.T, dataset.splits["train"]
    assert list(dataset.layout.fields) == ["T", "flow_x", "flow_y", "level"] and list(train.times(0)) == [0, 5, 10]
    assert dataset.layout.vectors == (("flow_x", "flow_y"),) and len(dataset.layout.grid.cells) == len(mesh().cells[0])
    assert_allclose(train.read(0)[1].T, [x + 5, 2 * x, 2 * y, 0 * x + 5], rtol=1e-6)


def test_runs_keep_their_own_points_and_tell_their_shape(cli):
    for run in range(4):
        write_series(cli.folder / f"runs/{run}", "pvd", run)
    dataset = imported(cli, "{}/runs", "--var", "T")
    test, (x, y) = dataset.splits["test"], dataset.layout.grid.coordinates.T
    assert_allclose(test.mesh(0).coordinates, mesh(3).points[:, :2])
    assert_allclose(test.read_own(0)[2, :, 0], mesh(3, 10).point_data["T"], rtol=1e-6)
    assert dataset.layout.static == SHAPE_FIELDS
    assert_allclose(test.conditions(0).static[:, 0], np.hypot(x - 0.5, y - 0.5) - 0.15, atol=0.01)
    assert "done already" in cli("import", "{}/runs", "--var", "T", "--name", "own").stderr


def test_a_table_gives_the_parameters_of_designs_in_files_of_their_own(cli):
    for run in range(6):
        mesh(run).write(cli.folder / f"case{run:02}.vtu")
    pd.DataFrame({"design": range(6)[::-1], "load (W)": np.arange(6.0)[::-1] ** 2}).to_csv(
        cli.folder / "designs.csv", index=False
    )
    dataset = imported(cli, *sorted(cli.folder.iterdir()), "--parameter", "load")
    assert dataset.steady and dataset.splits["train"].parameters.ravel().tolist() == [0, 1, 4, 9]
    assert dataset.units["load"] == "W"


@pytest.mark.parametrize("with_cells", [True, False])
def test_a_hole_is_found_but_a_gap_between_stations_is_none(with_cells):
    grid, at = Obstacle().mesh_for(Pin(0.4, 0.6, 0.1)), np.random.default_rng(0).random((2000, 2))
    shape, distance = Shape.of(grid if with_cells else replace(grid, cells=None), grid), np.hypot(*(at - [0.4, 0.6]).T)
    assert shape.is_evident and not shape.is_void(grid.coordinates).any()
    assert_allclose(shape.distance(at), distance - 0.1, atol=3e-3)
    assert not Shape.of(replace(grid, axes={"x": at[:, 0], "y": at[:, 1]}, cells=None), grid).is_evident
