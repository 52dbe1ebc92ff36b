"""256 forecasts in one call on the default device, a GPU if there is one, beside the same call on one core.

The second runs in a process of its own, which is this file.
"""

import json
import os
import sys

STARTS, REPEATS = 256, 3


def measure():
    from timing import command, rounded

    here = _timed()
    on_a_core = json.loads(command(program=[sys.executable, __file__], JAX_PLATFORMS="cpu"))
    ratio = on_a_core["seconds"]["median"] / here["seconds"]["median"]
    return {"default device": here, "one core": on_a_core, "times faster": rounded(ratio)}


def _timed():
    import xarray as xr
    from timing import evaluation_of, rounded, seconds, spread

    import enfpde

    evaluation = evaluation_of("navier-stokes")
    model = enfpde.load(evaluation.run.path)
    train = xr.open_zarr(evaluation.dataset.path, group="train", chunks=None)
    starts = train.isel(trajectory=slice(STARTS), time=[0]).load()
    first, *later = (seconds(lambda: model.forecast(starts, train.time.values, std=False)) for _ in range(REPEATS + 1))
    return {"first seconds": rounded(first), "seconds": spread(later)}


if __name__ == "__main__":
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    from enfpde.cli.process import prepare_process

    prepare_process()
    print(json.dumps(_timed()))
