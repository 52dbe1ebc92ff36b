import os
import shutil
import signal
import time
import warnings

import dask
import numpy as np
import pytest
import xarray as xr
import zarr
from distributed import LocalCluster


def fields(cli, name, split="train"):
    return xr.open_zarr(cli.folder / "data" / f"{name}.zarr", group=split).vorticity


@pytest.fixture(scope="module")
def reference(shared_cli, tiny):
    shared_cli("generate", tiny, "--workers", 2)
    return shared_cli


def test_plain_xarray_opens_the_promised_layout(reference):
    path = reference.folder / "data" / "tiny.zarr"
    with warnings.catch_warnings(action="error"):
        train = xr.open_zarr(path, group="train")
    assert list(train.data_vars) == ["vorticity"] and train.vorticity.dtype == np.float32
    assert train.vorticity.dims == ("trajectory", "time", "x", "y") and train.vorticity.shape == (6, 5, 12, 12)
    np.testing.assert_allclose(train.x, np.arange(12) / 12)
    assert train.time.values.tolist() == [2, 3, 4, 5, 6] and train.time.attrs == {"time_unit": "1"}
    root = zarr.open_group(path, mode="r")
    assert set(root.attrs) == {"format_version", "geometry", "symmetry", "settings", "solver"}
    assert (root.attrs["geometry"], root.attrs["solver"]["name"]) == ("torus", "py-pde")
    assert [type(codec).__name__ for codec in root["train/vorticity"].compressors] == ["Crc32cCodec"]


def test_no_two_trajectories_are_alike(reference):
    starts = np.concatenate([fields(reference, "tiny", split)[:, 0, 0, 0] for split in ("train", "val", "test")])
    assert len(set(starts)) == 10


def test_more_trajectories_are_added_to_those_there_whatever_the_workers(cli, tiny, reference):
    cli("generate", tiny, "--set", "generate.train=2", "--workers", 1)
    assert "Solving 4 of 10" in cli("generate", tiny, "--workers", 1).stderr
    assert cli.contents() == reference.contents()
    assert "done already" in cli("generate", tiny).stderr


def test_other_settings_are_refused_unless_overwritten(cli, tiny, reference):
    shutil.copytree(reference.folder / "data", cli.folder / "data")
    message = cli("generate", tiny, "--seed", 3, "--set", "generate.train=4", expect=2).stderr
    assert "generate.seed: it has 0, you asked for 3" in message and "generate.train: it has 6" in message
    assert cli.contents() == reference.contents()
    cli("generate", tiny, "--seed", 3, "--overwrite")
    assert not np.allclose(fields(cli, "tiny"), fields(reference, "tiny"))


def test_pooling_stores_block_means_at_the_mean_coordinates(cli, tiny, reference):
    cli("generate", tiny, "--set", "generate.pool=2")
    xr.testing.assert_allclose(fields(cli, "tiny"), fields(reference, "tiny").coarsen(x=2, y=2).mean(), atol=1e-6)


def test_a_killed_command_leaves_an_unfinished_dataset_that_says_so(cli, tiny):
    many = ("generate", tiny, "--set", "generate.train=60")
    cli.kill_when((cli.folder / "data/tiny.zarr/checksums/train/c/5/0").exists, *many)
    assert "unfinished" in cli("status").stdout
    assert "unfinished" in cli("fit", "tiny", expect=2).stderr


def test_two_commands_on_one_name_leave_it_whole(cli, tiny, reference):
    processes = [cli.start("generate", tiny, "--workers", 1) for _ in range(2)]
    for process in processes:
        _, message = process.communicate()
        assert process.returncode == 0 or (process.returncode == 2 and "Another command" in message)
    assert cli.contents() == reference.contents()


def test_a_blow_up_names_the_trajectory_and_keeps_the_others(cli, tiny):
    # At this step, some starts blow up and others do not.
    unstable = ["equation.dt=1", "equation.viscosity=0", "equation.forcing=0.45", "frames=10", "train=20"]
    message = cli("generate", tiny, "--workers", 1, *(f"--set=generate.{key}" for key in unstable), expect=1).stderr
    failed = int(message.split("in trajectory ")[1].split()[0])
    assert "generate.equation.dt=0.5" in message and failed > 0
    assert f"unfinished: {failed} of 24" in cli("status").stdout


def test_the_jax_solver_gives_the_references_data_and_a_dataset_keeps_its_solver(cli, tiny, reference):
    cli("generate", tiny, "--solver", "jax", "--set", "generate.train=3")
    assert "Solving 3 of 10 trajectories with exponax" in cli("generate", tiny).stderr
    cli("generate", tiny, "--solver", "jax", "--name", "whole")
    assert cli.contents("data/tiny.zarr") == cli.contents("data/whole.zarr")
    xr.testing.assert_allclose(fields(cli, "tiny"), fields(reference, "tiny"), atol=2e-3)
    assert "it has 'jax', you asked for 'reference'" in cli("generate", tiny, "--solver", "reference", expect=2).stderr


def test_without_dedalus_what_needs_it_says_how_to_get_it(cli, tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/dedalus.py").write_text("raise ImportError('no Dedalus here')")
    monkeypatch.syspath_prepend(tmp_path / "site")  # workers inherit the path
    for arguments in (["convection"], ["heat-sphere", "--solver", "reference"]):
        assert "make install" in cli("generate", *arguments, expect=2).stderr
    assert "convection cannot run" in cli("reproduce", "--preset", "smoke", expect=2).stderr
    diagnosis = cli("doctor").stdout
    assert "make install" in diagnosis and "works, for heat-plane" in diagnosis
    assert not (tmp_path / "data").exists()


def test_a_dask_cluster_that_loses_a_worker_gives_the_same_data(cli, tiny):
    many = ("generate", tiny, "--set", "generate.train=80")
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        with cli.start(*many, "--scheduler", cluster.scheduler_address) as process:
            while not (cli.folder / "data/tiny.zarr/checksums/train/c/5/0").exists():
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.002)
            os.kill(cluster.workers[0].pid, signal.SIGKILL)
            assert not (cli.folder / "data/tiny.zarr/checksums/test/c/0/0").exists()
            _, message = process.communicate()
        assert process.returncode == 0, message
    cli(*many, "--name", "local")
    assert cli.contents("data/tiny.zarr") == cli.contents("data/local.zarr")


def test_a_scheduler_that_does_not_answer_leaves_dask_as_it_was(cli, tiny):
    cli("generate", tiny, "--scheduler", "pigeon://127.0.0.1:1", expect=2)
    assert dask.config.get("scheduler", None) is None
