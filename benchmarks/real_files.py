"""Import, fit and score the real files of docs/accuracy.md. Usage: real_files.py FOLDER [FILE]..."""

import sys
import time
from pathlib import Path

import numpy as np

import enfpde

CYCLES = {
    "era5_uk_t2m.nc": 24,
    "Pstorm.cdf": None,
    "Tstorm.cdf": None,
    "t_in_Celsius_1.nc": None,
    "b003_TS_200-299.nc": 12,
    "air_temperature_small.nc": None,
}
SPARSE = 0.05


def score(path: Path) -> None:
    data = enfpde.import_data(path, path.stem, cycle=CYCLES[path.name])
    started = time.monotonic()
    model = enfpde.fit(data)
    print(f"{path.name}: fitted in {time.monotonic() - started:.0f} s")
    report = enfpde.evaluate(model, sparse=SPARSE).query("split == 'test'").set_index(["method", "observed"])
    errors = report.mse_by_lead_weighted.map(np.array)
    for method in ("anchored", "dmd", "persistence", "climatology", "damped-persistence"):
        own = errors[method, 1.0][1:]
        damped = errors["damped-persistence", 1.0][1:]
        print(
            f"  {method}: MSE {own.mean():.4g} over leads 1-{len(own)}; {own.mean() / damped.mean():.3f} of damped "
            f"persistence, {own[:4].mean() / damped[:4].mean():.3f} over the first 4; "
            f"start from {SPARSE:.0%} {errors[method, SPARSE][0]:.3g}"
        )
    print("  coverage", report.coverage_90["anchored"].round(3).to_dict(), flush=True)


if __name__ == "__main__":
    for name in sys.argv[2:] or CYCLES:
        score(Path(sys.argv[1]) / name)
