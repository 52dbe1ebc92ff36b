"""The time and peak memory of importing NetCDF files that differ tenfold in size. Needs 5 GB of disk, and Linux."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import netCDF4
import numpy as np


def write(path: Path, frames: int) -> None:
    rng = np.random.default_rng(0)
    with netCDF4.Dataset(path, "w") as file:
        for axis, nodes in {
            "time": np.arange(frames),
            "lat": np.linspace(90, -90, 361),
            "lon": np.arange(720) / 2,
        }.items():
            file.createDimension(axis, len(nodes))
            file.createVariable(axis, "f8", axis)[:] = nodes
        field = file.createVariable("u", "f4", tuple(file.dimensions))
        for frame in range(frames):
            field[frame] = rng.random(field.shape[1:], np.float32)


if __name__ == "__main__":
    for frames in (200, 2000):
        with TemporaryDirectory() as folder:
            write(path := Path(folder) / "u.nc", frames)
            started = time.monotonic()
            command = [sys.executable, "-m", "enfpde", "import", path, "--name", "u"]
            _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL).pid, 0)
            if status:
                sys.exit("The import failed.")
            seconds = time.monotonic() - started
            size = path.stat().st_size
            print(f"{size / 1e6:.0f} MB: {seconds:.0f} s, {usage.ru_maxrss / 1e3:.0f} MB of memory")
