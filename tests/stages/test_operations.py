"""A network of stations in use: faults, saved states, members, chances, placement and derivatives.

The field is a Gaussian process, so what is right is known.
"""

import json
import shutil
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.spatial.distance import cdist
from scipy.stats import norm
from typer.main import get_command

import enfpde
from enfpde.cli import app
from enfpde.inference.distribution import HALF_WIDTH_90
from enfpde.messages.options import Option, in_command, in_python

STATIONS, ELSEWHERE, HOURS, PERSISTENCE, SPREAD, NOISE, MEAN = 60, 32, 500, 0.9, 3.0, 0.2, 280.0
PLACES = pd.DataFrame(np.random.default_rng(0).random((STATIONS + ELSEWHERE, 2)).round(3), columns=["x", "y"])
PLACES.loc[:3] = [(0, 0), (0, 1), (1, 0), (1, 1)]
NETWORK, SITES = PLACES[:STATIONS].assign(station=[f"S{each}" for each in range(STATIONS)]), PLACES[STATIONS:]
APART = cdist(PLACES, PLACES)
TIMES = pd.date_range("2021-01-01", periods=3 * HOURS, freq="h")


def weather():
    rng = np.random.default_rng(1)
    field = rng.multivariate_normal(np.zeros(len(PLACES)), (1 + 5 * APART) * np.exp(-5 * APART), len(TIMES))
    for hour in range(1, len(TIMES)):
        field[hour] = PERSISTENCE * field[hour - 1] + np.sqrt(1 - PERSISTENCE**2) * field[hour]
    return (MEAN + SPREAD * field + rng.normal(0, NOISE, field.shape)).round(2)


READ = weather()
NOW = HOURS + 50


def log(first=NOW, count=1):
    hours = slice(first, first + count)
    return pd.merge(pd.DataFrame({"time": TIMES[hours]}), NETWORK, "cross").assign(t=READ[hours, :STATIONS].ravel())


@pytest.fixture(scope="module")
def model(shared_cli):
    enfpde.import_data(log(0, HOURS).rename(columns={"t": "t (K)"}), "own", workdir=shared_cli.folder)
    return enfpde.fit(name="run", workdir=shared_cli.folder)


@pytest.fixture
def forecast(model, cli):
    SITES.to_csv(cli.folder / "sites.csv", index=False)

    def run(readings, *flags, expect=0):
        if readings is not None:
            readings.to_csv(cli.folder / "in.csv", index=False)
        given = ("--from", "{}/in.csv") * (readings is not None)
        said = cli("forecast", model.path, *given, "--at", "{}/sites.csv", "--out", "{}/out.csv", *flags, expect=expect)
        return said.stderr if expect else pd.read_csv(cli.folder / "out.csv")

    return run


FAULTS = {
    "wild": lambda t: t + np.random.default_rng(0).choice([-1, 1], len(t)) * np.linspace(10, 60, len(t)),
    "offset": lambda t: t + 15,
    "celsius": lambda t: t - 273.15,
    "zero": lambda t: 0 * t,
    "a code": lambda t: 0 * t + 999,
    "stuck": lambda t: np.tile(t[:6], len(t) // 6),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_tenth_of_the_sensors_may_fail_and_are_listed_as_their_table_had_them(forecast, cli, fault):
    readings = log(count=10)
    bad = readings.station.isin(NETWORK.station[5::10])
    without = forecast(readings[~bad], "--leads", 0)
    readings.loc[bad, "t"] = FAULTS[fault](readings.t[bad].to_numpy())
    found = forecast(readings, "--leads", 0, "--rejected", "{}/rejected.csv")
    errors = [np.mean((each.t - READ[NOW + 9, STATIONS:]) ** 2) for each in (found, without)]
    assert errors[0] < 1.15 * errors[1]
    rejected = pd.read_csv(cli.folder / "rejected.csv", parse_dates=["time"])
    assert len(rejected.merge(readings)) == len(rejected) and set(rejected.rejected_field) == {"t"}
    last = rejected[rejected.time == TIMES[NOW + 9]]
    assert set(readings.station[bad]) <= set(last.station) and len(rejected.merge(readings[~bad])) < 0.01 * len(
        readings
    )
    if fault != "a code":
        assert np.median(abs(last.expected_value - last.drop(columns="t").merge(log(NOW + 9)).t.values)) < 1


def test_sensors_that_drift_by_a_quarter_of_a_kelvin_an_hour_are_found_and_do_no_harm(model, tmp_path):
    readings = log(count=30)
    bad = readings.station.isin(NETWORK.station[5::10])
    without = model.forecast(readings[~bad], leads=0, at=SITES)
    readings.loc[bad, "t"] += np.linspace(0, 7.5, bad.sum())
    found = model.forecast(readings, leads=0, at=SITES, rejected=tmp_path / "rejected.csv")
    errors = [np.mean((each.t - READ[NOW + 29, STATIONS:]) ** 2) for each in (found, without)]
    assert errors[0] < 1.15 * errors[1]
    rejected = pd.read_csv(tmp_path / "rejected.csv")
    assert set(readings.station[bad]) <= set(rejected.station[rejected.rejected_because.str.contains("drifting")])


def test_keep_all_takes_a_wild_reading_in(forecast):
    readings = log().assign(t=lambda own: own.t + 40 * (own.station == "S30"))
    screened, kept = (forecast(readings, "--times", 0, *flag).t for flag in ((), ["--keep-all"]))
    assert abs(screened - READ[NOW, STATIONS:]).max() < 4 < abs(kept - READ[NOW, STATIONS:]).max()


def test_an_extreme_that_neighbours_confirm_is_kept(model, tmp_path):
    readings, hot = log(count=4), NETWORK.station[np.argsort(APART[30, :STATIONS])[:7]]
    readings.loc[readings.station.isin(hot) & (readings.time == TIMES[NOW + 3]), "t"] += 12
    found = model.forecast(readings, leads=0, at=NETWORK[30:31], rejected=tmp_path / "rejected.csv")
    assert (
        found.t.item() > READ[NOW + 3, 30] + 10 and not pd.read_csv(tmp_path / "rejected.csv").station.isin(hot).any()
    )


@pytest.mark.parametrize(
    ("changed", "says"),
    [
        ("t - 273.15", "in degrees Celsius, not kelvins. Give them in K"),
        ("100 * t", "100 times too large"),
        ("t + 14 * sin(1000 * x)", "disagree with the model"),
    ],
)
def test_where_most_readings_disagree_it_refuses_and_names_the_likely_cause(forecast, cli, changed, says):
    assert says in forecast(log().eval(f"t = {changed}"), "--times", 0, "--save-state", "{}/s.npz", expect=2)
    assert not (cli.folder / "s.npz").exists() and not (cli.folder / "out.csv").exists()


def test_a_readings_own_noise_weighs_it_and_widens_the_error_bars(model):
    readings, one = log().assign(t_std=np.nan), NETWORK[30:31]
    usual = model.forecast(readings, 0, one)
    readings.loc[30, ["t", "t_std"]] = READ[NOW, 30] + 3, 999
    noisy, absent = (model.forecast(each, 0, one) for each in (readings, readings.drop(30)))
    xr.testing.assert_allclose(noisy, absent, atol=1e-2)
    assert noisy.t_std > 1.1 * usual.t_std
    celsius, fahrenheit = (
        model.forecast(log().assign(**{f"t_std ({u})": std}), 0, one) for u, std in (("°C", 5), ("°F", 9))
    )
    xr.testing.assert_allclose(celsius, fahrenheit, atol=1e-3)
    with pytest.raises(enfpde.InputError, match="t_std is a standard deviation"):
        model.forecast(log().assign(t_std=-1), 0)


def test_hour_by_hour_is_the_whole_log_at_once_whatever_is_repeated_or_late(model, tmp_path, capfd):
    readings, state = log(count=8), tmp_path / "state.npz"
    readings.loc[readings.station == "S9", "t"] = 281
    late = (readings.station == "S7") & (readings.time == TIMES[NOW + 4])
    for hour in TIMES[NOW : NOW + 8]:
        since = readings[readings.time.between(hour - timedelta(hours=2), hour) & ~(late & (hour < TIMES[NOW + 6]))]
        shuffled, earlier = since.sample(frac=1, random_state=0), state if state.exists() else None
        hourly = model.forecast(shuffled, leads=["0h", "90min"], at=SITES, state=earlier, save_state=state)
    whole = model.forecast(readings, leads=[0, timedelta(hours=1.5)], at=SITES)
    for each in (hourly, model.forecast(leads=[0, 1.5], at=SITES, state=state)):
        xr.testing.assert_allclose(each, whole, atol=1e-3)
    assert list(whole.time) == list(TIMES[NOW + 7] + pd.to_timedelta(["0h", "90min"]))
    assert "the state has them already" in capfd.readouterr().err

    newcomers = SITES[:2].assign(time=TIMES[[NOW + 7, NOW - 50]], t=READ[NOW + 7, STATIONS : STATIONS + 2])
    revised = model.forecast(newcomers, leads=0, at=SITES, state=state, rejected=tmp_path / "late.csv")
    assert list(pd.read_csv(tmp_path / "late.csv").rejected_because) == ["too late for the state"]
    assert revised.t_std[0, 0] < 0.9 * whole.t_std[0, 0]


def test_a_state_stops_growing(model, tmp_path):
    sizes = []
    for count in (50, 70):
        model.forecast(log(count=count), leads=0, at=SITES, save_state=tmp_path / "state.npz", keep_all=True)
        sizes.append((tmp_path / "state.npz").stat().st_size)
    assert np.ptp(sizes) < 100


def test_a_misdated_row_does_not_move_the_states_clock(model, tmp_path):
    state, rejected, readings = tmp_path / "state.npz", tmp_path / "rejected.csv", log(count=3)
    misdated = log(NOW + 1).assign(time=lambda own: own.time.mask(own.station == "S5", pd.Timestamp("2031-01-01")))
    model.forecast(log(), leads=0, at=SITES, save_state=state)
    model.forecast(misdated, leads=0, at=SITES, state=state, save_state=state, rejected=rejected)
    assert list(pd.read_csv(rejected).rejected_because) == ["dated far after the other readings"]
    expected = model.forecast(readings.drop(STATIONS + 5), leads=1, at=SITES)
    xr.testing.assert_allclose(model.forecast(log(NOW + 2), leads=1, at=SITES, state=state), expected, atol=1e-3)


def test_a_state_serves_a_later_fit_and_replaces_nothing_else(model, forecast, cli, shared_cli):
    first, state = forecast(log(), "--leads", "1h", "--save-state", "{}/s.npz"), cli.folder / "s.npz"
    moved = enfpde.load(shutil.copytree(model.path, cli.folder / "moved"))
    np.testing.assert_allclose(moved.forecast(leads=1, at=SITES, state=state).t[0], first.t, atol=1e-3)

    other = enfpde.fit(
        "own", name="other", preset="smoke", settings={"fit.anchored.form": "kriging"}, workdir=shared_cli.folder
    )
    xr.testing.assert_allclose(other.forecast(leads=1, state=state), other.forecast(log(), leads=1), atol=1e-3)
    with pytest.raises(enfpde.InputError, match=r"no state of other.*`overwrite=True`"):
        other.forecast(log(), leads=1, save_state=state)
    assert "need their times" in forecast(log().drop(columns="time"), "--leads", 1, "--state", state, expect=2)
    assert "no state" in forecast(None, "--leads", 1, "--state", "{}/none.npz", expect=2)

    arrays = dict(np.load(state))
    newer = json.dumps(json.loads(str(arrays["about"])) | {"format_version": 99})
    of_other_fields = str(arrays["about"]).replace('["t", "K"]', '["p", "Pa"]')
    for change, says in (
        ({"about": of_other_fields}, "whose fields, axes, drivers or units are not those of run"),
        ({"about": newer}, "Upgrade"),
        ({"about": np.array(print)}, "damaged"),
        ({"readings.values": 1}, "damaged"),
    ):
        np.savez(state, **arrays | change)
        assert says in forecast(None, "--leads", 1, "--state", state, expect=2)


def test_members_give_right_error_bars_to_an_area_mean_and_to_a_maximum_over_time(model):
    starts = np.arange(HOURS, len(TIMES) - 7, 20)
    readings = pd.concat([log(start).assign(trajectory=start) for start in starts])
    found = model.forecast(readings, leads=range(1, 7), at=SITES, members=100)
    truth = found.t.copy(data=READ[starts[:, None] + np.arange(1, 7), STATIONS:])
    for summary in (lambda t: t.mean("point"), lambda t: t.max("time")):
        low, high = summary(found.t_members).quantile([0.05, 0.95], "member")
        assert 0.82 < ((low < summary(truth)) & (summary(truth) < high)).mean() < 0.97
    assert 0.85 < (abs(found.t - truth) < HALF_WIDTH_90 * found.t_std).mean() < 0.95


def test_chances_and_quantiles_are_those_of_the_members(forecast):
    asked = "--members", 400, "--above", "T=281", "--below", "t=278.5", "--quantile", 0.05
    found = forecast(log(), "--leads", "1h,1d", *asked)
    np.testing.assert_allclose(found.t_q05, norm.ppf(0.05, found.t, found.t_std), atol=1e-3)
    assert len(found) == 400 * 2 * ELSEWHERE and sorted(set(found.lead)) == [1, 24]
    np.testing.assert_allclose(found.t_above_281, norm.sf(281, found.t, found.t_std), atol=1e-4)
    shares = found.assign(share=found.t_members < 278.5).groupby(["lead", "x", "y"]).mean(numeric_only=True)
    np.testing.assert_allclose(shares.share, shares["t_below_278.5"], atol=0.1)


def test_many_starts_are_each_forecast_as_alone_on_a_grid_of_any_coordinates(model):
    starts = {"calm": log(), "later": log(NOW + 30), "longer": log(NOW + 60, 3)[2:]}
    like = xr.DataArray(np.zeros((3, 4)), {"Y": [0.9, 0.5, 0.1], "X": np.linspace(0, 1, 4)})
    together = model.forecast(pd.concat(starts, names=["trajectory", None]), at=like, leads=["1h", "6h"])
    assert together.t.dims == ("trajectory", "time", "Y", "X") and list(together.Y) == list(like.Y)
    for name, readings in starts.items():
        alone = model.forecast(readings, at={"x": [1 / 3], "y": [0.9]}, leads=[1, 6])
        own = together.sel(trajectory=name).isel(Y=0, X=1)
        np.testing.assert_allclose([own.t, own.t_std], [alone.t[:, 0], alone.t_std[:, 0]], atol=2e-3)
        assert list(own.date.values) == list(alone.time.values)


def test_a_grid_covers_the_domain_and_far_from_it_the_spread_is_the_climates(model):
    whole = model.forecast(log(), 0, grid=4)
    assert whole.t.shape == (1, 4, 4) and whole.x[0] < 0.15 and whole.x[-1] > 0.85
    assert 0.8 * SPREAD < model.forecast(log(), 0, {"x": [30], "y": [0]}).t_std.item() < 2 * SPREAD


def test_placed_sensors_beat_random_ones_and_leave_the_error_that_was_expected(model, cli):
    NETWORK[4:].to_csv(cli.folder / "among.csv", index=False)
    NETWORK[4:6].to_csv(cli.folder / "from.csv", index=False)
    SITES.to_csv(cli.folder / "at.csv", index=False)
    files = [part for flag in ("from", "among", "at") for part in (f"--{flag}", f"{{}}/{flag}.csv")]
    cli("place", model.path, "--count", 6, *files, "--out", "{}/new.csv", "--plot", "{}/new.png")
    new, hours = pd.read_csv(cli.folder / "new.csv"), np.arange(HOURS, len(TIMES), 16)
    assert new.t_expected_rms.is_monotonic_decreasing and len(new.merge(NETWORK[6:])) == new.station.nunique() == 6

    def rms(stations):
        readings = pd.concat([log(hour).assign(trajectory=hour) for hour in hours])
        found = model.forecast(readings[readings.station.isin(["S4", "S5", *stations])], 0, SITES, std=False)
        return np.sqrt(np.mean((found.t.values[:, 0] - READ[hours, STATIONS:]) ** 2))

    placed = rms(new.station)
    assert placed == pytest.approx(new.t_expected_rms.iloc[-1], rel=0.2)
    assert all(placed < rms(NETWORK.station[first : first + 6]) for first in (10, 20, 30))
    assert (
        "Only 54 candidate" in cli("place", model.path, "--count", 55, *files, "--out", "{}/new.csv", expect=2).stderr
    )


def test_the_picture_has_a_filled_map_with_the_sensors_and_a_series_at_each_site(model):
    readings = log(NOW - 1, 2).assign(t=lambda own: own.t * (own.station != "S30"))
    readings.loc[(readings.station == "S20") & (readings.time == readings.time.min()), "t"] = 0
    figure = model.plot(readings, leads=[0, 3], at=SITES[:2].assign(name=["$a^", "b"]), below={"t": 273})
    panel = figure.axes[0]
    assert np.isfinite(panel.collections[0].get_array()).sum() > 5000 and "2021-01-23 22:00" in panel.get_title()
    marked = {line.get_label(): np.column_stack(line.get_data()) for line in panel.lines}
    assert len(marked["sensor"]) == STATIONS
    assert marked["its last reading was set aside"].tolist() == [list(PLACES.loc[30])]
    assert [each.get_title()[:3] for each in figure.subfigs[1].axes] == ["$a^", "b"]
    figure.draw_without_rendering()


def test_advice_in_python_is_python():
    def advice():
        return Option.SET.pair("fit.anchored.network", "true")

    assert in_python()(advice)() == '`settings={"fit.anchored.network": True}`'
    with in_command():
        assert in_python()(advice)() == "--set fit.anchored.network=true"


def test_every_option_that_a_message_can_name_is_a_flag_of_some_command():
    flags = {flag for command in get_command(app).commands.values() for each in command.params for flag in each.opts}
    flags |= {flag for each in get_command(app).commands["forecast"].params for flag in each.secondary_opts}
    assert set(map(str, Option)) <= flags


def test_months_and_years_follow_the_calendar(model):
    readings = log(count=1).assign(time=pd.Timestamp("2021-01-31 22:00"))
    found = model.forecast(readings, leads=["1mo", "1d", "2 Months", "1y"], at=SITES, std=False)
    days = ["2021-02-28", "2021-02-01", "2021-03-31", "2022-01-31"]
    assert list(pd.DatetimeIndex(found.time).strftime("%F %H")) == [f"{day} 22" for day in days]


@pytest.mark.parametrize(
    ("keywords", "says"),
    [
        ({"leads": "1.5mo"}, "whole months"),
        ({"times": 1, "leads": 1}, "either `times` or `leads`"),
        ({"leads": "1m"}, "no one length"),
        ({"leads": "2021-01-01"}, "`leads` takes numbers and durations"),
        ({"leads": -1}, "before the observations"),
        ({"leads": 1, "grid": 4, "at": SITES}, "either `at` or `grid`"),
        ({"leads": 1, "members": 0}, "`members` takes a whole number"),
        ({"leads": 1, "quantiles": 95}, "`quantiles`"),
        ({"leads": 1, "above": {"u": 1}}, "Unknown field for `above` 'u'"),
        ({"leads": 1, "below": {"t": "cold"}}, r"`below` takes a number for t \(K\)"),
        ({"leads": 1, "below": {"t": 1}, "std": False}, "`std=False` leaves those out"),
        ({"leads": 1, "grid": 8192, "members": 9}, "Ask for fewer"),
        ({"leads": 1, "time": "hour"}, "column for `time`"),
    ],
)
def test_errors_in_python_name_its_arguments(model, keywords, says):
    with pytest.raises(enfpde.InputError, match=says) as raised:
        model.forecast(log(count=2), **keywords)
    assert "--" not in str(raised.value)
