"""Speed beside the peers: python benchmarks/speed [PART]... docs/performance.md gives the method.

Datasets and runs are kept in the workspace and used again. Each part's figures go to benchmarks/results/.
"""

import json
import os
import platform
import re
from argparse import ArgumentParser
from importlib import import_module
from pathlib import Path

from enfpde.cli.process import prepare_process

PARTS = (
    *("commands", "fitting", "cores", "forecasts", "filters", "batch", "step"),
    *("startup", "solvers", "scaling", "attention", "parity"),
)
RESULTS = Path(__file__).resolve().parents[1] / "results"


def machine():
    import jax

    from enfpde.training.devices import describe_device

    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "processor": processor[1] if processor else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "device": describe_device(),
        "jax": jax.__version__,
    }


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; all of those by default, or gpu")
    parser.add_argument("--workdir", type=Path, default=Path("bench"))
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - {*PARTS, "gpu"}:
        parser.error(f"Unknown part {unknown.pop()!r}. Choose from: {', '.join(PARTS)}.")
    arguments.workdir.mkdir(exist_ok=True)
    RESULTS.mkdir(exist_ok=True)
    os.chdir(arguments.workdir)
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # commands and peers share a GPU with this process
    prepare_process()
    for part in arguments.parts or PARTS:
        figures = json.dumps({"machine": machine(), part: import_module(part).measure()}, indent=1)
        (RESULTS / f"{part}.json").write_text(figures + "\n")
        print(figures)
