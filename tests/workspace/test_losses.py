"""Nothing of a user's is destroyed or mislabelled, and a workspace behaves alike wherever it is."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from plotly.offline import get_plotlyjs
from tripwire import tripwire

import enfpde
from enfpde.cli.process import trim_cache
from enfpde.data.dataset import Dataset
from enfpde.data.readers.formats import netcdf
from enfpde.data.seen import SeenFrames

BRIEF = ["--model=fno", "--preset=smoke", "--set=fit.fno.one_step.steps=0"]


def weather(frames=40):
    hours, lat, lon = np.meshgrid(np.arange(frames), 50.0 + np.arange(6), np.arange(6.0), indexing="ij")
    heat = 280 + np.sin(lon / 2 - 0.3 * hours) + np.random.default_rng(0).normal(0, 0.1, hours.shape)
    axes = {"time": pd.date_range("2020-01-01", periods=frames, freq="h"), "lat": lat[0, :, 0], "lon": lon[0, 0]}
    return xr.Dataset({"heat": (tuple(axes), heat), "damp": (tuple(axes), np.cos(heat))}, axes)


@pytest.fixture(scope="module")
def measured(shared_cli):
    weather().to_netcdf(shared_cli.folder / "all.nc")
    shared_cli("import", "{}/all.nc", "--name", "all")
    shared_cli("fit", "--name", "run", *BRIEF)
    return shared_cli


@pytest.fixture
def copy(measured, cli):
    (cli.folder / "readings").mkdir()
    weather().isel(time=[30]).to_netcdf(cli.folder / "readings/now.nc")
    return measured.copied_to(cli.folder)


def forecast(cli, *flags, **expect):
    return cli("forecast", "run", "--from", "{}/readings", "--times", "1", *flags, **expect).stderr


def test_an_import_resumes_by_name_in_whatever_order_its_files_list_the_fields(cli):
    data = weather().assign(depth=lambda data: data.lat * data.lon, slope=lambda data: data.lat + data.lon)
    data.to_zarr(cli.folder / "in.zarr", consolidated=False)

    def full_disk(_):
        if (cli.folder / "data/own.zarr/checksums/train/c/0/0").exists():
            raise OSError

    with tripwire(cli.folder, full_disk):
        cli("import", "{}/in.zarr", "--name", "own", expect=1)

    def read_in_reverse(*arguments, **keywords):
        (source,) = netcdf.read_netcdf(*arguments, **keywords)
        return [type(source)(source.label, source.data[list(source.data)[::-1]])]

    with patch("enfpde.data.readers.formats.read_netcdf", read_in_reverse):
        tree = cli.imported("{}/in.zarr")
    assert tree["test"].attrs["fields"] == ["damp", "heat"]
    for name in ("heat", "damp"):
        np.testing.assert_allclose(tree["test"][name][0], data[name][32:].transpose("time", "lon", "lat"), rtol=1e-6)
    np.testing.assert_array_equal(tree["static"]["test"], tree["static"]["train"])


@pytest.mark.usefixtures("undrawn")
def test_another_dataset_is_paired_by_name_and_gets_a_report_of_its_own(copy):
    own = enfpde.evaluate(workdir=copy.folder)
    page = (copy.folder / "runs/run/report.html").read_bytes()
    enfpde.import_data(weather()[["damp", "heat"]], "turned", workdir=copy.folder)
    turned = enfpde.evaluate(data="turned", workdir=copy.folder)
    assert list(turned.channels) == list(own.channels)
    assert (copy.folder / "runs/run/report.html").read_bytes() == page
    assert "<b>turned</b>" in (copy.folder / "runs/run/reports/turned/report.html").read_text()


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data,
        lambda data: data.isel(lon=slice(1, None)) - 273.15,
        lambda data: data[["damp", "heat"]].assign_coords(time=data.time + pd.Timedelta(days=9)),
    ],
    ids=["same", "cropped and converted", "on another clock"],
)
@pytest.mark.usefixtures("undrawn")
def test_frames_that_a_run_was_fitted_on_are_not_scored_as_test(copy, change):
    shutil.rmtree(copy.folder / "data")
    for name, frames in {"early": 30, "overlapping": 38}.items():
        enfpde.import_data(change(weather().isel(time=slice(frames))), name, workdir=copy.folder)
    assert "was fitted on frames of every test window" in copy("evaluate", "--data", "early", expect=2).stderr
    outcome = copy("evaluate", "--data", "overlapping", "--json")  # its test is 30 to 37, and val ended with 31
    assert "Leaving out 2 test windows" in outcome.stderr and json.loads(outcome.stdout)["results"][-1]["windows"] == 2


@pytest.mark.parametrize("withhold", [None, 0.2])
def test_undated_frames_are_known_by_their_values_though_some_repeat_or_points_were_withheld(tmp_path, withhold):
    data = weather().drop_vars("time")
    data.heat[[2, 5]], data.damp[[2, 5]] = 0, 0
    enfpde.import_data(data, "all", withhold=withhold, workdir=tmp_path)
    enfpde.import_data(data.isel(time=slice(8, 35)), "part", workdir=tmp_path)  # whose test is 30 to 34
    whole, part = (Dataset(tmp_path / f"data/{name}.zarr") for name in ("all", "part"))
    assert list(*SeenFrames.of(whole).among(part.splits["test"])) == [True, True, False, False, False]


def test_a_run_inherits_the_frames_of_the_one_that_it_starts_from(copy):
    enfpde.import_data(weather().isel(time=slice(30)), "early", workdir=copy.folder)
    copy("fit", "early", "--init", "run", *BRIEF)
    assert "every test window of early" in copy("evaluate", expect=2).stderr


@pytest.mark.usefixtures("undrawn")
def test_scores_are_kept_only_for_the_code_that_made_them(copy):
    copy("evaluate")
    assert "done already" in copy("evaluate").stderr
    with patch("enfpde.stages.evaluate.evaluation.code_digest", return_value="another"):
        assert "done already" not in copy("evaluate").stderr
    keys = json.loads((copy.folder / "runs/run/scores.json").read_text())
    assert {key.split()[0] for key in keys} == {"another", "checksum"}


@pytest.mark.parametrize(("flag", "name"), [("--out", "own.csv"), ("--out", "all.nc"), ("--plot", "own.png")])
def test_a_forecast_replaces_a_forecast_and_other_files_only_if_told_to(copy, flag, name):
    flags, path = ("--out", "{}/out.nc") * (flag == "--plot") + (flag, f"{{}}/{name}"), copy.folder / name
    path.exists() or path.write_text("time,lon,lat,heat,damp\n1,0,50,280,1\n")
    before = copy.contents()
    assert "--overwrite" in forecast(copy, *flags, expect=2) and copy.contents() == before
    forecast(copy, *flags, "--overwrite")
    forecast(copy, *flags)
    if name != "all.nc":
        path.write_bytes(path.read_bytes() + b"a note of the user's")
        assert "--overwrite" in forecast(copy, *flags, expect=2)


def test_a_forecast_never_replaces_its_input_or_a_folder(copy):
    weather().to_zarr(copy.folder / "own.zarr", zarr_format=2)
    before = copy.contents()
    for name, says in {"readings/now.nc": "is an input", "own.zarr": "holds something else"}.items():
        assert says in forecast(copy, "--out", f"{{}}/{name}", "--overwrite", expect=2)
    assert copy.contents() == before


def test_no_flag_deletes_a_folder_that_enfpde_did_not_make(copy, tiny):
    weather().to_zarr(copy.folder / "data/mine.zarr", zarr_format=2)
    (copy.folder / "runs/mine").mkdir()
    (copy.folder / "runs/mine/run.json").write_text("{}")
    before = copy.contents()
    for command in (["import", "{}/all.nc"], ["generate", tiny], ["fit", "all"]):
        assert "of enfpde's" in copy(*command, "--name", "mine", "--overwrite", expect=2).stderr
    assert copy.contents() == before


def test_what_is_overwritten_stays_until_its_successor_is_finished(copy):
    weather().to_netcdf(bad := copy.folder / "bad.nc", encoding={"heat": {"zlib": True, "chunksizes": (1, 6, 6)}})
    with h5py.File(bad) as file:
        offset = file["heat"].id.get_chunk_info(35).byte_offset
    with bad.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(64))
    before = copy.contents()
    copy("import", bad, "--name", "all", "--overwrite", expect=2)
    diverging = "--set=fit.fno.one_step.steps=4", "--set=fit.fno.one_step.learning_rate=1e30"
    copy("fit", "all", "--name", "run", "--overwrite", *BRIEF, *diverging, expect=1)
    assert before.items() <= copy.contents().items()
    assert copy("status").stdout.count("its replacement is unfinished") == 1  # a refused import leaves none

    mine = [copy.folder / "runs/run" / name for name in ("notes/why.txt", "reports/why.md", "forecast-2020-01-02.png")]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    copy("fit", "all", "--name", "run", "--overwrite", *BRIEF, "--seed=1")
    assert b'"seed": 1' in copy.contents("runs/run")[Path("run.json")]
    assert [path.read_text() for path in mine] == ["mine"] * 3 and not copy.contents("runs/.next")

    weather().to_zarr(copy.folder / "data/all.zarr/mine", consolidated=False)
    copy("import", "{}/all.nc", "--name", "all", "--overwrite")
    assert Dataset(copy.folder / "data/all.zarr").is_whole and (copy.folder / "data/all.zarr/mine/heat").is_dir()


def test_an_overwrite_that_is_stopped_at_any_change_leaves_a_whole_dataset_and_continues(cli):
    for name, data in {"old": weather(8), "new": weather(9)}.items():
        data[["heat"]].to_netcdf(cli.folder / f"{name}.nc")
    cli("import", "{}/old.nc", "--name", "own")
    command, whole = ("import", "{}/new.nc", "--name", "own", "--overwrite"), cli.copied_to(cli.folder / ".whole")
    with tripwire(whole.folder) as changes:
        whole(*command)
    for moment in [*range(0, len(changes), 25), len(changes) - 2, len(changes) - 1]:
        cut = type(cli)(shutil.copytree(cli.folder, cli.folder / f".{moment}", ignore=shutil.ignore_patterns(".*")))

        def fail(count, faults=[OSError], moment=moment):  # noqa: B006
            if count == moment and faults:
                raise faults.pop()

        with tripwire(cut.folder, fail):
            cut(*command, expect=1)
        assert Dataset(cut.folder / "data/own.zarr").is_whole
        cut(*command)
        assert cut.contents("data") == whole.contents("data")


def test_a_copy_of_a_workspace_has_the_same_last_dataset_and_the_same_imports(copy, tmp_path_factory):
    enfpde.import_data(weather(20), "a-later", workdir=copy.folder)
    other = type(copy)(tmp_path_factory.mktemp("other"))
    shutil.copytree(copy.folder, other.folder, copy_function=shutil.copy, dirs_exist_ok=True)
    os.utime(other.folder / "data/a-later.zarr/checksums/zarr.json", (0, 0))
    assert "finished last: a-later" in other("fit", *BRIEF).stderr
    assert "done already" in other("import", "{}/all.nc", "--name", "all").stderr
    (weather() + 1).to_netcdf(other.folder / "all.nc")
    assert "have changed" in other("import", "{}/all.nc", "--name", "all", expect=2).stderr


@pytest.mark.parametrize("recipe", ["work/mine.toml", "private/mine.toml"])
@pytest.mark.usefixtures("undrawn")
def test_a_recipe_still_counts_after_a_move_and_its_place_is_not_told(tmp_path, tiny, recipe):
    (path := tmp_path / recipe).parent.mkdir()
    path.write_text(tiny.read_text().replace("one_step.steps = 100", 'one_step.steps = 0\n[fit]\nmodel = "fno"', 1))
    enfpde.generate(path, solver="jax", workdir=tmp_path / "work")
    moved = (tmp_path / "work").rename(tmp_path / "moved")
    path.unlink(missing_ok=True)
    assert enfpde.evaluate(enfpde.fit(workdir=moved), workdir=moved)["method"][0] == "fno"
    files = (file for file in moved.rglob("*") if file.suffix in (".json", ".html"))
    texts = [file.read_text().replace(get_plotlyjs(), "") for file in files]
    assert texts and not any(tmp_path.name in text or "private" in text for text in texts)


def test_a_stopped_generate_says_only_that(cli, tiny):
    ready = (cli.folder / "data/tiny.zarr/checksums/train/c/0/0").exists
    message = cli.kill_when(ready, "generate", tiny, "--set=generate.train=999", stop=signal.SIGTERM)
    assert message.splitlines()[-1].startswith("Stopped by SIGTERM") and "Warning" not in message


@pytest.mark.dedalus
def test_python_use_prints_no_log_of_dedalus_or_jax(measured):
    script = "import enfpde, xarray; xarray.open_dataset('all.nc'); import dedalus, jax; jax.devices()"
    environment = {key: value for key, value in os.environ.items() if key not in ("OMP_NUM_THREADS", "JAX_PLATFORMS")}
    assert subprocess.check_output([sys.executable, "-c", script], cwd=measured.folder, env=environment) == b""


def test_the_compilation_cache_drops_what_was_used_longest_ago(tmp_path):
    for age, name in enumerate(["new-cache", "older-cache", "oldest-cache", "notes"]):
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (100 - age, 0))
    trim_cache(tmp_path, 25)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new-cache", "notes", "older-cache"]
