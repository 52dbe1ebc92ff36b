"""A column's values decide its role, and every row and column of a table is kept or named."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from enfpde.data.readers.account import Account
from enfpde.data.readers.intake.gathering import gather
from enfpde.data.readers.options import ImportOptions
from enfpde.data.readers.tables import reading

STATIONS = pd.DataFrame(
    {"station": ["Hill", "Old Mill", "007", "Quay"], "lon": [1.5, 2, 3, 4.25], "lat": [50, 52.5, 51, 53]}
)
TIMES = pd.DataFrame({"time": pd.date_range("2024-03-01", periods=12, freq="h")})


@pytest.fixture
def log():
    table = TIMES.merge(STATIONS, how="cross")
    table["ozone"] = np.random.default_rng(0).uniform(20, 60, len(table)).round(2)
    return table


def imported(cli, table, *flags, name="own"):
    table.to_csv(cli.folder / f"{name}.csv", index=False)
    return cli.imported(f"{{}}/{name}.csv", *flags, name=name)


def all_frames(tree, field):
    return np.concatenate([tree[split][field].values[0] for split in ("train", "val", "test")])


@pytest.mark.parametrize("title", ["NO", "no", "uv_index", "lead", "id"])
def test_what_varies_at_a_place_is_a_field_whatever_it_is_called(cli, log, title):
    tree = imported(cli, log.assign(**{title: log.ozone / 2}))
    np.testing.assert_allclose(all_frames(tree, title), log.ozone.to_numpy().reshape(12, 4) / 2, rtol=1e-6)


@pytest.mark.parametrize("title", ["No", "wmo_number", "site code", "USAF"])
def test_a_number_of_each_station_is_no_field(cli, log, title):
    tree = imported(cli, log.assign(**{title: np.tile([6240, 6260, 6310, 6380], 12)}))
    assert tree.attrs["account"]["variables"][title] == "identifier"
    assert list(tree.attrs["account"]["fields"]) == ["ozone"]


def test_the_quantities_of_a_long_table_stay_apart_though_no_column_is_called_value(cli, log):
    long = log.rename(columns={"ozone": "Arithmetic Mean"})
    gases = [long.assign(Parameter="Ozone"), long.assign(Parameter="Smoke", **{"Arithmetic Mean": log.ozone + 100})]
    tree = imported(cli, pd.concat(gases))
    np.testing.assert_allclose(all_frames(tree, "Ozone"), log.ozone.to_numpy().reshape(12, 4), rtol=1e-6)
    np.testing.assert_allclose(all_frames(tree, "Smoke") - all_frames(tree, "Ozone"), 100, rtol=1e-5)


def wide(log):
    return log.pivot(index="time", columns="station", values="ozone").reset_index()


@pytest.mark.parametrize("retitle", [str, str.upper, "ozone_{}".format, "{} ozone".format])
def test_a_wide_table_with_its_stations_reads_as_the_long_one(cli, log, retitle):
    STATIONS.to_csv(cli.folder / "stations.csv", index=False)
    table = wide(log).rename(columns={name: retitle(name) for name in STATIONS.station})
    tree = imported(cli, table, "--stations", "{}/stations.csv", name="ozone")
    xr.testing.assert_equal(tree, imported(cli, log))


def test_a_table_that_names_its_stations_gets_their_positions(cli, log):
    STATIONS.to_csv(cli.folder / "stations.csv", index=False)
    tree = imported(cli, log.drop(columns=["lon", "lat"]), "--stations", "{}/stations.csv", name="named")
    xr.testing.assert_equal(tree, imported(cli, log))


def test_a_station_with_no_position_is_named_and_one_with_two_is_refused(cli, log):
    wide(log).to_csv(cli.folder / "ozone.csv", index=False)
    command = ("import", "{}/ozone.csv", "--dry-run")
    assert "--stations" in cli(*command, expect=2).stderr

    STATIONS[:3].to_csv(cli.folder / "stations.csv", index=False)
    assert "Quay" in cli(*command, "--stations", "{}/stations.csv").stdout

    pd.concat([STATIONS, STATIONS[:1].assign(lon=9)]).to_csv(cli.folder / "stations.csv", index=False)
    refusal = cli(*command, "--stations", "{}/stations.csv", expect=2).stderr
    assert "several positions for the station Hill" in refusal


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


@given(st.data())
def test_every_cell_of_a_random_table_is_kept_or_named(folder, data):
    table = TIMES.merge(STATIONS, how="cross").astype({"time": str})
    titles = data.draw(st.lists(st.sampled_from(["NO", "salt", "id", "lead", "qc", "salt_std", "code"]), unique=True))
    for number, title in enumerate(["heat", *titles], 1):
        table[title] = 1000 * number + 0.5 + np.arange(len(table))  # so that no two cells are alike
    undated = data.draw(st.lists(st.integers(0, len(table) - 1), unique=True, max_size=3))
    table.loc[undated, "time"] = ""
    is_wide = data.draw(st.booleans())
    written = table
    if is_wide:
        written = table.drop(undated).pivot(index="time", columns="station", values="heat").reset_index()
    written.to_csv(folder / "heat.csv", index=False)
    STATIONS.to_csv(folder / "stations.csv", index=False)

    account = Account()
    options = ImportOptions(stations=folder / "stations.csv" if is_wide else None)
    kept = set(gather([folder / "heat.csv"], options, None, account)[1].values.to_numpy().ravel())

    for title in ["heat"] if is_wide else ["heat", *titles]:
        assert set(table[title].drop(undated)) <= kept or title in account.left_out()
    lost_rows = sum(loss["count"] for loss in account.record()["lost"] if loss["what"] == "rows")
    assert lost_rows == len(undated)  # which are empty cells in the wide table


def test_a_table_is_refused_if_its_reader_loses_a_row_in_silence(cli, log):
    log.to_csv(cli.folder / "log.csv", index=False)
    with patch.object(reading, "usable_rows", lambda rows, *_: np.arange(len(rows)) > 0):
        assert "does not balance" in cli("import", "{}/log.csv", "--dry-run", expect=2).stderr
