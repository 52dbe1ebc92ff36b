"""Compare the time and peak memory of importing a long table with those of `pandas.read_csv`. It needs Linux.

Usage: python benchmarks/import_table.py [ROWS]
"""

import os
import subprocess
import sys
import time
from multiprocessing import Process
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

STATIONS = 500


def write_log(path: Path, rows: int) -> None:
    """Write hourly readings of two fields at named stations."""
    rng = np.random.default_rng(0)
    stations = pd.DataFrame(
        {
            "station": [f"S{number:03}" for number in range(STATIONS)],
            "lon": rng.uniform(-10, 10, STATIONS).round(4),
            "lat": rng.uniform(40, 55, STATIONS).round(4),
        }
    )
    times = pd.date_range("2020-01-01", periods=rows // STATIONS, freq="h").astype(str)
    log = pd.DataFrame({"time": times}).merge(stations, how="cross")
    log["temperature"] = rng.normal(12, 6, len(log)).round(2)
    log["humidity"] = rng.uniform(20, 95, len(log)).round(1)
    log.to_csv(path, index=False)


def cost_of(arguments: list[str], folder: str) -> tuple[float, float]:
    """Return the seconds and the peak megabytes of Python run with these arguments."""
    started = time.monotonic()
    process = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed.")
    return time.monotonic() - started, usage.ru_maxrss / 1e3


if __name__ == "__main__":
    rows = int(sys.argv[1]) if len(sys.argv) > 1 else 10**7
    with TemporaryDirectory() as folder:
        # A child starts with its parent's peak memory, so the parent must never hold the table.
        writer = Process(target=write_log, args=(Path(folder) / "log.csv", rows))
        writer.start()
        writer.join()
        commands = {
            "pandas.read_csv": ["-c", "import pandas; pandas.read_csv('log.csv')"],
            "enfpde import": ["-m", "enfpde", "import", "log.csv", "--name", "log"],
        }
        for name, arguments in commands.items():
            seconds, megabytes = cost_of(arguments, folder)
            print(f"{name}: {seconds:.1f} s, {megabytes:.0f} MB")
