"""Ten times the points, trajectories, frames or anchors, each alone; and a field of a million points.

Each case runs in a process of its own, which is this file, so that its peak memory is its own.
"""

import json
import resource
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import jax
import numpy as np
from timing import command, rounded, seconds, spread

import enfpde
from enfpde.cli.process import prepare_process

CASES = {
    "base": {},
    "10× points": {"generate.equation.resolution": 1012},
    "10× trajectories": {"generate.train": 40},
    "10× frames": {"generate.frames": 40},
    "10× anchors": {"fit.anchored.anchors": 4000},
    "1024² points, 4,096 anchors": {"generate.equation.resolution": 1024, "fit.anchored.anchors": 4096},
}
COMPILING = ("jaxpr_to_mlir_module_duration", "backend_compile_duration")


def measure():
    run = [sys.executable, __file__]
    return {name: json.loads(command(json.dumps(settings), program=run)) for name, settings in CASES.items()}


def _case(settings, workdir):
    compiling = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, duration, **_: compiling.append(duration * event.endswith(COMPILING))
    )
    generating, fitting = ({k: v for k, v in settings.items() if k.startswith(stage)} for stage in ("generate", "fit"))
    data = enfpde.generate(Path(__file__).with_name("waves.toml"), settings=generating, workdir=workdir)
    start = time.perf_counter()
    model = enfpde.fit(data, settings=fitting, workdir=workdir)
    whole = time.perf_counter() - start
    compiled = sum(compiling)

    truth = data["test"].u[0].load()
    first = truth.isel(time=0, drop=True)
    leads = truth.time.values
    error = np.mean((model.forecast(first, leads).u.values - truth.values) ** 2)
    return {
        "fit seconds": rounded(whole - compiled),
        "seconds to compile": rounded(compiled),
        "forecast seconds": spread([seconds(lambda: model.forecast(first, leads)) for _ in range(2)]),
        "error over persistence's": rounded(error / np.mean((first.values - truth.values) ** 2)),
        "peak GB": rounded(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20),
    }


if __name__ == "__main__":
    prepare_process()
    with TemporaryDirectory() as folder:
        print(json.dumps(_case(json.loads(sys.argv[1]), folder)))
