"""Make the fixtures of a new format version: python tests/formats/record.py. Those of a released one never change."""

import contextlib
import shutil
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr

import enfpde
from enfpde.data import store
from enfpde.workspace import migrations

BRIEF = {"steps": 30, "batch": 2}
ANCHORED = {"anchors": 9, "context": 3, "placements": 1, "basis": BRIEF, "one_step": BRIEF}
ANCHORED |= {"ode": {"width": 4, "layers": 1, "linear": True, "corrections": True}, "linear": BRIEF}
PAPER = {"context": 4, "encoder.steps": 1, "decoder.width": 8, "ode.width": 4}
DINO = {"code": 8, "decoder.width": 8, "ode.width": 8, "autodecoding.steps": 20}
RUNS = {  # name: dataset, model, settings
    "anchored": ("generated", "anchored", ANCHORED),
    "paper": ("generated", "paper", PAPER | {"reconstruction": BRIEF, "one_step": BRIEF}),
    "dino": ("generated", "dino", DINO | {"reconstruction": BRIEF, "dynamics": BRIEF}),
    "fno": ("generated", "fno", {"modes": 2, "width": 4, "layers": 1, "one_step": BRIEF}),
    "gfno": ("generated", "gfno", {"modes": 2, "width": 2, "layers": 1, "one_step": BRIEF}),
    "cnode": ("generated", "cnode", {"one_step": BRIEF}),
    "transolver": ("generated", "transolver", {"one_step": BRIEF}),
    "imported": ("imported", "anchored", ANCHORED),
    "linear": ("imported", "anchored", {"form": "linear"}),
    "kriging": ("imported", "anchored", {"form": "kriging"}),
    "lattice": ("imported", "anchored", {"network": True, "lattice": BRIEF | {"use": True, "units": 2, "layers": 2}}),
    "local": ("generated", "anchored", ANCHORED | {"anchors": 289, "context": 1, "ridge": 1e-2}),
}


def with_a_cycle_a_gap_a_static_field_and_a_parameter():
    data = xr.Dataset(coords={"trajectory": range(5), "time": np.arange(8.0), "x": np.arange(6) / 6})
    data = data.assign_coords(y=data.x.values).assign(speed=0.1 + data.trajectory / 50)
    wave = np.sin(2 * np.pi * (data.x - data.speed * data.time)) + np.cos(np.pi * data.time / 2) * data.y
    return data.assign(vorticity=wave.where(data.x + data.y > 0), depth=data.x * data.y)


def record_steady_studies():
    """Each form has a run, with its forecast of the last design."""
    rng = np.random.default_rng(0)
    source = xr.DataArray(rng.random((13, 8)), {"x": np.arange(8.0)}, ("design", "x"))
    designs = xr.Dataset({"source": source, "u": source.cumsum("x")})
    enfpde.import_data(designs.isel(design=slice(12)), "designs", covariates=["source"])
    designs[["source"]].isel(design=[12]).to_netcdf("design.nc")
    for name, use in (("steady", False), ("operator", True)):
        run = enfpde.fit("designs", name=name, settings={"fit.anchored.operator": BRIEF | {"use": use, "layers": 1}})
        run.forecast("design.nc").to_dataframe().to_csv(f"forecasts/{name}.csv")


def record():
    sizes = {"train": 3, "val": 1, "test": 1, "frames": 4, "equation.resolution": 12, "equation.first_frame": 2}
    enfpde.generate("navier-stokes", preset="smoke", name="generated", settings={"generate": sizes})
    enfpde.import_data(with_a_cycle_a_gap_a_static_field_and_a_parameter(), "imported", cycle=4)
    Path("readings.csv").write_text(
        "time,x,y,vorticity,speed\n1,0.1,0.2,0.5,0.12\n1,0.4,0.8,-0.3,0.12\n1,0.7,0.5,0.2,0.12\n1,0.8,0.1,-0.6,0.12\n"
    )
    Path("sites.csv").write_text("x,y\n0.2,0.2\n0.5,0.7\n0.75,0.3\n")
    Path("forecasts").mkdir()
    for name, (dataset, model, settings) in RUNS.items():
        run = enfpde.fit(dataset, model=model, preset="smoke", name=name, settings={f"fit.{model}": settings})
        run.forecast("readings.csv", [0, 1.5], "sites.csv").to_dataframe().to_csv(f"forecasts/{name}.csv")
    record_steady_studies()
    enfpde.load("linear").forecast("readings.csv", 0, save_state="state.npz")
    scored = shutil.copytree("runs/imported", "runs/scored")  # a run keeps its scores, and would not repeat them
    enfpde.evaluate(scored)[["method", "split", "mse_t_in", "mse_t_out"]].to_csv("scores.csv", index=False)
    shutil.rmtree(scored)
    for curves in Path().glob("runs/*/tensorboard"):  # whose files are named for this machine
        shutil.rmtree(curves)
    for lock in Path().rglob(".*.lock"):
        lock.unlink()


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name(f"version-{max(store.FORMAT_VERSION, migrations.FORMAT_VERSION)}")
    assert not archive.with_suffix(".zip").exists(), f"{archive}.zip is recorded already."
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        record()
        shutil.make_archive(str(archive), "zip")
