"""An anchor at each point, on data whose next frame is a known quadratic function of the last, down to the grid."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import enfpde
from enfpde.geometry.grid import Grid
from enfpde.inference.distribution import HALF_WIDTH_90
from enfpde.models.anchored.lattice.filters import EVEN, Filters, from_spectrum, to_spectrum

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
        from_spectrum(filters(each[None], to_spectrum(jnp.asarray(field[None]))), x.shape).ravel()
        for each in jnp.eye(64)
    ]
    derivative = sum(b * np.cos(a * x + b * y) for a, b in waves)
    potential = sum(np.sin(a * x + b * y) / (a * a + b * b) for a, b in waves)
    for wanted, parts in ((derivative, outputs[EVEN:]), (potential, outputs[:EVEN])):
        weights = np.linalg.lstsq(np.transpose(parts), wanted.ravel(), 1e-4)[0]
        np.testing.assert_allclose(weights @ np.array(parts), wanted.ravel(), atol=1e-3)


def test_the_default_fit_turns_to_it_where_anchors_cannot_resolve_the_data(cli):
    steepening(150, seed=0).to_netcdf(cli.folder / "runs.nc")
    cli("import", "{}/runs.nc", "--name", "own", "--periodic", "none")
    said = cli(
        "fit", "--name", "run", "--set=fit.anchored.lattice.steps=1500", "--set=fit.anchored.lattice.layers=2"
    ).stderr
    assert "an anchor at each of the 96 points" in said and "Keeping the linear" not in said

    truth = steepening(8, seed=1)
    found = enfpde.load("run", workdir=cli.folder).forecast(truth.isel(time=[0]), [0, 1, 6])
    misses = abs(found.u - truth.u.sel(time=found.time).values)
    assert misses.sel(time=0).max() < 2e-3 and (misses**2).mean() < 2e-3 * truth.u.sel(time=6).var()
    assert 0.8 < (misses < HALF_WIDTH_90 * found.u_std).sel(time=[1, 6]).mean() < 0.99


def test_forecasts_conserve_what_the_data_does_and_the_core_filters_noisy_readings(cli):
    """The walls let nothing through, so the sum of u is constant."""
    rng, x = np.random.default_rng(0), np.arange(48) / 48

    def runs(count, frames):
        states = [rng.uniform(0, 1, (count, len(x))) ** 2]
        for _ in range(frames - 1):
            flux = 0.2 * states[-1][:, :-1] * (1 - states[-1][:, 1:]) - 0.05 * np.diff(states[-1])
            states.append(states[-1] - np.diff(np.pad(flux, ((0, 0), (1, 1)))))
        return xr.Dataset({"u": (("time", "trajectory", "x"), states)}, {"time": np.arange(frames + 0.0), "x": x})

    runs(40, 10).to_netcdf(cli.folder / "runs.nc")
    cli("import", "{}/runs.nc", "--name", "own", "--periodic", "none")
    settings = ["network=true", "lattice.use=true", "lattice.layers=1", "lattice.steps=600", "lattice.rollouts.steps=0"]
    said = cli("fit", "--name", "run", *(f"--set=fit.anchored.{key}" for key in settings)).stderr
    assert "conserves the integral of u," in said and "range" in said

    model, truth = enfpde.load("run", workdir=cli.folder), runs(1, 10).isel(trajectory=0)
    far = model.forecast(truth.isel(time=[0]), [3, 9, 3000])
    assert far.u.mean("x")[:2].values == pytest.approx(float(truth.u[0].mean()), abs=1e-5)
    assert far.u.min() >= 0 and far.u_std[-1].mean() > 0.1

    core = model.core
    sites = core.sites({"x": x})

    def analyses(readings):
        def cycle(belief, own):
            belief = core.update(belief, sites, own[:, None], std=0.1)
            return core.advance(belief, 1.0), core.decode(belief, sites)[0][:, 0]

        means = jax.lax.scan(cycle, core.prior(0.0), readings)[1]
        return means[-1, 20], means

    readings = jnp.asarray(truth.u.values + rng.normal(0, 0.1, truth.u.shape))
    weights, means = jax.jit(jax.grad(analyses, has_aux=True))(readings)
    first, last = (np.sqrt(np.mean((means[time] - truth.u.values[time]) ** 2)) for time in (0, -1))
    assert last < 0.6 * first
    assert np.isfinite(weights).all() and weights[:-1].sum() > weights[-1].sum() > 0
