"""Every stage on a line with a forcing, in a volume, over the poles, and on steady designs with a mesh each."""

import json

import jax
import meshio
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from enfpde.generators.obstacle import Obstacle, Pin
from numpy.testing import assert_allclose

import enfpde

RNG = np.random.default_rng(0)
FEW = {
    "anchored": {"network": True, "anchors": 8, "context": 4, "basis.steps": 2, "linear.steps": 2, "one_step.steps": 2},
    "paper": {"reconstruction.steps": 2, "one_step.steps": 2, "decoder.width": 8, "encoder.steps": 1},
    "fno": {"modes": 2, "width": 4, "layers": 1, "one_step.steps": 2},
}


def heated_line(count):
    """A wave that drifts, and a heater whose power is the forcing."""
    data = xr.Dataset(coords={"trajectory": range(count), "time": np.arange(10.0), "x": np.arange(24) / 24})
    phase, rate = (xr.DataArray(RNG.random(count), dims="trajectory") for _ in range(2))
    heat = (np.sin((0.3 + rate / 2) * data.time + 7 * phase) - np.sin(7 * phase)) / (0.3 + rate / 2)
    wave = np.sin(2 * np.pi * (data.x - phase - data.time / 20))
    u = (wave + 0.3 * heat * np.cos(4 * np.pi * data.x)).transpose("trajectory", "time", "x")
    return data.assign(u=u, q=np.cos((0.3 + rate / 2) * data.time + 7 * phase))


@pytest.fixture(scope="module")
def forced(shared_cli):
    enfpde.import_data(heated_line(30), "line", forcing="q", workdir=shared_cli.folder)
    return enfpde.fit("line", name="line", workdir=shared_cli.folder)


def test_a_forecast_follows_its_forcing_through_the_command_and_the_core(forced, shared_cli):
    run = heated_line(1).isel(trajectory=0, drop=True)
    run.u[:1].to_netcdf(shared_cli.folder / "now.nc"), run.q.to_dataframe().to_csv(shared_cli.folder / "q.csv")
    command = "forecast", "line", "--from", "{}/now.nc", "--out", "{}/out.nc", "--times"
    shared_cli(*command, "3,8", "--forcing", "{}/q.csv", "--plot", "{}/out.png")
    forecast = xr.load_dataset(shared_cli.folder / "out.nc")
    assert np.mean((forecast.u - run.u) ** 2) < 1e-2 * np.mean(run.u**2)
    assert "depends on q" in shared_cli(*command, 8, expect=2).stderr
    assert (
        "from 0 to 9, but it is needed from 0 to 12"
        in shared_cli(*command, 12, "--forcing", "{}/q.csv", expect=2).stderr
    )

    core, sites = forced.core, forced.core.sites({"x": run.x})
    start = core.update(core.prior(0.0), sites, run.u.values[0, :, None])
    later = jax.jit(lambda q: core.decode(core.advance(start, 3.0, {"q": q}), sites)[0][:, 0])
    assert_allclose(later(run.q.values[:4]), forecast.u[0], atol=1e-2)
    with pytest.raises(enfpde.InputError, match="`forcing` is q"):
        core.advance(start, 1.0)


def test_a_forcing_gets_the_checks_that_readings_get(forced, capsys):
    run = heated_line(1).isel(trajectory=0, drop=True)
    plan = run.q.to_dataframe().reset_index()

    def forecast(forcing):
        return forced.forecast(run.u[:1], [3], forcing=forcing, std=False)

    with pytest.raises(enfpde.InputError, match=r"The forcing q is .* and the run was fitted on"):
        forecast(plan.assign(q=1000 * plan.q))
    with pytest.raises(enfpde.InputError, match="scenario"):
        forecast(pd.concat([plan.assign(scenario="low"), plan.assign(scenario="high", q=plan.q / 2)]))
    forecast(plan.assign(q=plan.q.where(plan.time.isin([0, 9]))))
    assert "In the forcing" in capsys.readouterr().err


def test_each_start_gets_the_forcing_of_its_own_trajectory(forced, tmp_path, capsys):
    runs = heated_line(3).assign_coords(trajectory=[7, 8, 9])
    starts, plans = runs.u.sel(trajectory=[8, 9], time=[0]), runs.q.sel(trajectory=[9, 7, 8])

    def forecast(readings, forcing):
        return forced.forecast(readings, [3], forcing=forcing, std=False).u.values.reshape(-1, 24)

    apart = [forecast(starts.sel(trajectory=name), runs.q.sel(trajectory=name, drop=True))[0] for name in (8, 9)]
    plans.to_netcdf(tmp_path / "plans.nc")
    in_order = runs.q[1:].drop_vars("trajectory")
    as_fields = plans.expand_dims(x=[0.0, 1.0])
    tables = [each.to_dataframe().reset_index() for each in (plans, as_fields)]
    for forcing in (tmp_path / "plans.nc", plans.T, plans.assign_coords(x=0.0), in_order, as_fields, *tables):
        assert_allclose(forecast(starts, forcing), apart, atol=1e-4)
    assert_allclose(forecast(starts, list(plans)), apart, atol=1e-4)
    assert_allclose(forecast(starts, tables[1].assign(q=1.0)), forecast(starts, tables[0].assign(q=1.0)))
    assert_allclose(forecast(starts.to_dataframe().reset_index(), plans), apart, atol=1e-4)
    assert_allclose(forecast(starts.sel(trajectory=9), plans), apart[1:], atol=1e-4)

    forecast(starts, plans.sel(trajectory=8))
    assert "for trajectory 8 alone. It also drives 9." in capsys.readouterr().err
    mismatches = {
        "no q for trajectory 8. It has it for 9, 7": plans[:2],
        "more than once for trajectory 9": plans[[0, 0, 2]],
        "for 3 trajectories, but it is needed for 2": plans.drop_vars("trajectory"),
        "values of q in one alone": plans.where(plans.trajectory == 8),
    }
    for cause, forcing in mismatches.items():
        with pytest.raises(enfpde.InputError, match=cause):
            forecast(starts, forcing)


@pytest.mark.usefixtures("undrawn")
def test_evaluate_gives_each_window_its_forcing(forced, shared_cli):
    rows = enfpde.evaluate(forced, history=2, workdir=shared_cli.folder).query("split == 'test'").set_index("method")
    assert rows.mse_t_in["anchored"] < 0.1 * rows.mse_t_in.drop("anchored").min()


@pytest.mark.parametrize("model", FEW)
def test_each_model_runs_in_a_volume_with_a_field_for_its_forcing(shared_cli, model):
    settings = {"generate.equation.resolution": 6, "generate.frames": 3, "generate.train": 3}
    tree = enfpde.generate("heat-box", preset="smoke", settings=settings, workers=1, workdir=shared_cli.folder)
    settings = {f"fit.{model}.{key}": value for key, value in FEW[model].items()}
    fitted, run = (
        enfpde.fit(tree, model=model, settings=settings, workdir=shared_cli.folder),
        tree["test"].ds.isel(trajectory=0),
    )
    weak, strong = (fitted.forecast(run["T"][:1], [0.2], forcing=size * run.source, std=False)["T"] for size in (0, 3))
    assert weak.dims == ("time", "x", "y", "z") and abs(weak - strong).max() > 0
    if model == "fno":
        assert np.isfinite(enfpde.evaluate(fitted, workdir=shared_cli.folder).mse_t_in).all()


def test_a_wind_is_one_vector_at_the_pole_from_whichever_side_it_is_asked_for(cli, undrawn):
    data = xr.Dataset(coords={"time": np.arange(40.0), "lon": np.arange(12) * 30.0, "lat": np.linspace(-75, 75, 6)})
    angle, lat = np.radians(data.lon) - 0.2 * data.time, np.radians(data.lat)  # a solid turn about a moving axis
    data = data.assign(east=-np.sin(lat) * np.cos(angle), north=np.sin(angle) + 0 * lat)
    enfpde.import_data(data, "wind", vectors="east,north", workdir=cli.folder)
    model, lon = enfpde.fit(workdir=cli.folder), np.arange(5) * 70.0
    forecast = model.forecast(data.isel(time=[30]), [2], {"lon": lon, "lat": 90 + 0 * lon}).isel(time=0)
    assert_allclose([forecast.east, forecast.north], [-np.cos(at := np.radians(lon) - 6.4), np.sin(at)], atol=0.1)
    assert np.ptp(((forecast.east + 1j * forecast.north).values * np.exp(1j * np.radians(lon))).real) < 0.02
    rows = json.loads(cli("evaluate", "--json").stdout)["results"]
    assert list(rows[0]["channels"]) == ["east", "north"] and rows[0]["relative_t_in"] < 1e-2


def test_a_table_of_designs_is_one_call(cli):
    def study(a, b):
        data = xr.Dataset({"a": ("design", a), "b": ("design", b)}, {"x": np.linspace(0, 1, 20)})
        return data.assign(u=np.sin(3 * data.a * data.x) * data.b**2)

    study(*RNG.uniform(1, 2, (2, 60))).to_netcdf(cli.folder / "study.nc")
    new = study(*RNG.uniform(1.1, 1.9, (2, 30)))
    new[["b", "a"]].to_dataframe().to_csv(cli.folder / "designs.csv", sep=";", index=False)
    cli("import", "{}/study.nc", "--name", "study"), cli("fit", "--name", "run")
    cli("forecast", "run", "--from", "{}/designs.csv", "--out", "{}/out.nc")
    forecast = xr.load_dataset(cli.folder / "out.nc")
    assert forecast.u.dims == ("trajectory", "x") and np.array_equal(forecast.a.round(9), new.a.round(9))
    assert np.mean((forecast.u.values - new.u.values) ** 2) < 1e-3 * new.u.var("design").mean()
    rows = {row["method"]: row for row in json.loads(cli("evaluate", "--json").stdout)["results"]}
    assert rows["anchored"]["mse_t_in"] < 0.1 * rows["linear-regression"]["mse_t_in"]
    assert "no time" in cli("forecast", "run", "--times", 1, "--out", "{}/out.nc", expect=2).stderr


def test_a_steady_study_maps_an_input_field_to_its_solution(cli):
    x = xr.DataArray(np.linspace(0, 1, 12), dims="x")
    level, slope = (xr.DataArray(each, dims="design") for each in np.random.default_rng(0).uniform(1, 2, (2, 34)))
    study = xr.Dataset({"a": level + slope * x, "u": 1 / (level + slope * x)}, {"x": x})
    study.isel(design=slice(30)).to_netcdf(cli.folder / "darcy.nc")
    new = study.isel(design=slice(30, None))
    command = "import", "{}/darcy.nc", "--name", "darcy"
    assert "input field with --covariate" in cli(*command, expect=2).stderr
    cli(*command, "--covariate", "a")
    forecast = enfpde.fit(workdir=cli.folder).forecast(new[["a"]])
    assert np.mean((forecast.u.values - new.u.values) ** 2) < 1e-2 * new.u.var("design").mean()


def test_a_new_design_is_told_by_its_mesh_and_its_hole_stays_blank(cli, undrawn):
    equation = {"resolution": 16, "first_frame": 0.5, "dt": 0.01}
    settings = {"generate": {"train": 36, "val": 4, "test": 2, "frames": 1, "equation": equation}}
    enfpde.generate("obstacle", settings=settings, workers=1, workdir=cli.folder)
    model, problem, pin = enfpde.fit(name="run", workdir=cli.folder), Obstacle(**equation), Pin(0.45, 0.55, 0.1)
    grid, truth = problem.mesh_for(pin), problem.solve(pin, 1)[0, 0]
    meshio.Mesh(np.pad(grid.coordinates, ((0, 0), (0, 1))), [("triangle", grid.cells)]).write(cli.folder / "new.vtu")
    (cli.folder / "design.csv").write_text("power\n150\n")
    command = "forecast", "run", "--from", "{}/design.csv", "--out", "{}/out.vtu"
    assert "depends on the shape" in cli(*command, expect=2).stderr
    cli(*command, "--at", "{}/new.vtu")
    written = meshio.read(cli.folder / "out.vtu")
    assert abs(written.point_data["T"] - truth).max() < 0.1 * np.ptp(truth) and len(written.cells[0]) == len(grid.cells)
    probes = model.forecast(pd.DataFrame(grid.axes).assign(power=150), at={"x": [0.45, 0.2], "y": [0.55, 0.2]})
    assert np.isnan(probes["T"][0]).values.tolist() == [True, False]
    rows = enfpde.evaluate(model, workdir=cli.folder).query("split == 'test'").set_index("method")
    assert rows.mse_t_in["anchored"] < 0.1 * rows.mse_t_in["climatology"]
