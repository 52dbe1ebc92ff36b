"""Darcy flow, drawn anew from the recipe of the FNO paper (Li et al., 2021): darcy.py WORKDIR

    −∇·(a ∇u) = 1,   u = 0 on the walls

The coefficient is 12 where a field from N(0, (9 − ∇²)⁻²) is positive, and else 3. The flow is solved on 421 × 421 nodes
and kept at every fifth. A default fit is given 1,000 pairs, and its score is the mean relative L2 error on 200 more.
Results go to benchmarks/results/darcy.json.
"""

import time
from pathlib import Path

import numpy as np
import xarray as xr
from recording import record_cases
from scipy.fft import dstn, idctn, idstn
from scipy.interpolate import CubicSpline
from scipy.sparse.linalg import LinearOperator, cg

import enfpde

RESULT = Path(__file__).resolve().parent / "results" / "darcy.json"
NODES = 421
STRIDE = 5
TRAIN = 1000
TEST = 200


def draw_coefficient(rng):
    squares = np.sum((np.pi * np.indices((NODES, NODES))) ** 2, axis=0)
    amplitudes = np.where(squares > 0, 1 / (squares + 9), 0)
    return np.where(idctn(amplitudes * rng.normal(size=squares.shape), norm="ortho") >= 0, 12.0, 3.0)


def regridded(values, source, target):
    return CubicSpline(source, CubicSpline(source, values)(target), axis=1)(target)


def solve(coefficient):
    """Return the pressure at the cell centres that are kept. As in the recipe, the solver works between the centres."""
    centres = (np.arange(NODES) + 0.5) / NODES
    nodes = np.linspace(0, 1, NODES)
    at_nodes = regridded(coefficient, centres, nodes).astype(np.float32)
    along_x = (at_nodes[1:, 1:-1] + at_nodes[:-1, 1:-1]) / 2
    along_y = (at_nodes[1:-1, 1:] + at_nodes[1:-1, :-1]) / 2
    inner = (NODES - 2, NODES - 2)
    bends = (2 - 2 * np.cos(np.pi * nodes[1:-1])).astype(np.float32)

    def outflow(pressure):
        padded = np.pad(pressure.reshape(inner), 1)
        through_x = np.diff(along_x * np.diff(padded[:, 1:-1], axis=0), axis=0)
        through_y = np.diff(along_y * np.diff(padded[1:-1], axis=1), axis=1)
        return -(through_x + through_y).ravel()

    def inverse_laplacian(source):
        return idstn(dstn(source.reshape(inner), 1) / (bends[:, None] + bends), 1).ravel()

    size = np.prod(inner)
    system, preconditioner = (LinearOperator((size, size), each, dtype="f4") for each in (outflow, inverse_laplacian))
    pressure, _ = cg(system, np.ones(size, np.float32), M=preconditioner, maxiter=10)
    return regridded(np.pad(pressure.reshape(inner), 1), nodes, centres[::STRIDE]) / (NODES - 1) ** 2


def pairs(path):
    if not path.exists():
        rng = np.random.default_rng(0)
        coefficients = (draw_coefficient(rng) for _ in range(TRAIN + TEST))
        a, u = zip(*((each[::STRIDE, ::STRIDE].copy(), solve(each)) for each in coefficients), strict=True)
        axis = np.linspace(0, 1, len(a[0]))
        dims = "design", "x", "y"
        xr.Dataset({"a": (dims, np.array(a)), "u": (dims, np.array(u))}, {"x": axis, "y": axis}).to_netcdf(path)
    return xr.load_dataset(path)


def measure(name, workdir):
    data = pairs(workdir / "darcy.nc")
    new = data.isel(design=slice(TRAIN, None))
    enfpde.import_data(data.isel(design=slice(TRAIN)), "darcy", covariates=["a"], workdir=workdir)
    start = time.process_time()
    model = enfpde.fit("darcy", name=name, settings=CASES[name], workdir=workdir)
    minutes = (time.process_time() - start) / 60
    forecast = model.forecast(new[["a"]]).transpose(..., "x", "y")
    errors = forecast.u.values - new.u.values
    return {
        "relative_l2": np.mean(np.linalg.norm(errors, axis=(1, 2)) / np.linalg.norm(new.u, axis=(1, 2))),
        "covers": np.mean(abs(errors) <= 1.645 * forecast.u_std.values),
        "cpu_minutes": minutes,
    }


CASES = {"default": {}, "no-network": {"fit.anchored.network": False}}

if __name__ == "__main__":
    record_cases(__doc__, CASES, measure, RESULT)
