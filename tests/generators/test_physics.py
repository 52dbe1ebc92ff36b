"""Each solver against what its equation is known to do."""

import numpy as np
import pytest
from enfpde.generators._dedalus import import_dedalus, on_grid
from enfpde.generators.heat_plane import Source
from enfpde.generators.obstacle import AMBIENT, Pin
from numpy.testing import assert_allclose
from scipy.special import eval_legendre

from enfpde.data.problem import load_problem


def sample(problem, split="train", seed=0):
    return problem.sample(np.random.default_rng(seed), split)


def test_heat_on_the_plane_follows_the_cosine_series_and_keeps_its_mass():
    problem, source = load_problem("heat-plane", {}), Source(x=1.7, y=-0.4, mass=5.2)
    (frames,) = problem.solve(source, 20)
    nodes, waves = problem.grid().axes["x"], np.pi * np.arange(60) / 6

    def along(centre, time):
        weights = np.where(waves > 0, 2, 1) / 6 * np.cos(waves * (centre + 3)) * np.exp(-0.1 * waves**2 * time)
        return np.cos(np.outer(nodes + 3, waves)) @ weights

    exact = [source.mass * np.outer(along(source.x, time), along(source.y, time)) for time in problem.times(20)]
    assert_allclose(frames, exact, atol=3e-3)
    assert_allclose(frames.mean(axis=(1, 2)) * 36, source.mass, rtol=1e-9)


def test_heat_sources_of_the_test_split_lie_in_the_other_half():
    problem = load_problem("heat-plane", {})
    for split, side in {"train": 1, "val": 1, "test": -1}.items():
        assert all(0 < side * sample(problem, split, seed).y < 2 for seed in range(20))


def test_the_taylor_green_vortex_decays_exponentially():
    problem = load_problem("navier-stokes", {"resolution": 32, "forcing": 0, "first_frame": 0})
    wave = np.cos(2 * np.pi * problem.grid().axes["x"])
    decay = np.exp(-8 * np.pi**2 * problem.viscosity * problem.times(4))
    assert_allclose(problem.solve(np.outer(wave, wave), 4)[0], decay[:, None, None] * np.outer(wave, wave), atol=1e-9)


def test_vorticity_is_carried_by_its_own_flow_and_forced():
    problem = load_problem("navier-stokes", {"viscosity": 0, "first_frame": 0, "frame_interval": 1e-4, "dt": 1e-4})
    x, y = 2 * np.pi * problem.grid().coordinates.T.reshape(2, 64, 64)
    before, after = problem.solve(np.cos(x) + np.cos(2 * y), 2)[0]
    expected = 1.5 * np.sin(x) * np.sin(2 * y) + 0.3 * (np.cos(2 * x) + np.cos(2 * y))
    assert_allclose((after - before) / 1e-4, expected, atol=1e-3)


def test_navier_stokes_converges_at_fourth_order_and_its_step_is_fine_enough():
    start = sample(load_problem("navier-stokes", {}))
    developed = load_problem("navier-stokes", {}).solve(start, 1)[0, 0]
    default, half, quarter = (
        load_problem("navier-stokes", {"dt": dt, "first_frame": 2}).solve(developed, 1) for dt in (0.05, 0.025, 0.0125)
    )
    assert np.log2(np.std(default - half) / np.std(half - quarter)) == pytest.approx(4, abs=0.3)
    assert np.mean((default - quarter) ** 2) < 1e-10


def test_the_random_start_has_the_stated_covariance():
    problem = load_problem("navier-stokes", {})
    spectra = np.abs(np.fft.fft2([sample(problem, seed=seed) for seed in range(400)]) / 64**2) ** 2
    expected = 7**3 * (4 * np.pi**2 * np.array([1, 4, 25]) + 49) ** -2.5
    assert_allclose(spectra.mean(axis=0)[[1, 0, 3], [0, 2, 4]], expected, rtol=0.15)


@pytest.mark.dedalus
@pytest.mark.parametrize("degree", [1, 4])
def test_each_harmonic_decays_at_its_own_rate(degree):
    problem = load_problem("heat-sphere", {"latitudes": 16})
    lon, lat = problem.angles()
    harmonic = eval_legendre(degree, 0.6 * np.sin(lat) + 0.8 * np.cos(lat) * np.cos(lon - 1))
    decay = np.exp(-0.01 * degree * (degree + 1) * problem.times(3))
    assert_allclose(problem.solve(harmonic, 3)[0], decay[:, None, None] * harmonic, atol=3e-4)


@pytest.mark.dedalus
def test_the_undisturbed_jet_stays_steady_for_a_day():
    problem = load_problem("shallow-water", {"viscosity": 0, "first_frame": 0, "frame_interval": 86_400})
    vorticity, height = problem.solve(sample(problem)._replace(height=0), 2)
    assert np.abs(height[1] - height[0]).max() < 2e-3 * np.ptp(height[0])
    assert np.abs(vorticity[1] - vorticity[0]).max() < 2e-2 * np.ptp(vorticity[0])
    # An eastward jet at 45° N has low pressure and cyclonic vorticity on its poleward side.
    lat = problem.grid().axes["lat"]
    assert 45 < lat[vorticity[0, 0].argmax()] < 55 and vorticity.max() == pytest.approx(1.1e-4, rel=0.1)
    assert height[0, 0, 0] - height[0, 0, -1] == pytest.approx(1087, rel=0.02)


@pytest.mark.dedalus
def test_shallow_water_keeps_its_mass():
    problem = load_problem("shallow-water", {"latitudes": 24, "first_frame": 0})
    _, height = problem.solve(sample(problem), 3)
    mass = height.mean(axis=1) @ np.polynomial.legendre.leggauss(24)[1] / 2
    assert np.abs(height[2] - height[0]).max() > 5
    assert_allclose(mass, mass[0], atol=1e-6)


@pytest.mark.dedalus
def test_conduction_alone_is_steady_in_the_ball():
    problem = load_problem("convection", {"latitudes": 8, "first_frame": 0.4})
    frames = problem.solve(np.zeros(problem.grid().shape), 2)
    assert_allclose(frames, np.broadcast_to(1 - problem.grid().axes["r"] ** 2, frames.shape), atol=1e-8)


@pytest.mark.dedalus
def test_convection_is_divergence_free_on_the_nodes_that_the_dataset_names():
    problem = load_problem("convection", {"latitudes": 8})
    solver, velocity, temperature = problem.start_solver(sample(problem))
    for _ in range(50):
        solver.step(problem.dt)
    assert np.abs(on_grid(velocity)).max() > 1e-3
    assert np.abs(on_grid(import_dedalus().div(velocity))).max() < 1e-10

    phi, theta, r = (nodes.ravel() for nodes in temperature.dist.local_grids(temperature.domain.bases[0]))
    for found, named in zip((np.degrees(phi), 90 - np.degrees(theta), r), problem.grid().axes.values(), strict=True):
        assert_allclose(found, named, atol=1e-9)


@pytest.mark.dedalus
def test_a_reused_convection_solver_repeats_a_fresh_one_bit_for_bit():
    problem = load_problem("convection", {"latitudes": 8, "first_frame": 0.2, "viscosity": 2e-3})  # built just here
    fresh, other, again = (problem.solve(sample(problem, seed=seed), 2) for seed in (0, 1, 0))
    assert np.array_equal(fresh, again) and not np.allclose(fresh, other)


def test_small_waves_of_kuramoto_sivashinsky_grow_at_their_rate_and_large_ones_obey_the_equation():
    problem = load_problem("kuramoto-sivashinsky", {"first_frame": 0})
    x, k = problem.grid().axes["x"], 2 * np.pi * 3 / problem.length
    assert_allclose(
        problem.solve(1e-9 * np.sin(k * x), 6)[0, 5], 1e-9 * np.exp(5 * (k**2 - k**4)) * np.sin(k * x), atol=1e-15
    )
    brief = problem.model_copy(update={"dt": 1e-5, "frame_interval": 1e-5})
    rate = np.diff(brief.solve(np.sin(k * x), 2)[0], axis=0)[0] / 1e-5
    assert_allclose(rate, (k**2 - k**4 - k * np.cos(k * x)) * np.sin(k * x), atol=1e-4)
    assert abs(problem.solve(sample(problem) + 0.1, 40).mean(axis=2) - 0.1).max() < 1e-12


def test_burgers_converges_on_the_cole_hopf_solution_at_second_order():
    def miss(dt):
        problem = load_problem("burgers", {"dt": dt, "viscosity": 0.02})
        (x, y), t = 2 * np.pi * problem.grid().coordinates.T.reshape(2, 48, 48), problem.times(5)[:, None, None]
        along, across = (np.exp(-0.02 * squared * 4 * np.pi**2 * t) for squared in (1, 5))
        heat = 1 + 0.5 * along * np.cos(x) + 0.2 * across * np.sin(x + 2 * y)
        slopes = np.array([-0.5 * along * np.sin(x), 0 * heat]) + 0.2 * across * np.cos(x + 2 * y) * np.array(
            [1, 2]
        ).reshape(2, 1, 1, 1)
        exact = -2 * 0.02 * 2 * np.pi * slopes / heat
        return abs(problem.solve(exact[:, 0], 5) - exact).max()

    assert miss(0.005) < 1e-4 and 3 < miss(0.025) / miss(0.0125) < 5


def test_the_box_keeps_all_the_heat_of_its_source_and_its_modes_decay():
    problem = load_problem("heat-box", {"dt": 0.01, "frame_interval": 0.01})
    temperature, source = problem.solve(start := sample(problem), 30).mean(axis=(2, 3, 4))
    assert_allclose(temperature[-1] - temperature[0], np.trapezoid(source, dx=0.01), rtol=1e-6)
    mode = np.cos(np.pi * problem.grid().coordinates * [1, 0, 2]).prod(axis=1).reshape(16, 16, 16)
    unheated = problem.model_copy(update={"power": 0}).solve(start._replace(temperature=mode), 11)
    assert_allclose(unheated[0, 10], np.exp(-0.02 * 5 * np.pi**2 * 0.1) * mode, atol=1e-12)


def test_a_pin_in_the_middle_of_a_square_settles_at_the_rise_of_its_conformal_radius():
    problem, pin = load_problem("obstacle", {"first_frame": 1, "dt": 0.01}), Pin(0.5, 0.5, 0.1)
    rise, (x, y) = problem.solve(pin, 1)[0, 0] - AMBIENT, problem.mesh_for(pin).coordinates.T
    assert np.hypot(x - 0.5, y - 0.5).min() == pytest.approx(0.1) and rise.min() == 0
    assert rise.max() == pytest.approx(problem.power / (2 * np.pi) * np.log(0.5394 / 0.1), rel=0.01)


# Ghia, Ghia and Shin (1982), table I: the velocity along the lid, on the vertical line through the centre.
GHIA_HEIGHTS = [0.9766, 0.9531, 0.8516, 0.7344, 0.6172, 0.5, 0.4531, 0.2813, 0.1719, 0.1016, 0.0547]
GHIA_VELOCITIES = {
    100: [0.84123, 0.68717, 0.23151, 0.00332, -0.13641, -0.20581, -0.2109, -0.15662, -0.1015, -0.06434, -0.03717],
    1000: [0.65928, 0.46604, 0.33304, 0.18719, 0.05702, -0.0608, -0.10648, -0.27805, -0.38289, -0.2973, -0.18109],
}


@pytest.mark.parametrize(("reynolds", "tolerance"), [(100, 0.004), (1000, 0.013)])
def test_the_cavity_settles_to_the_published_flow(reynolds, tolerance):
    equation = {"vel_top": 2, "density": 4, "viscosity": 4 / reynolds, "height": 0.5, "width": 0.5, "resolution": 129}
    problem = load_problem("cavity", equation | {"dt": 2.5, "first_frame": 75, "frame_interval": 2.5})
    along_lid = problem.solve(None, 1)[0, 0, 64] / problem.vel_top
    assert_allclose(
        np.interp(GHIA_HEIGHTS, problem.grid().axes["y"], along_lid), GHIA_VELOCITIES[reynolds], atol=tolerance
    )


def test_the_cavity_keeps_each_case_to_one_split_and_stays_slower_than_its_lid():
    problem = load_problem("cavity", {"cells": 16, "resolution": 16})
    rng = np.random.default_rng(0)
    train, test = (
        {tuple(problem.draw_parameters(rng, split).values()) for _ in range(2000)} for split in ("train", "test")
    )
    assert len(train) > 120 and len(test) > 12 and not train & test
    fastest = problem.model_copy(update={"vel_top": 50, "density": 10})
    assert 1 < abs(fastest.solve(None, 10)).max() < 50
