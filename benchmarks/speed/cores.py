"""The default fit on navier-stokes, on one core and on two, and how often it dispatches its training loop.

Each fit is the whole command with nothing compiled, in a process of its own, which is this file.
"""

import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

REPEATS = 2


def measure():
    from timing import generated, spread

    generated("navier-stokes")
    pairs = [(_timed_fit(cores=1), _timed_fit(cores=2)) for _ in range(REPEATS)]
    figures = {"on 1": [one for one, _ in pairs], "on 2": [two for _, two in pairs]}
    for key in ("seconds", "seconds in the loop"):
        figures[f"times faster, by the {key}"] = spread([one[key] / two[key] for one, two in pairs])
    return figures


def _timed_fit(cores):
    from timing import command, rounded

    with TemporaryDirectory() as cache:
        start = time.perf_counter()
        printed = command(cores, program=[sys.executable, __file__], JAX_COMPILATION_CACHE_DIR=cache)
        return {"seconds": rounded(time.perf_counter() - start)} | json.loads(printed.splitlines()[-1])


def _fit(cores):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    from enfpde.cli import main
    from enfpde.cli.process import prepare_process, split_cores

    prepare_process()
    split_cores()  # as the command does, before JAX is loaded
    from enfpde.training import loop

    awaited = loop._wait_for
    spans = []

    def timed(result):
        start = time.perf_counter()
        result = awaited(result)
        spans.append(time.perf_counter() - start)
        return result

    loop._wait_for = timed
    with suppress(SystemExit):
        main(["fit", "navier-stokes", "--name", f"cores-{cores}", "--overwrite"])
    log = json.loads(Path(f"runs/cores-{cores}/log.json").read_bytes())
    steps = sum({entry["phase"]: entry["steps"] for entry in log}.values())
    return {"seconds in the loop": round(sum(spans), 1), "steps": steps, "dispatches": len(spans)}


if __name__ == "__main__":
    print(json.dumps(_fit(int(sys.argv[1]))))
