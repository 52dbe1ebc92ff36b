"""The default fit on navier-stokes, beside a quarter of an hour of FNO."""

import os
import subprocess
import time
from tempfile import TemporaryDirectory

import fno
from timing import ENFPDE, rounded

import enfpde

FNO_SECONDS = 900


def measure():
    dataset = enfpde.generate("navier-stokes")
    peer = fno.error_after(FNO_SECONDS, "seconds", dataset.encoding["source"])
    with TemporaryDirectory() as cache:
        fits = {state: _timed_fit(cache) for state in ("empty cache", "full cache")}
    rows = enfpde.evaluate(enfpde.fit(dataset)).set_index(["method", "split"])
    return {"fno": {"seconds": FNO_SECONDS, **peer}, "t_in": rounded(rows.mse_t_in["anchored", "test"].item()), **fits}


def _timed_fit(cache):
    environment, start = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}, time.perf_counter()
    line = [*ENFPDE, "fit", "navier-stokes", "--overwrite"]
    with subprocess.Popen(line, env=environment, stderr=subprocess.PIPE, text=True) as process:
        last_seen = {notice.split()[0]: time.perf_counter() for notice in process.stderr}
    whole = time.perf_counter() - start
    assert process.returncode == 0
    return {
        "seconds": rounded(whole),
        "share of fno's time": rounded(whole / FNO_SECONDS),
        "share in the basis": rounded((last_seen["basis:"] - last_seen["Using"]) / whole),
    }
