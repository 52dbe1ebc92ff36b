"""From a NetCDF file to forecasts: a wave that drifts east over a region, under a daily cycle, beside an island."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from PIL import Image, ImageSequence

import enfpde
from enfpde.workspace.locks import locked

START = pd.Timestamp("2020-01-01")
NOW = 300  # hours; later than all that is imported
SMALL = ["--preset", "smoke", "--set", "fit.anchored.linear.steps=300", "--set", "fit.anchored.linear.passes=100"]


def truth(hours, lon, lat):
    return 280 + lat / 10 + 2 * np.sin(2 * np.pi * hours / 24) + 3 * np.sin((lon - 0.7 * hours) / 3)


def gridded(hours):
    data = xr.Dataset(coords={"time": hours, "lat": np.arange(58.0, 49, -1), "lon": np.arange(-10.0, 3)})
    data["heat"] = truth(data.time, data.lon, data.lat).where((data.lon > -9) | (data.lat < 57)).assign_attrs(units="K")
    return data.assign_coords(time=START + pd.to_timedelta(hours, "h"))


def readings(count=40, hours=NOW, seed=0):
    lon, lat = np.random.default_rng(seed).uniform((-9, 50), (2, 58), (count, 2)).round(2).T
    time = START + pd.to_timedelta(hours, "h")
    return pd.DataFrame({"time": time, "lon": lon, "lat": lat, "heat": truth(hours, lon, lat).round(2)})


SITES = pd.DataFrame({"name": ["=Leeds", "Cork"], "lon": [-1.5, 351.5], "lat": [53.8, 51.9]})


@pytest.fixture(scope="module")
def fitted(shared_cli):
    gridded(np.arange(240)).to_netcdf(shared_cli.folder / "wave.nc")
    shared_cli("import", shared_cli.folder / "wave.nc", "--name", "wave", "--cycle", 24)
    shared_cli("fit", "--name", "wave", *SMALL)
    return shared_cli


@pytest.fixture
def model(fitted):
    return enfpde.load("wave", workdir=fitted.folder)


@pytest.fixture
def forecast(fitted, cli):
    """In a workspace that has the run's folder and nothing else."""
    shutil.copytree(fitted.folder / "runs/wave", cli.folder / "runs/wave")
    SITES.to_csv(cli.folder / "sites.csv", index=False)

    def run(table, times="0,3", *flags, out="out.csv", expect=0):
        (cli.folder / "in.csv").write_text(table if isinstance(table, str) else table.to_csv(index=False))
        files = ["--from", cli.folder / "in.csv", "--at", cli.folder / "sites.csv", "--out", cli.folder / out]
        return cli("forecast", "wave", "--times", times, *files, *flags, expect=expect)

    return run


def test_the_model_learns_the_drift_that_damping_cannot(fitted):
    rows = json.loads(fitted("evaluate", "wave", "--json").stdout)["results"]
    errors = {row["method"]: np.mean(row["mse_by_lead_weighted"][1:7]) for row in rows if row["split"] == "test"}
    assert errors["anchored"] < 0.3 * errors["damped-persistence"] and errors["dmd"] < errors["persistence"]


def test_times_may_be_zero_repeated_and_unsorted(forecast, cli):
    forecast(readings(), "2.5,0,2.5")
    table = pd.read_csv(cli.folder / "out.csv", parse_dates=["date"])
    assert list(table) == ["time", "date", "name", "lon", "lat", "heat", "heat_std"]
    assert list(table.time) == [2.5, 2.5, 0, 0, 2.5, 2.5] and list(table.lon) == list(SITES.lon) * 3
    assert table.date[0] == START + pd.Timedelta(hours=NOW + 2.5) and table.name[0] == "'=Leeds"
    expected = truth(NOW + table.time, (table.lon + 180) % 360 - 180, table.lat)
    assert abs(table.heat - expected).max() < 0.7 and (table.heat_std > 0).all()


def test_a_table_as_people_save_it_gives_the_clean_forecast(forecast, cli):
    forecast(readings())
    clean = (cli.folder / "out.csv").read_text()
    messy = readings()[::-1].rename(columns={"time": "Date", "lon": "Longitude", "lat": "LAT", "heat": "Heat (K)"})
    text = messy.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y %H:%M", index=False, lineterminator="\r\n")
    outcome = forecast(f"\ufeffStation readings\n\n{text};;;\n13.01.2020 12:00;;51;280\n", "0,3")
    assert (cli.folder / "out.csv").read_text() == clean and "rows, no readable position: 1 (line 45)" in outcome.stderr


@pytest.mark.parametrize(
    ("table", "times", "says"),
    [
        (readings(0), "1", "empty"),
        (readings().drop(columns="lat"), "1", "no column lat"),
        (readings().drop(columns="heat"), "1", "no column heat"),
        (readings(), "1,-2", "before the observations"),
        (readings(), "2020-01-02", "before the observations"),
        (readings().assign(time=43843.5), "1", "spreadsheet's day numbers"),
        (readings(), "soon", "neither a number nor a date"),
        (readings(), "1e9", "frames ahead"),
        (readings(), ",", "Ask for"),
        (readings().assign(lat=0), "1", "inside the run's domain"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(forecast, cli, table, times, says):
    assert says in forecast(table, times, expect=2).stderr
    assert not (cli.folder / "out.csv").exists()


def test_an_input_is_never_overwritten_and_another_unit_is_noticed(forecast):
    assert "is an input" in forecast(readings(), out="in.csv", expect=2).stderr


def test_maps_animations_and_stores(forecast, cli):
    forecast(readings(), "0,1,2", "--plot", cli.folder / "maps.png", out="out.nc")
    for _ in range(2):
        forecast(readings(), "0,1,2", "--plot", cli.folder / "film.gif", out="out.zarr")
    with xr.open_dataset(cli.folder / "out.nc") as netcdf, Image.open(cli.folder / "film.gif") as film:
        xr.testing.assert_equal(netcdf, xr.open_zarr(cli.folder / "out.zarr", chunks=None))
        assert film.n_frames == 3 and (cli.folder / "maps.png").read_bytes().startswith(b"\x89PNG")
        last_bar = [np.asarray(each.convert("RGB"))[:, -50:] for each in ImageSequence.Iterator(film)]
        assert np.array_equal(last_bar[0], last_bar[2]) and np.ptp(last_bar[0], axis=2).any()


def test_a_gridded_start_and_dates_give_the_grid_with_its_mask(model):
    expected = gridded(np.array([NOW + 2]))
    result = model.forecast(gridded(np.array([NOW])), expected.time)
    assert list(result.lead) == [2] and result.heat.attrs["units"] == "K"
    assert (result.heat.isnull() == expected.heat.isnull()).all() and abs(result.heat - expected.heat).max() < 0.5


def test_earlier_readings_sharpen_a_later_moment(model):
    table = pd.concat([readings(1, NOW + hour, seed=hour) for hour in range(6)])
    expected = gridded(np.array([NOW + 5])).heat.isel(time=0, drop=True)
    together, alone = model.forecast(table, 5), model.forecast(table[-1:], 0)
    assert ((together.heat - expected) ** 2).mean() < 0.5 * ((alone.heat - expected) ** 2).mean()
    assert together.heat_std.mean() < alone.heat_std.mean()


def test_a_run_adapts_from_another_and_respects_bounds(fitted, model):
    untrained = {f"fit.anchored.{phase}.steps": 0 for phase in ("basis", "linear", "one_step")}
    options = {"preset": "smoke", "workdir": fitted.folder}
    bounded = enfpde.fit(
        "wave", init=model, name="bounded", settings=untrained | {"fit.bounds.heat.min": 285}, **options
    )
    free, held = (each.forecast(readings(), 3).heat for each in (model, bounded))
    assert free.min() < 284 and held.min() == 285
    assert abs(held - free.clip(285)).max() < 0.1


def test_the_papers_model_takes_readings_at_several_times_too(fitted):
    brief = {"encoder.steps": 1, "decoder.width": 8, "ode.width": 4, "reconstruction.steps": 0, "one_step.steps": 0}
    settings = {f"fit.paper.{key}": value for key, value in brief.items()}
    paper = enfpde.fit("wave", model="paper", preset="smoke", settings=settings, workdir=fitted.folder)
    later = readings(hours=NOW + 1)
    cool, warm = (paper.forecast(pd.concat([readings(), later.eval(f"heat = heat + {k}")]), 0, SITES) for k in (0, 3))
    assert (warm.heat - cool.heat).mean() > 0.01 and "heat_std" not in warm


def test_leaving_out_the_error_bars_keeps_the_values(forecast, cli):
    forecast(readings())
    forecast(readings(), "0,3", "--no-std", out="plain.csv")
    whole, plain = (pd.read_csv(cli.folder / name) for name in ("out.csv", "plain.csv"))
    pd.testing.assert_frame_equal(plain, whole.drop(columns="heat_std"), rtol=1e-5)


def test_readings_in_another_unit_are_converted_and_those_that_contradict_the_run_refused(model):
    table, grid = readings(), gridded(np.array([NOW]))
    expected, from_grid = model.forecast(table, [3], SITES), model.forecast(grid, [3], SITES)
    fahrenheit = table.assign(heat=table.heat * 1.8 - 459.67).rename(columns={"heat": "heat (deg F)"})
    xr.testing.assert_allclose(model.forecast(fahrenheit, [3], SITES), expected, rtol=1e-4)
    celsius = grid.assign(heat=(grid.heat - 273.15).assign_attrs(units="Celsius"))
    xr.testing.assert_allclose(model.forecast(celsius, [3], SITES), from_grid, rtol=1e-4)
    xr.testing.assert_allclose(model.forecast(grid.fillna(0), [3], SITES), from_grid)
    for unit, says in (("m s-1", "cannot be converted to K"), ("°C", "its unit is wrong")):
        with pytest.raises(enfpde.InputError, match=says):
            model.forecast(table.rename(columns={"heat": f"heat ({unit})"}), [3], SITES)


def test_codes_among_a_few_readings_are_known_by_the_runs_range(forecast, cli):
    table = readings(4)
    forecast(table[:1], out="clean.csv")
    said = forecast(table.assign(heat=[table.heat[0], 999, -99.9, 32767], city="York")).stderr
    assert (cli.folder / "out.csv").read_text() == (cli.folder / "clean.csv").read_text()
    assert "values of heat, the code -99.9: 1" in said and "left out: city: text" in said


def test_another_dataset_is_scored_in_the_runs_units(fitted, tmp_path, undrawn):
    copy, data = fitted.copied_to(tmp_path), gridded(np.arange(400, 430))
    errors = []
    for name, heat in {"kelvin": data.heat, "celsius": (data.heat - 273.15).assign_attrs(units="degC")}.items():
        enfpde.import_data(data.assign(heat=heat), name, workdir=copy.folder)
        errors.append(enfpde.evaluate("wave", data=name, workdir=copy.folder).mse_t_in)
    np.testing.assert_allclose(*errors, rtol=0.02, atol=1e-6)
    enfpde.import_data(data.assign(heat=data.heat.assign_attrs(units="Pa")), "pressure", cycle=4, workdir=copy.folder)
    for command in (["evaluate", "wave", "--data", "pressure"], ["fit", "pressure", "--init", "wave"]):
        assert "cannot be converted to K" in copy(*command, expect=2).stderr


def test_a_second_forecast_to_the_same_file_is_told_of_the_first(forecast, cli):
    with locked(cli.folder / "out.csv"):
        assert "Another command is working on" in forecast(readings(), expect=2).stderr
