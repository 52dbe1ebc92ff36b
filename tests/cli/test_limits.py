"""Sizes past the limits of docs/limits.md, in a process that could not afford to try them."""

import json
import os
import subprocess
import sys
import zipfile

import h5py
import netCDF4
import numpy as np

CAPPED = """
import contextlib, io, json, pathlib, resource, sys
from enfpde.cli import main
import enfpde.api, enfpde.stages.fit, enfpde.stages.forecast, jax, psutil

jax.numpy.ones(2) + 1  # the threads of both libraries come first
enfpde.stages.fit.Dataset(pathlib.Path("data/tiny.zarr"))
process = psutil.Process()
resource.setrlimit(resource.RLIMIT_AS, (process.memory_info().vms + 2**30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (round(sum(process.cpu_times()[:2])) + 60,) * 2)
for command in sys.argv[1:]:
    with contextlib.redirect_stderr(io.StringIO()) as message:
        try:
            main(command.split())
        except SystemExit as end:
            print(json.dumps([end.code, message.getvalue()]))
"""
FORECAST = "forecast tiny-anchored-translation-s0 --from start.csv --out out.nc"
REFUSALS = {
    "generate heat-plane --set generate.train=1000000000": "1000000",
    "generate heat-plane --set generate.equation.resolution=1000000": "2048",
    "generate convection --set generate.equation.latitudes=256 --set generate.frames=9999": "A trajectory may hold",
    "fit --name new --set fit.anchored.anchors=1000000000": "65536",
    "fit --name new --set fit.anchored.ode.width=1000000": "1024",
    "import wide.h5 --dims time,x,y --name new": "a frame may have",
    "import long.h5 --dims time,x,y --name new": "An axis may have",
    "import long.nc --name new": "An axis may have",
    "import packed.npz --dims time,x,y --name new": "unpacks to more than",
    "import long.csv --name new": "over 4 GB",
    f"{FORECAST} --times 1e12": "frames ahead",
    f"{FORECAST} --at sites.csv --times {','.join(['1'] * 20_000)}": "A forecast may hold",
}


def write_huge_claims(folder):
    for name, shape in {"wide": (4, 10**5, 10**5), "long": (10**10, 4, 4)}.items():
        with h5py.File(folder / f"{name}.h5", "w") as file:
            file.create_dataset("u", shape, "f4", chunks=(1, 4, 4))
    with netCDF4.Dataset(folder / "long.nc", "w") as file:
        file.createDimension("time", 2**31)
        file.createVariable("time", "f8", "time", chunksizes=[8])
    with zipfile.ZipFile(folder / "packed.npz", "w") as archive:
        archive.writestr("u.npy", b"")
        archive.getinfo("u.npy").file_size = 2**40
    (folder / "long.csv").write_text("time,x,y,u\n")
    os.truncate(folder / "long.csv", 2**32)
    (folder / "start.csv").write_text("x,y,vorticity\n0.5,0.5,1\n")
    np.savetxt(folder / "sites.csv", np.random.default_rng(0).random((10_000, 2)), header="x y", comments="")


def test_sizes_past_the_limits_are_refused_before_memory_is_taken(tiny_run, tmp_path):
    cli = tiny_run.copied_to(tmp_path)
    write_huge_claims(tmp_path)
    printed = subprocess.check_output([sys.executable, "-c", CAPPED, *REFUSALS], cwd=tmp_path, text=True)
    for says, (code, message) in zip(REFUSALS.values(), map(json.loads, printed.splitlines()), strict=True):
        assert code == 2 and says in message, message
    assert all(cli.contents(folder) == tiny_run.contents(folder) for folder in ("data", "runs"))
