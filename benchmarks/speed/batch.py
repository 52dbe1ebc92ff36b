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
    from timing import evaluation_of, rounded, seconds, spread, starts_and_leads

    import enfpde

    evaluation = evaluation_of("navier-stokes")
    model = enfpde.load(evaluation.run.path)
    starts, leads = starts_and_leads(evaluation, STARTS)
    first, *later = (seconds(lambda: model.forecast(starts, leads, std=False)) for _ in range(REPEATS + 1))
    return {"first seconds": rounded(first), "seconds": spread(later)}


if __name__ == "__main__":
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    from enfpde.cli.process import prepare_process

    prepare_process()
    print(json.dumps(_timed()))
