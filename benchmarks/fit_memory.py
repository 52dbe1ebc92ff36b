"""The peak memory of the default fit on 721 × 1440 points and 20 fields. Needs 5 GB of disk, and Linux."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import netCDF4
import numpy as np

FIELDS, FRAMES = 20, 30
ENFPDE = (sys.executable, "-m", "enfpde")


def write(path: Path) -> None:
    """Waves that go round the globe, in noise."""
    rng = np.random.default_rng(0)
    lat = np.linspace(90, -90, 721)
    lon = np.arange(1440) / 4
    with netCDF4.Dataset(path, "w") as file:
        for axis, nodes in {"time": np.arange(FRAMES), "lat": lat, "lon": lon}.items():
            file.createDimension(axis, len(nodes))
            file.createVariable(axis, "f8", axis)[:] = nodes
        for index in range(FIELDS):
            field = file.createVariable(f"u{index}", "f4", tuple(file.dimensions))
            for frame in range(FRAMES):
                wave = np.outer(
                    np.cos(np.radians(lat)), np.sin(np.radians((index % 4 + 1) * lon - 5 * frame + 9 * index))
                )
                field[frame] = wave + 0.05 * rng.standard_normal(wave.shape, np.float32)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        write(path := Path(folder) / "u.nc")
        subprocess.run([*ENFPDE, "import", path, "--name", "u"], cwd=folder, check=True, capture_output=True)
        started = time.monotonic()
        with subprocess.Popen([*ENFPDE, "fit"], cwd=folder, stderr=subprocess.PIPE, text=True) as fit:
            for line in fit.stderr:
                print(f"{time.monotonic() - started:4.0f} s  {line}", end="", flush=True)
            _, status, usage = os.wait4(fit.pid, 0)
        sys.exit("The fit failed." if status else print(f"{usage.ru_maxrss / 1e6:.1f} GB of memory"))
