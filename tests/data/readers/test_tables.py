"""However a table is saved, it reads as the numbers that went in."""

import csv
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from enfpde.data.readers.tables.sensors import read_table
from enfpde.errors import InputError

DATES = ["%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y %H:%M", "%d %b %Y %H:%M", "%Y/%m/%d %I:%M %p"]
HEADERS = [
    ("time", "lon", "lat", "heat"),
    ("TIME", "LON", "LAT", "HEAT"),
    ("Date", "Longitude", "Latitude", "Heat (K)"),
]


def hundredths(limit):
    return st.integers(-100 * limit, 100 * limit).map(lambda count: count / 100)


readings = st.tuples(st.integers(0, 10**7), hundredths(180), hundredths(90), hundredths(900))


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
    path.write_bytes((pick("", "\ufeff") + pick("", "Readings, by station\n\n", "# exported\n") + text).encode())
    found = read_table(path, ["lon", "lat"], ["heat"])
    np.testing.assert_allclose([*found.coordinates.to_numpy().T, found.values.heat], numbers)
    assert list(map(str, found.clock.dates(found.times))) == list(map(str, times))


@given(
    st.sampled_from([b"", b"x,y,u\n", b"time;lon;lat;u\n"]),
    st.binary(max_size=8),
    st.text('01.,;e-:" \n\r', max_size=40),
)
def test_any_bytes_give_a_table_or_a_message(path, header, noise, rows):
    path.write_bytes(header + rows.encode() + noise)
    with suppress(InputError):
        assert np.isfinite(read_table(path).coordinates.to_numpy()).all()
