"""However a table is saved, it reads as the numbers that went in."""

import csv
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from enfpde.data.readers.account import Account
from enfpde.data.readers.intake.gathering import gather
from enfpde.data.readers.options import ImportOptions
from enfpde.messages.errors import InputError

DATES = ["%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y %H:%M", "%d %b %Y %H:%M", "%Y/%m/%d %I:%M %p"]
HEADERS = [
    ("time", "lon", "lat", "heat"),
    ("TIME", "LON", "LAT", "HEAT"),
    ("Date", "Longitude", "Latitude", "Heat (K)"),
]


def hundredths(limit):
    return st.integers(-100 * limit, 100 * limit).map(lambda count: count / 100)


readings = st.tuples(st.integers(0, 10**7), hundredths(180), hundredths(90), hundredths(900))


def read(path, **options):
    return gather([path], ImportOptions(**options), None, Account())[1]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "table.csv"


@given(st.lists(readings, min_size=1, max_size=6), st.data())
def test_any_spelling_and_layout_gives_the_same_readings(path, rows, data):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    minutes, *numbers = np.transpose(rows)
    times = pd.Timestamp("2000-01-01") + pd.to_timedelta(minutes, "min")
    table = pd.DataFrame(dict(zip(pick(*HEADERS), [times.strftime(pick(*DATES)), *numbers], strict=True)))
    text = table[data.draw(st.permutations(list(table)))].to_csv(
        sep=pick(",", ";", "\t", "|"),
        decimal=pick(".", ","),
        quoting=pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL),
        lineterminator=pick("\n", "\r\n", "\n\n"),
        index=False,
    )
    title = pick("", "Readings in °C, by station\n\n", "# exported\n")
    path.write_bytes((title + text).encode(pick("utf-8", "utf-8-sig", "utf-16", "cp1252")))
    found = read(path, missing=["none"])
    np.testing.assert_allclose([*found.coordinates.to_numpy().T, found.values.iloc[:, 0]], numbers)
    assert list(map(str, found.clock.dates(found.rows.time.to_numpy()))) == list(map(str, times))


@given(
    st.sampled_from([b"", b"x,y,u\n", b"time;lon;lat;u\n"]),
    st.binary(max_size=8),
    st.text('01.,;e-:" \n\r', max_size=40),
)
def test_any_bytes_give_a_table_or_a_message(path, header, noise, rows):
    path.write_bytes(header + rows.encode() + noise)
    with suppress(InputError):
        assert np.isfinite(read(path).coordinates.to_numpy()).all()


SITES = [(-1.5, 53.75), (-8.5, 52.0), (1.25, 52.5)]


def written(cli, header, *rows, name="table.csv", encoding="utf-8"):
    """Each row stands at each of three sites, in the columns lon and lat before its own cells."""
    lines = [f"lon,lat,{header}", *(f"{lon},{lat},{row}" for row in rows for lon, lat in SITES)]
    (path := cli.folder / name).write_text("\n".join(lines), encoding)
    return path


def firsts(tree, name):
    return tree["train"][name].values[0, :, 0].tolist()


@pytest.mark.parametrize(
    ("header", "cells", "holds"),
    [
        ("valid", "2019-04-01 06:15", "2019-04-01 06:15"),
        ("year,month,day,time", "2019,4,1,06:15", "2019-04-01 06:15"),
        ("#YY,MM,DD,hh,mm", "2019,04,01,06,15", "2019-04-01 06:15"),
        ("year,doy,hour", "2019,91,6", "2019-04-01 06:00"),
        ("year,month", "2019,4", "2019-04-01 00:00"),
        ("date,hour,minute", "2019-04-01,6,15", "2019-04-01 06:15"),
        ("YYYYMMDD,HH", "20190331,24", "2019-04-01 00:00"),
        ("date,time", "2019-04-01,615", "2019-04-01 06:15"),
        ("date,time", "2019-04-01,0015", "2019-04-01 00:15"),
        ("date,time", "2019-04-01,6", "2019-04-01 06:00"),
        ("date,time", "2019-04-01 00:00:00,6:15 PM", "2019-04-01 18:15"),
        ("date,time", "25/04/19,06:15", "2019-04-25 06:15"),
        ("Date,Time UTC", "2019-04-01,06:15", "2019-04-01 06:15"),
        ("date,timestamp", "2019-04-01,2019-04-01 06:15", "2019-04-01 06:15"),
        ("time (UTC+1)", "2019-04-01 06:15", "2019-04-01 05:15"),
        ("time,timezone", "2019-04-01 06:15,-02:00", "2019-04-01 08:15"),
        ("time_local,time_utc", "2019-04-01 08:15,2019-04-01 06:15", "2019-04-01 06:15"),
        ("time,valid_time", "2019-04-01 00:00,2019-04-01 06:00", "2019-04-01 06:00"),
        ("init_time,lead (h)", "2019-04-01 00:00,6", "2019-04-01 06:00"),
        ("time (hours since 2019-04-01 06)", "2", "2019-04-01 08:00"),
        ("timestamp", "1554098400", "2019-04-01 06:00"),
    ],
)
def test_a_row_gets_the_time_at_which_it_holds(cli, header, cells, holds):
    table = read(written(cli, f"{header},u", f"{cells},1"))
    assert str(table.clock.dates(table.rows.time.to_numpy())[0]) == f"{holds}:00" and list(table.values) == ["u"]


@pytest.mark.parametrize(
    ("header", "rows", "says"),
    [
        ("time,u", ["19-04-01,1", "19-04-02,1"], "which number is the year"),
        ("yy,mm,dd,u", ["19,4,1,1"], "two digits"),
        ("date,time,u", ["2019-04-01,10,1", "2019-04-01,20,1"], "several ways"),
        ("start_time,end_time,u", ["2019-04-01 05:00,2019-04-01 06:00,1"], "--time"),
        ("time,step,u", ["2019-04-01 00:00,6,1"], "--time time,step"),
        ("time (CET),u", ["2019-04-01 06:00,1"], "time zone"),
        ("time,scenario,u", ["0,wet,1", "0,dry,2"], "--select scenario=VALUE"),
        ("time,viscosity,u", ["0,0.1,1", "0,0.2,2", "1,0.1,3", "1,0.2,4"], "--parameter viscosity"),
        ("time,u,u", ["0,1,2"], "two columns"),
        ("time,wind", ["0,0", "1,20", "2,55", "3,99"], "--missing wind=99"),
    ],
)
def test_what_can_be_read_two_ways_is_refused_with_its_remedy(cli, header, rows, says):
    assert says in cli("import", written(cli, header, *rows), "--name", "own", expect=2).stderr


def test_the_flags_settle_it(cli):
    path = written(
        cli, "start,end,depth,sound,wind", *(f"0,{t},{z},{int(t != 1)},{33 * t}" for t in range(4) for z in (5, 9))
    )
    flags = "--time", "end", "--select", "depth=5", "--mask", "sound", "--var", "wind"
    kept, coded = (cli.imported(path, *flags, "--missing", code, name=code) for code in ("none", "99"))
    assert (firsts(kept, "wind"), list(kept["train"].time)) == ([0, 66, 99], [0, 2, 3])
    assert firsts(coded, "wind") == [0, 66]


@pytest.mark.parametrize(
    ("others", "code", "is_gap"),
    [
        ([1.5, 2.5], 99, True),
        ([0, 180, 360], 999, True),
        ([275, 285], 99.99, True),
        ([0, 500, 1000], -99, True),
        ([1005, 1030], 9999.9, True),
        ([1012, 1020], 999, False),
        ([40, 96], 99, False),
        ([99_990, 100_010], 99_999, False),
        ([-12_000, 5000, -9000], -9999, False),
    ],
)
def test_a_code_is_a_gap_only_where_it_stands_apart(cli, others, code, is_gap):
    table = read(written(cli, "time,u", *(f"{time},{value}" for time, value in enumerate([*others, code]))))
    assert (code not in table.values.u.to_numpy()) == is_gap and set(others) <= set(table.values.u)


def test_no_column_vanishes_for_its_spelling(cli):
    header = "time,p,rain,temp (min),temp (max),zarr.json,qc,case_no,sky"
    tree = cli.imported(
        written(cli, header, '0,"1,012.2",1.5,1,2,3,1,7,grey', *(f"{t},998.5,T,1,2,3,1,7,blue" for t in (1, 2)))
    )
    assert tree["train"].attrs["fields"] == ["p", "rain", "temp_min", "temp_max", "zarr.json_"]
    np.testing.assert_allclose(
        [firsts(tree, "p"), firsts(tree, "rain")], [[1012.2, 998.5, 998.5], [1.5, np.nan, np.nan]]
    )
    roles = tree.attrs["account"]["variables"]
    assert [roles[name] for name in ("qc", "case_no", "sky")] == [
        "left out: a quality flag",
        "identifier",
        "left out: text",
    ]
    assert tree["train"].temp_min.units == ""


def test_a_long_table_is_pivoted_and_each_row_is_in_the_unit_that_it_states(cli):
    rows = "0,temp,10,°C", "0,pressure,1000,hPa", "1,temp,284.15,K", "1,pressure,99000,Pa"
    tree = cli.imported(written(cli, "time,parameter,value,unit", *rows, encoding="cp1252"))
    np.testing.assert_allclose([firsts(tree, "temp"), firsts(tree, "pressure")], [[10, 11], [1000, 990]])
    assert tree["train"].temp.units == "°C"


def test_true_repeats_are_averaged_and_directions_as_directions(cli):
    tree = cli.imported(written(cli, "time,u,wind_dir (deg)", "0,10,350", "0,30,10", "1,5,90"))
    assert firsts(tree, "u") == [20, 5]
    np.testing.assert_allclose(
        np.arctan2(*(firsts(tree, f"wind_dir_{part}") for part in ("sin", "cos"))), [0, np.pi / 2], atol=1e-6
    )


def test_a_column_that_is_constant_in_each_run_is_a_parameter(cli):
    rows = [f"{run},{time},{run / 10},{run + time}" for run in range(3) for time in range(2)]
    labelled = cli.imported(written(cli, "run,time,viscosity,u", *rows))
    named = cli.imported(written(cli, "case_id,time,viscosity,u", *rows), "--parameter", "viscosity", name="named")
    for tree in (labelled, named):
        assert (tree["test"].attrs["fields"], tree["parameters"]["test"].item()) == (["u"], 0.2)


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("lon (°W),lat (°S),time,u\n1.5,52,0,1", [-1.5, -52]),
        ("lon,lat,time,u\n1°30'W,N 52 15 00,0,1", [-1.5, 52.25]),
        ("lon,lat,time,u\ndegrees_west,rad,s,K\n1.5,0.5,0,1", [-1.5, np.degrees(0.5)]),
        ("x (km),y (m),time,u\n2,500,0,1", [2, 0.5]),
        ("# lon lat time u\n1 2 0 1\n#3 4 0 1", [1, 2]),
    ],
)
def test_positions_are_true_and_in_one_unit(path, text, place):
    path.write_text(text, "utf-8")
    np.testing.assert_allclose(read(path).coordinates, [place])


def test_a_sign_beside_a_hemisphere_is_refused(path):
    path.write_text("lon,lat,time,u\n-1.5° W,52° N,0,1", "utf-8")
    with pytest.raises(InputError, match="both a sign and a hemisphere"):
        read(path)


def test_a_folder_of_stations_is_one_table_and_a_folder_of_runs_is_not(cli):
    (cli.folder / "stations").mkdir(), (cli.folder / "runs").mkdir()
    for index, (lon, lat) in enumerate(SITES):
        unit, zero = ("K", 0) if index else ("°C", 273.15)
        rows = [f"2020-01-0{day};{lon};{lat};{280 + day - zero:.2f};{99 if index else 1.5}" for day in range(1, 4)]
        (cli.folder / f"stations/{index}.csv").write_text(
            "\n".join([f"date;lon;lat;Temp ({unit});wave", *rows]), "utf-8"
        )
        written(cli, "time,u", f"0,{index}", f"1,{index + 1}", name=f"runs/{index}.csv")
    stations = cli.imported(cli.folder / "stations")["train"]
    np.testing.assert_allclose(stations.Temp[0], np.tile([[7.85], [8.85], [9.85]], 3), rtol=1e-5)
    assert stations.wave.count() == 3
    assert cli.imported(cli.folder / "runs", name="runs")["test"].u[0, :, 0].values.tolist() == [2, 3]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("Date Local,Time Local,Date GMT,Time GMT", "2023-06-30,23:00,2023-07-01,06:00"),
        ("datetimeUtc,timezone", "2023-07-01 06:00,-07:00"),
        ("time (Europe/Berlin)", "2023-07-01 08:00"),
        ("time,timezone", "2023-07-01 00:00,America/Denver"),
        ("time,utc_offset", "2023-06-30 23:00,-7"),
        ("time,utc_offset_seconds", "2023-07-01 07:00,3600"),
        ("date", "01.07.2023 06.00"),
    ],
)
def test_a_stated_zone_counts_once(path, header, cells):
    path.write_text(f"{header},lon,lat,heat\n{cells},5,52,280\n")
    table = read(path)
    assert list(table.values) == ["heat"]
    assert pd.to_datetime(table.rows.time.item(), unit="s") == pd.Timestamp("2023-07-01 06:00")


@pytest.mark.parametrize(
    ("header", "cells", "cause"),
    [
        ("date,heat", "15/08/65,280", "either century"),
        ("date,heat", "01.2010,280", "--time date"),
        ("date,heat", "44927,280", "--time date"),
        ("Date Time (EST),heat", "2023-01-01 00:00,280", "zone EST"),
        ("time,heat", '2023-01-01,"+0049,1"', "one kind of decimal mark"),
    ],
)
def test_a_cell_that_can_be_read_two_ways_is_refused(path, header, cells, cause):
    path.write_text(f"{header},lon,lat\n{cells},5.1,52.2\n")
    with pytest.raises(InputError, match=cause):
        read(path)


def test_thousands_per_cents_and_a_direction_of_99_are_numbers(path):
    rows = [f"{hour};5,1;52,2;1.01{hour},2;4{hour}%;{99 if hour else 20}" for hour in range(7)]
    path.write_text("\n".join(["time;lon;lat;p;rh;wdir", *rows]))
    assert read(path).values.iloc[-1][:3].tolist() == pytest.approx([1016.2, 46, np.sin(np.radians(99))])
