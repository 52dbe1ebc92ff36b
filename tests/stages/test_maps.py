"""Maps from surveys, stations and moving sensors, with covariates, against fields whose truth is known."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import enfpde
from enfpde import InputError

pytestmark = pytest.mark.optimised

LAND = {"forest": -1.5, "grass": 0.0, "town": 1.5}
TIMES = pd.date_range("2024-03-01", periods=260, freq="h")


def rms(errors):
    return np.sqrt(np.mean(np.square(np.asarray(errors))))


def sites(count, seed):
    rng = np.random.default_rng(seed)
    columns = {"x": rng.random(count), "y": rng.random(count), "elevation": rng.uniform(200, 2200, count).round()}
    return pd.DataFrame(columns).assign(land=np.resize(list(LAND), count))


def temperature(table):
    """A lapse rate, a land class, a weather model's output and a wave that travels."""
    hours = (table.time - TIMES[0]) / pd.Timedelta("1h")
    wave = np.sin(4 * table.x - 0.37 * hours) + np.cos(3 * table.y + 0.11 * hours)
    return 15 - 0.0065 * table.elevation + table.land.map(LAND) + 0.8 * table.nwp + wave


def series(places, times, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"time": times}).merge(places, how="cross")
    table["nwp"] = rng.normal(0, 2, len(table))
    return table.assign(t=temperature(table) + rng.normal(0, 0.1, len(table)))


@pytest.fixture(scope="module")
def log():
    return series(sites(24, 0), TIMES, 0)


@pytest.fixture(scope="module")
def model(shared_cli, log):
    enfpde.import_data(log, "log", covariates=["land", "nwp"], workdir=shared_cli.folder)
    return enfpde.fit("log", all_data=True, name="log", workdir=shared_cli.folder)


@pytest.fixture(scope="module")
def targets():
    """In no order, at more times than a network's filter would hold."""
    return series(sites(4, 1), TIMES, 1).sample(frac=1, random_state=0).reset_index(drop=True)


def test_rows_are_answered_in_their_order_at_their_own_times_and_covariates(model, log, targets):
    found = model.forecast(log, at=targets.drop(columns="t"))
    assert found.t.dims == ("row",) and np.array_equal(found.time, targets.time) and np.array_equal(found.x, targets.x)
    assert rms(found.t - targets.t) < 0.25 < 0.1 * targets.t.std()
    assert np.mean(abs(found.t - targets.t) < 1.645 * found.t_std) > 0.8


def test_rows_before_and_after_the_readings_agree_with_frames_and_with_their_members(model, log, targets):
    readings = log[log.time.between(TIMES[10], TIMES[20])]
    at = targets[targets.time.isin(TIMES[[8, 15, 23]])].drop(columns="t")
    found = model.forecast(readings, at=at, members=400)
    assert rms((found.t_members.mean("member") - found.t) / found.t_std) < 0.15
    std = found.t_std.groupby("time").mean()
    assert std[0] > std[1] < std[2]
    last = (at.time == TIMES[23]).to_numpy()
    frame = model.forecast(readings, times=[TIMES[23]], at=at[last].drop(columns="time"))
    np.testing.assert_allclose(frame.t[0], found.t[last], atol=1e-3)


@pytest.mark.parametrize(
    ("change", "notice"),
    [
        ({"elevation": np.nan}, "elevation is missing at 4 of 4 targets"),
        ({"nwp": np.nan}, "nwp is missing at 4 of 4 targets"),
        ({"elevation": 6000}, "elevation is far outside its training range at 4 of 4"),
        ({"land": "glacier"}, "land is a category that training never saw at 4 of 4"),
    ],
)
def test_a_doubtful_covariate_widens_the_error_bars_and_is_counted(model, log, targets, change, notice, capsys):
    readings, at = log[log.time < TIMES[5]], targets[targets.time == TIMES[4]].drop(columns="t")
    sure = model.forecast(readings, at=at)
    assert "targets" not in capsys.readouterr().err
    doubtful = model.forecast(readings, at=at.assign(**change))
    assert notice in capsys.readouterr().err and np.all(doubtful.t_std > 3 * sure.t_std)
    if "land" in change:
        np.testing.assert_allclose(doubtful.t, sure.t - at.land.map(LAND), atol=0.3)


def test_a_state_and_the_core_carry_covariates_as_a_forecast_does(model, log, targets, tmp_path):
    at = targets[targets.time == TIMES[1]].drop(columns=["t", "time"])
    first, second = (log[log.time == time] for time in TIMES[:2])
    whole = model.forecast(pd.concat([first, second]), leads=0, at=at).t[0]
    model.forecast(first, leads=0, at=at, save_state=tmp_path / "state.npz")
    np.testing.assert_allclose(
        model.forecast(second, leads=0, at=at, state=tmp_path / "state.npz").t[0], whole, atol=1e-4
    )

    core = model.core
    belief = core.update(core.prior(0.0), core.sites(first), first[["t"]].to_numpy())
    belief = core.update(core.advance(belief, 1.0), core.sites(second), second[["t"]].to_numpy())
    np.testing.assert_allclose(core.decode(belief, core.sites(at))[0].ravel(), whole, atol=0.02)


def test_a_missing_covariate_leaves_the_error_that_the_bars_say(model, log, targets):
    found = model.forecast(log, at=targets.drop(columns=["t", "nwp"]))
    assert 0.85 < np.mean(abs(found.t - targets.t) < 1.645 * found.t_std) < 0.95


def test_a_target_takes_its_covariates_from_a_table_from_xarray_or_from_a_grid_among_the_readings(model, log, tmp_path):
    def grid(nodes, nwp):
        axes = xr.Dataset(coords={"time": TIMES[:3], "x": np.linspace(0, 1, nodes), "y": np.linspace(0, 1, nodes)})
        return axes.assign(nwp=(("time", "x", "y"), np.full((3, nodes, nodes), nwp)))

    at = sites(2, 3)
    first = log[log.time == TIMES[0]]
    own = model.forecast(first, leads=1, at=at.assign(nwp=2.0), save_state=tmp_path / "state.npz").t
    gridded = at.assign(nwp=2.0).to_xarray().set_coords(["x", "y"])
    np.testing.assert_allclose(model.forecast(first, leads=1, at=gridded).t, own, atol=1e-4)
    xr.testing.assert_allclose(
        model.forecast(grid(9, 2.0), leads=1, at=at, state=tmp_path / "state.npz").t, own, atol=1e-4
    )
    np.testing.assert_allclose(model.forecast([first, grid(3, -2.0)], leads=1, at=at).t, own - 0.8 * 4, atol=0.2)


def test_a_sensor_is_placed_where_its_covariates_are_known(model):
    goal = sites(1, 2).assign(nwp=0.0)
    among = pd.concat([goal.assign(x=goal.x + 0.01, elevation=np.nan), goal.assign(x=goal.x + 0.02)])
    assert model.place(1, among=among, at=goal).x[0] == pytest.approx(goal.x[0] + 0.02)


def test_a_run_of_all_data_is_scored_by_its_back_test(shared_cli, model):
    done = shared_cli("evaluate", "log", "--json")
    rows = pd.DataFrame(json.loads(done.stdout)["results"]).set_index("task")
    assert "scores of its back-test" in done.stderr and set(rows.split) == {"back-test"}
    assert 0.08 < rows.rmse["gaps"] < rows.rmse["new places"] < 0.6
    assert "new places" in shared_cli("evaluate", "log").stdout
    assert "no test split is left" in shared_cli("evaluate", "log", "--sparse", 0.5, expect=2).stderr


def test_a_network_answers_rows_as_it_does_frames_and_over_a_record_of_any_length(tiny_run):
    network = enfpde.load("tiny-anchored-translation-s0", workdir=tiny_run.folder)
    frame = xr.open_zarr(tiny_run.folder / "data/tiny.zarr", group="test", chunks=None).isel(trajectory=0)
    step = float(frame.time[1] - frame.time[0])
    readings = frame.isel(time=0).to_dataframe().reset_index().assign(time=0.0)
    at = pd.DataFrame({"time": [2 * step, 0, step], "x": readings.x[[5, 40, 90]], "y": readings.y[[5, 40, 90]]})
    frames = network.forecast(readings, times=at.time, at=at, keep_all=True).vorticity
    np.testing.assert_allclose(network.forecast(readings, at=at, keep_all=True).vorticity, np.diag(frames), atol=1e-4)

    record = pd.concat([readings[::12].assign(time=number * step) for number in range(230)])
    with pytest.raises(InputError, match="a table with a time in each row"):
        network.forecast(record, times=0, at=at, keep_all=True)
    found = network.forecast(record, at=at.assign(time=[0, 100 * step, 229 * step]), keep_all=True)
    assert found.vorticity.notnull().all()


def test_rows_that_cannot_be_answered_are_named(model, log, targets):
    with pytest.raises(InputError, match=r"no readable time: 1 \(row 1\)"):
        model.forecast(log, at=targets[:3].assign(time=["2024-03-01", "never", "2024-03-02"]))
    with pytest.raises(InputError, match="The readings have dates, unlike the rows"):
        model.forecast(log, at=targets[:3].assign(time=[1, 2, 3]))


@pytest.mark.parametrize("axes", [["x"], ["x", "y", "z"], ["lon", "lat"]])
def test_a_survey_is_mapped_on_a_line_in_a_volume_and_on_the_sphere(axes, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((260, len(axes))), columns=axes)
    truth = np.sin(4 * table.sum(axis=1) / len(axes)) + table.iloc[:, -1]
    if "lon" in axes:
        table = pd.DataFrame({"lon": 360 * table.lon - 180, "lat": np.degrees(np.arcsin(2 * table.lat - 1))})
        truth = np.cos(np.radians(table.lat)) * np.cos(np.radians(table.lon))
    survey = table.assign(u=truth + rng.normal(0, 0.05, len(table)))
    found = enfpde.interpolate(survey[:200], at=table[200:], workdir=tmp_path)
    assert found.u.dims == ("point",) and rms(found.u - truth[200:]) < 0.04
    assert 0.8 <= np.mean(abs(found.u - survey.u[200:]) < 1.645 * found.u_std) <= 0.99


def test_moving_sensors_are_mapped_and_scored_on_their_own_rows(cli):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((1500, 2)), columns=["x", "y"]).assign(time=np.arange(1500) // 25)
    table.assign(u=np.sin(4 * table.x - 0.3 * table.time) + rng.normal(0, 0.05, 1500)).to_csv(
        cli.folder / "floats.csv", index=False
    )
    cli("import", "{}/floats.csv", "--name", "floats")
    assert "leaves out 12 of the 60 frames" in cli("fit", "--name", "floats", "--preset", "smoke").stderr
    scores = enfpde.evaluate(workdir=cli.folder).query("split == 'test'").set_index("method").mse_t_in
    assert scores["anchored"] < 0.1 * scores["climatology"]
    cli("interpolate", "{}/floats.csv", "--run", "floats", "--grid", 8, "--out", "{}/map.nc")
    found = xr.load_dataset(cli.folder / "map.nc")
    assert found.u.shape == (60, 8, 8) and rms(found.u - np.sin(4 * found.x - 0.3 * found.time)) < 0.08
