"""256 forecasts in one call on the default device, a GPU if there is one, beside the same call on one core.

The second runs in a process of its own, which is this file.
"""

import json
import os
import sys

STARTS, REPEATS = 256, 3


def measure():
    from timing import command, rounded

    here, on_a_core = _timed(), json.loads(command(program=[sys.executable, __file__], JAX_PLATFORMS="cpu"))
    ratio = on_a_core["seconds"]["median"] / here["seconds"]["median"]
    return {"default device": here, "one core": on_a_core, "times faster": rounded(ratio)}


def _timed():
    import jax
    import pandas as pd
    import xarray as xr
    from timing import fitted, rounded, seconds, spread

    import enfpde

    evaluation = fitted("navier-stokes")
    core, grid = enfpde.load(evaluation.run.path).core, evaluation.dataset.layout.grid
    sites, prior = core.sites(pd.DataFrame(grid.coordinates, columns=list(grid.axes))), core.prior()
    frames = xr.open_zarr(evaluation.dataset.path, group="train", chunks=None).vorticity
    starts = jax.device_put(frames[:STARTS, 0].values.reshape(STARTS, -1, 1))

    def forecast(core, sites, prior, start):
        def onward(belief, _):
            return core.advance(belief, core.frame_interval), core.decode(belief, sites)[0]

        return jax.lax.scan(onward, core.update(prior, sites, start).without_patterns(), length=frames.shape[1])[1]

    forecasts = jax.jit(jax.vmap(forecast, (None, None, None, 0)))
    first, *later = (seconds(lambda: forecasts(core, sites, prior, starts)) for _ in range(REPEATS + 1))
    return {"first seconds": rounded(first), "seconds": spread(later)}


if __name__ == "__main__":
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    from enfpde.cli.process import prepare_process

    prepare_process()
    print(json.dumps(_timed()))
