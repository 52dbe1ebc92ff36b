"""VTK and XDMF, and a mesh for each run."""

import sys
from dataclasses import replace

import meshio
import numpy as np
import pandas as pd
import pytest
from enfpde.generators.obstacle import Obstacle, Pin
from numpy.testing import assert_allclose
from vtkmodules.vtkCommonDataModel import vtkImageData
from written_files import NODES, QUADS, square, with_arrays, write_pieces, write_vtk, write_xdmf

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


def write_run(folder, suffix, listed_on_cells=("level",)):
    """Write two pieces a frame. They share an edge, which the second has worked out with other rounding."""
    folder.mkdir()
    for frame in range(3):
        pieces = [
            square(shift, {"T": NODES[:, 0] + shift + frame}, {"level": np.full(4, float(rank))})
            for rank, shift in enumerate([0, 1 + 2e-16])
        ]
        write_pieces(folder / f"step{frame}{suffix}", pieces, ["T"], listed_on_cells)


@pytest.mark.parametrize("suffix", [".pvtu", ".vtm"])
@pytest.mark.parametrize("pattern", ["run", "run/*"], ids=["folder", "each file"])
def test_pieces_make_one_mesh_with_the_values_on_all_their_cells(cli, suffix, pattern):
    write_run(cli.folder / "run", suffix)
    dataset = imported(cli, *(path for path in sorted(cli.folder.glob(pattern)) if path.suffix or pattern == "run"))
    x = dataset.layout.grid.coordinates[:, 0]
    assert (len(x), len(dataset.layout.grid.cells), len(dataset.splits["train"].times(0))) == (15, 8, 3)
    assert_allclose(dataset.splits["train"].read(0)[2].T, [x + 2, np.clip(x - 0.5, 0, 1)], atol=1e-6)


def test_a_parallel_file_may_list_the_connectivity_among_its_data_as_fenics_does(cli):
    write_run(cli.folder / "run", ".pvtu", ["connectivity", "offsets", "types", "level"])
    assert list(imported(cli, "{}/run").layout.fields) == ["T", "level"]


def test_ghost_cells_give_no_values(cli):
    ghosts = {"level": np.array([1.0, 1, -5, -5]), "vtkGhostType": np.array([0, 0, 1, 1], np.uint8)}
    for frame in range(3):
        write_pieces(cli.folder / f"step{frame}.vtm", [square(0, {}, ghosts), square(0.5, {}, {"level": np.ones(4)})])
    values = imported(cli, *sorted(cli.folder.glob("*.vtm"))).splits["train"].read(0)
    assert values.shape == (3, 12, 1) and np.all(values == 1)


@pytest.mark.parametrize("damage", ["missing", "cut short"])
def test_a_damaged_piece_is_refused(cli, damage):
    write_run(cli.folder / "run", ".pvtu")
    piece = cli.folder / "run/step1_p1.vtu"
    if damage == "missing":
        piece.unlink()
    else:
        piece.write_bytes(piece.read_bytes()[:-200])
    assert "step1" in cli("import", "{}/run", "--name", "own", expect=2).stderr
    assert not cli.contents("data")


def test_a_changed_piece_is_noticed_when_its_set_is_imported_again(cli):
    write_run(cli.folder / "run", ".pvtu")
    sets = sorted(cli.folder.glob("run/*.pvtu"))
    imported(cli, *sets)
    write_vtk(cli.folder / "run/step1_p0.vtu", square(0, {"T": np.arange(9.0)}, {"level": np.zeros(4)}))
    assert "have changed" in cli("import", *sets, "--name", "own", expect=2).stderr


def test_polyhedra_keep_the_values_on_them(cli):
    corners = np.array(list(np.ndindex(2, 2, 2)), float)
    faces = [np.arange(8).reshape(2, 2, 2).take(end, axis).ravel()[[0, 1, 3, 2]] for axis, end in np.ndindex(3, 2)]
    for frame in range(3):
        cube = meshio.Mesh(corners, [("polyhedron8", [faces])], cell_data={"T": [[frame + 0.5]]})
        cube.write(cli.folder / f"step{frame}.vtu")
    assert np.all(imported(cli, *sorted(cli.folder.iterdir())).splits["train"].read(0)[2] == 2.5)


def test_an_image_stays_a_grid_and_has_gaps_where_resampling_found_nothing(cli):
    y, x = np.mgrid[:3, :4].reshape(2, -1)
    valid = x + y > 0
    for frame in range(3):
        image = vtkImageData()
        image.SetDimensions(4, 3, 1)
        arrays = {"T": (300.0 + 10 * x + y + frame) * valid, "vtkValidPointMask": valid.astype(np.int8)}
        write_vtk(cli.folder / f"{frame}.vti", with_arrays(image, arrays, on_whole={"TimeValue": frame / 4}))
    train = cli.imported(*sorted(cli.folder.iterdir()))["train"].to_dataset()
    expected = (300 + 4 * train.time + 10 * train.x + train.y).where(train.x + train.y > 0)
    assert list(train.data_vars) == ["T"]
    assert_allclose(train["T"][0], expected)


@pytest.mark.parametrize(
    ("names", "times"),
    [
        (["T_0.05", "T_0.1", "T_1", "T_1.5"], [[0.05, 0.1, 1, 1.5]]),
        (["T_5e-05", "T_0.0001", "T_0.00015"], [[5e-5, 1e-4, 1.5e-4]]),
        (["T_8_2d", "T_9_2d", "T_10_2d"], [[8, 9, 10]]),
        ([f"case{run}.{frame:04}" for run in (1, 2) for frame in range(3)], [[0, 1, 2]] * 2),
        (["case1.1", "case1.9", "case1.10"], [[1, 9, 10]]),
    ],
)
def test_numbers_in_names_are_times(cli, names, times):
    for number, name in enumerate(names):
        write_vtk(cli.folder / f"{name}.vtu", square(0, {"T": NODES[:, 0] + number}))
    train = imported(cli, *sorted(cli.folder.iterdir())).splits["train"]
    assert_allclose([train.times(run) for run in range(len(times))], times)
    assert list(train.read(0)[:, 0, 0]) == list(range(len(times[0])))


@pytest.mark.parametrize("repeats_mesh", [False, True], ids=["DOLFINx", "FEniCS"])
def test_xdmf_may_have_a_collection_for_each_function(cli, repeats_mesh):
    x, y, _ = NODES.T
    functions = {
        "T": ("Node", {time: (x + time)[:, None] for time in (0, 0.5, 1)}),
        "flow": ("Node", {time: time * NODES for time in (0, 0.5, 1)}),
        "conductivity": ("Cell", {0: np.full((4, 1), 3.0)}),
    }
    write_xdmf(cli.folder / "run.xdmf", functions, repeats_mesh)
    dataset = imported(cli, *sorted(cli.folder.iterdir()))
    assert (list(dataset.layout.fields), list(dataset.layout.static)) == (["T", "flow_x", "flow_y"], ["conductivity"])
    assert_allclose(dataset.splits["train"].read(0)[1].T, [x + 0.5, x / 2, y / 2])


def test_xdmf_may_mix_kinds_of_cell(cli):
    cells = [("quad", QUADS[:3]), ("triangle", [[4, 7, 8], [4, 8, 5]]), ("line", [[0, 1]])]
    levels = [np.ones(3), np.ones(2), np.array([7.0])]
    meshio.Mesh(NODES, cells, cell_data={"level": levels}).write(cli.folder / "mesh.xdmf")
    dataset = imported(cli, "{}/mesh.xdmf")
    assert len(dataset.layout.grid.cells) == 5 and np.all(dataset.splits["train"].read(0) == 1)


def test_only_vtks_own_files_need_its_extra(cli, monkeypatch):
    for kind in ("vtu", "xdmf"):
        write_series(cli.folder / kind, kind)
    for module in [name for name in sys.modules if name.startswith("vtkmodules")]:
        monkeypatch.setitem(sys.modules, module, None)
    assert "enfpde[vtk]" in cli("import", "{}/vtu", "--dry-run", expect=2).stderr
    assert "flow_x" in cli("import", "{}/xdmf", "--dry-run").stdout
