"""Every command and public Python call on a small and a large input: cold, repeated, and its peak memory.

A cold command starts with no compiled programs, and a repeated one finds those of the first. A Python call is made
twice in a process of its own, which is this file, after `enfpde` and its input have been loaded.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

SIZES = {"small": (25, 150), "large": (400, 1000)}  # moorings, and hours
COMMANDS = {
    "import": "import log.csv --name sea --overwrite",
    "fit": "fit sea --name sea --overwrite",
    "evaluate": "evaluate sea",
    "forecast": "forecast sea --from latest.csv --leads 1,3,6 --grid 64 --out out.nc",
    "place": "place sea --count 3 --from latest.csv --out sites.csv",
    "interpolate": "interpolate survey.csv --out map.nc --name survey --overwrite",
    "fill": "fill log.csv --run sea --out filled.csv",
    "generate": "generate burgers --set generate.train={count} --overwrite",
    "status": "status",
}


def measure():
    from timing import ENFPDE, rounded

    def figures(cold, repeated, megabytes):
        return {"cold seconds": rounded(cold), "repeated seconds": rounded(repeated), "megabytes": round(megabytes)}

    imports = [sys.executable, "-c", "import jax, equinox, diffrax, xarray"]
    results = {"importing the main libraries": figures(*_twice(imports))}
    for size, (count, hours) in SIZES.items():
        Path(size).mkdir(exist_ok=True)
        with chdir(size):
            _write_inputs(count, hours)
            own = results[size] = {}
            for name, line in COMMANDS.items():
                own[f"enfpde {name}"] = figures(*_twice([*ENFPDE, *line.format(count=count).split()]))
            for name in _python_calls(None, count):
                printed, _, megabytes = _run([sys.executable, __file__, name, str(count)], {})
                own[name] = figures(*json.loads(printed), megabytes)
    return results | {"enfpde demo": figures(*_twice([*ENFPDE, "demo"], in_new_folders=True))}


def _write_inputs(count, hours):
    """Write the salinity at some moorings, which a tide and a drifting plume vary. One reading in ten is missing."""
    rng = np.random.default_rng(31)
    moorings = pd.DataFrame({"lon": rng.uniform(3, 6, count), "lat": rng.uniform(52, 54, count)})
    log = pd.DataFrame({"hour": range(hours)}).merge(moorings, "cross")
    waves = rng.normal(size=(3, 40)) * [[1.5], [1.5], [0.08]]
    plume = np.cos(log[["lon", "lat", "hour"]].to_numpy() @ waves + rng.uniform(0, 7, 40)).sum(axis=1) / 5
    log["salinity"] = 33 + plume + 0.4 * np.sin(log.hour / 1.977 - log.lon) + rng.normal(0, 0.05, len(log))
    log["time"] = pd.Timestamp("2026-03-01") + pd.to_timedelta(log.pop("hour"), "h")
    log.head(count).drop(columns="time").to_csv("survey.csv", index=False)
    log.tail(3 * count).to_csv("latest.csv", index=False)
    log.assign(salinity=log.salinity.where(rng.random(len(log)) > 0.1)).to_csv("log.csv", index=False)


def _twice(line, in_new_folders=False):
    """Return the seconds of a first and a second run of a command, and the megabytes of the larger."""
    with TemporaryDirectory() as cache:
        runs = []
        for _ in range(2):
            Path("runs/sea/scores.json").unlink(missing_ok=True)  # or a second evaluation would only read them
            with TemporaryDirectory() as folder, chdir(folder if in_new_folders else "."):
                runs.append(_run(line, {"JAX_COMPILATION_CACHE_DIR": cache}))
    (_, cold, first_peak), (_, repeated, second_peak) = runs
    return cold, repeated, max(first_peak, second_peak)


def _run(line, environment):
    """Return what a process prints, its seconds, and the peak megabytes of it or of its largest worker."""
    measured = [sys.executable, Path(__file__).with_name("peak.py"), *line]
    done = subprocess.run(measured, env=os.environ | environment, stdout=subprocess.PIPE, text=True, check=True)
    printed, figures = done.stdout.rstrip().rsplit("\n", 1)
    return printed, *map(float, figures.split())


def _python_calls(enfpde, count):
    def evaluate():
        Path("runs/sea/scores.json").unlink(missing_ok=True)
        enfpde.evaluate("sea")

    model = enfpde and enfpde.load("sea")
    return {
        "import_data": lambda: enfpde.import_data("log.csv", "again", overwrite=True),
        "fit": lambda: enfpde.fit("sea", name="again", overwrite=True),
        "load": lambda: enfpde.load("sea"),
        "evaluate": evaluate,
        "Model.forecast": lambda: model.forecast("latest.csv", leads=[1, 3, 6], grid=64),
        "Model.place": lambda: model.place(3, existing="latest.csv"),
        "interpolate": lambda: enfpde.interpolate("survey.csv", name="map", overwrite=True),
        "fill": lambda: enfpde.fill("log.csv", run="sea"),
        "generate": lambda: enfpde.generate("burgers", settings={"generate.train": count}, overwrite=True),
    }


if __name__ == "__main__":
    import enfpde

    call = _python_calls(enfpde, int(sys.argv[2]))[sys.argv[1]]
    times = [time.perf_counter()]
    for _ in range(2):
        call()
        times.append(time.perf_counter())
    print(json.dumps(np.diff(times).tolist()))
