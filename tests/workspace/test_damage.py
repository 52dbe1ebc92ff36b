"""Datasets and runs that are not as they were written."""

import json
import os
import pickle

import numpy as np
import pytest
import xarray as xr

RUN = "tiny-anchored-translation-s0"
DATASET = "data/tiny.zarr"


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


def remove(path):
    path.unlink()


@pytest.fixture
def copy(tiny_run, tmp_path):
    return tiny_run.copied_to(tmp_path)


def test_damaged_trajectories_are_noticed_and_they_alone_solved_again(copy, tiny_run, tiny):
    for harm, file, command, says in [
        (flip, "test/vorticity/c/1/0/0/0", "evaluate", "Trajectory 1 of the test split"),
        (remove, "test/vorticity/c/0/0/0/0", "evaluate", "Trajectory 0 of the test split"),
        (cut, "val/vorticity/c/1/0/0/0", "fit --name new", "Trajectory 1 of the val split"),
        (remove, "checksums/train/c/5/0", "fit --name new", "Trajectory 5 of the train split"),
        (flip, "checksums/train/c/4/0", "fit --name new", "Trajectory 4 of the train split"),
        (flip, "train/vorticity/c/2/0/0/0", "fit --name new", "Trajectory 2 of the train split"),
    ]:
        harm(copy.folder / DATASET / file)
        message = copy(*command.split(), expect=2).stderr
        assert says in message and "`enfpde generate`" in message
    assert "Solving 6 of 10" in copy("generate", tiny, "--workers", 1).stderr
    assert copy.contents(DATASET) == tiny_run.contents(DATASET)


@pytest.mark.parametrize(
    "harms",
    [
        {"train/x/c/0": remove, "val/time/c/0": flip, "zarr.json": cut, "test/vorticity/zarr.json": remove},
        {"checksums/zarr.json": cut},
    ],
    ids=["description", "seal"],
)
def test_damaged_coordinates_and_metadata_are_noticed_and_written_again(copy, tiny_run, tiny, harms):
    for file, harm in harms.items():
        harm(copy.folder / DATASET / file)
        assert all("is damaged" in copy(command, expect=2).stderr for command in ("fit", "evaluate"))
    damaged = copy.contents()
    assert "the command that made it" in copy("generate", tiny, "--seed", 1, expect=2).stderr
    assert copy.contents() == damaged
    assert "Solving 0 of 10" in copy("generate", tiny).stderr
    assert copy.contents(DATASET) == tiny_run.contents(DATASET)


def test_a_lost_static_field_is_noticed_and_imported_again(cli):
    values = np.random.default_rng(0).normal(size=(10, 3, 3))
    xr.Dataset({"u": (("time", "x", "y"), values), "depth": (("x", "y"), values[0])}).to_netcdf(cli.folder / "in.nc")
    cli("import", "{}/in.nc", "--name", "own")
    whole = cli.contents()
    remove(cli.folder / "data/own.zarr/static/train/c/0/0/0/0")
    assert "`enfpde import` with --overwrite" in cli("fit", expect=2).stderr
    cli("import", "{}/in.nc", "--name", "own", "--overwrite")
    assert cli.contents() == whole


@pytest.mark.parametrize("harm", [flip, cut])
@pytest.mark.parametrize("file", ["weights.npz", "statistics.npz"])
def test_a_damaged_run_is_named(copy, file, harm):
    harm(copy.folder / "runs" / RUN / file)
    assert all(f"{file} is damaged" in copy(command, expect=2).stderr for command in ("evaluate", "fit"))


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [('"frame_interval": ', '"frame_interval": 1', "has been changed"), ('"fields"', '"feilds"', "dataset.fields")],
)
def test_an_edited_record_is_refused(copy, old, new, says):
    path = copy.folder / "runs" / RUN / "run.json"
    path.write_text(path.read_text().replace(old, new))
    assert says in copy("evaluate", RUN, expect=2).stderr


def test_edited_scores_are_worked_out_again(copy, undrawn):
    printed, path = copy("evaluate", "--json").stdout, copy.folder / "runs" / RUN / "scores.json"
    path.write_text(path.read_text().replace('"windows": ', '"windows": 1'))
    for name in ("log.json", "cost.json"):
        (path.parent / name).write_text('[{"phase": 1}]')
    assert copy("evaluate", "--json").stdout == printed


def test_files_from_a_newer_release_are_refused_and_left_alone(copy, tiny):
    for file, commands in {
        f"runs/{RUN}/run.json": [["evaluate"], ["fit"]],
        f"{DATASET}/zarr.json": [["fit"], ["generate", tiny]],
    }.items():
        path = copy.folder / file
        path.write_text(path.read_text().replace('"format_version": 3', '"format_version": 4'))
        before = copy.contents()
        assert all("Upgrade enfpde" in copy(*command, expect=2).stderr for command in commands)
        assert copy.contents() == before


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_no_file_gets_its_code_run(copy):
    folder, trap = copy.folder, Trap(copy.folder / "sprung")
    objects = np.full((4, 3, 3), trap, object)
    np.save(folder / "trap.npy", objects)
    np.savez(folder / "trap.npz", u=objects)
    (folder / "trap.pkl").write_bytes(pickle.dumps(trap))
    xr.Dataset({"u": (("time", "x", "y"), np.ones((4, 3, 3)))}).to_zarr(folder / "trap.zarr", zarr_format=2)
    (folder / "trap.zarr/.zmetadata").unlink()
    about = folder / "trap.zarr/u/.zarray"
    about.write_text(json.dumps(json.loads(about.read_text()) | {"compressor": {"id": "pickle"}}))
    (folder / "trap.zarr/u/0.0.0").write_bytes(pickle.dumps(trap))
    for name in ("trap.npy", "trap.npz", "trap.pkl", "trap.zarr"):
        copy("import", folder / name, "--dims", "time,x,y", "--name", "own", expect=2)
    copy("fit", folder / "trap.zarr", expect=2)

    weights = folder / "runs" / RUN / "weights.npz"
    np.savez(weights, **dict.fromkeys(np.load(weights), objects))
    assert "weights.npz is damaged" in copy("evaluate", expect=2).stderr
    assert not trap.path.exists()
    pickle.loads(pickle.dumps(trap))
    assert trap.path.exists()
