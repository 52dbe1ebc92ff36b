"""An anchor at each point, on data whose next frame is a known quadratic function of the last, down to the grid."""

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import enfpde
from enfpde.forecaster import HALF_WIDTH_90
from enfpde.geometry.grid import Grid
from enfpde.models.anchored.lattice.filters import EVEN, Filters, inverted, transformed

pytestmark = pytest.mark.optimised

POINTS = 96


def steepening(count, seed):
    """Burgers' equation from white noise, in a channel with walls."""
    rng = np.random.default_rng(seed)
    frames, viscosity = [rng.uniform(-1, 1, (count, POINTS))], rng.uniform(0.02, 0.2, (count, 1))
    for _ in range(7):
        left, right = (np.pad(frames[-1], ((0, 0), (1, 1)), "edge")[:, first : first + POINTS] for first in (0, 2))
        frames.append(frames[-1] + viscosity * (left + right - 2 * frames[-1]) - 0.15 * (right**2 - left**2))
    variables = {"u": (("trajectory", "time", "x"), np.stack(frames, 1)), "viscosity": ("trajectory", viscosity[:, 0])}
    return xr.Dataset(variables, {"time": np.arange(8.0), "x": np.arange(POINTS) / POINTS})


def test_a_derivative_and_a_solution_of_poissons_equation_are_among_the_filters():
    nodes = np.arange(32) / 32
    filters, (x, y) = (
        Filters.of(Grid("torus", {"x": nodes, "y": nodes})),
        np.meshgrid(*2 * [2 * np.pi * nodes], indexing="ij"),
    )
    waves = [(1, 0), (2, 3), (0, 5), (7, -4)]
    field = sum(np.sin(a * x + b * y) for a, b in waves)
    outputs = [
        inverted(filters(each[None], transformed(jnp.asarray(field[None]))), x.shape).ravel() for each in jnp.eye(64)
    ]
    derivative = sum(b * np.cos(a * x + b * y) for a, b in waves)
    potential = sum(np.sin(a * x + b * y) / (a * a + b * b) for a, b in waves)
    for wanted, parts in ((derivative, outputs[EVEN:]), (potential, outputs[:EVEN])):
        weights = np.linalg.lstsq(np.transpose(parts), wanted.ravel(), 1e-4)[0]
        np.testing.assert_allclose(weights @ np.array(parts), wanted.ravel(), atol=1e-3)


def test_the_default_fit_turns_to_it_where_anchors_cannot_resolve_the_data(cli):
    steepening(150, seed=0).to_netcdf(cli.folder / "runs.nc")
    cli("import", "{}/runs.nc", "--name", "own", "--periodic", "none")
    said = cli("fit", "--name", "run", "--set", "fit.anchored.lattice.steps=2000").stderr
    assert "an anchor at each of the 96 points" in said and "Keeping the linear" not in said

    truth = steepening(8, seed=1)
    found = enfpde.load("run", workdir=cli.folder).forecast(truth.isel(time=[0]), [0, 1, 6])
    misses = abs(found.u - truth.u.sel(time=found.time).values)
    assert misses.sel(time=0).max() < 2e-3 and (misses**2).mean() < 2e-3 * truth.u.sel(time=6).var()
    assert 0.8 < (misses < HALF_WIDTH_90 * found.u_std).sel(time=[1, 6]).mean() < 0.99
