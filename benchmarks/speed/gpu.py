"""The `best` fit and 256 forecasts on a GPU, each beside one core. `make gpu-check` runs this after the GPU tests.

A whole fit on one core would take longer than all the rest. So its time follows the line through two shorter fits,
which run on cores of their own meanwhile.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import batch
from timing import ENFPDE, command, rounded, seconds

import enfpde
from enfpde.configuration.recipes import load_recipe

SHARES = (0.05, 0.15)  # of the steps, in the fits on one core
PHASES = ("basis", "one_step", "multi_step")


def measure():
    import jax

    if jax.default_backend() != "gpu":
        sys.exit("JAX finds no GPU, so nothing was measured. Install the extra `cuda`: see docs/install.md.")
    return {"card": jax.devices()[0].device_kind, "fit": fits("best"), "256 forecasts": batch.measure()}


def fits(preset):
    enfpde.generate("navier-stokes", preset=preset, name="timed", settings={"generate.solver": "jax"})
    with ThreadPoolExecutor(len(SHARES)) as pool:
        on_cores = pool.map(_on_one_core, [preset] * len(SHARES), SHARES, sorted(os.sched_getaffinity(0)))
        on_device = seconds(lambda: command("fit", "timed", "--name", "device", "--overwrite"))
        shorter, longer = on_cores
    whole = longer + (longer - shorter) / (SHARES[1] - SHARES[0]) * (1 - SHARES[1])
    return {
        "seconds": rounded(on_device),
        "seconds on one core": {
            f"{share:.0%} of the steps": rounded(each) for share, each in zip(SHARES, (shorter, longer), strict=True)
        },
        "seconds on one core, extrapolated": rounded(whole),
        "times faster": rounded(whole / on_device),
    }


def _on_one_core(preset, share, core):
    phases = load_recipe("navier-stokes", preset).fit["anchored"]
    steps = [f"--set=fit.anchored.{phase}.steps={round(share * phases[phase]['steps'])}" for phase in PHASES]
    line = ["taskset", "--cpu-list", str(core), *ENFPDE, "fit", "timed", f"--name=core-{core}", "--overwrite", *steps]
    return seconds(lambda: subprocess.run(line, env=os.environ | {"JAX_PLATFORMS": "cpu"}, check=True).returncode)
