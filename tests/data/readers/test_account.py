"""Nothing vanishes or is merged unreported."""

from contextlib import suppress

import numpy as np
import pandas as pd
import xarray as xr
from hypothesis import assume, given
from hypothesis import strategies as st

from enfpde.data.readers.options import ImportOptions
from enfpde.messages.errors import InputError
from enfpde.stages.importing import dry_run

EXTRAS = {"station": "a", "qc": "1", "sky": "grey", "elev": "12", "u_std": "0.1", "void": "", "sunrise": "06:00"}
cells = st.sampled_from(["1.5", "2.5", "2", "3.25", "", "NA", "T", "-9999", "999.9"])
rows = st.tuples(
    st.sampled_from([*"0123", "soon"]), st.sampled_from([*"012", "", "700"]), st.sampled_from("012"), cells, cells
)


def lost(account, what):
    return sum(loss["count"] for loss in account["lost"] if loss["what"] == what)


def accounted(data, **options):
    with suppress(InputError):
        return dry_run(data, ImportOptions(**options))
    return assume(False)


@given(st.lists(rows, min_size=12, max_size=40), st.sets(st.sampled_from(sorted(EXTRAS))))
def test_every_column_row_and_cell_of_a_table_is_accounted_for(rows, extras):
    table = pd.DataFrame(rows, columns=["time", "lon", "lat", "u", "v"]).assign(
        **{name: EXTRAS[name] for name in sorted(extras)}
    )
    account = accounted([table]).account
    assert set(account["variables"]) == set(table) and account["read"]["rows"] == len(table)
    placed = table[(table.time != "soon") & table.lon.isin([*"012"])]
    readings = placed[list(account["fields"])].isin(["1.5", "2.5", "2", "3.25"])
    assert lost(account, "rows") == len(table) - readings.any(axis=1).sum()
    for name, tally in account["fields"].items():
        assert tally["values"] == len(placed[readings[name]].drop_duplicates(["time", "lon", "lat"]))
        assert tally["values"] + lost(account, f"values of {name}") == len(placed)


@given(
    st.lists(st.tuples(st.integers(0, 12), st.integers(2, 9)), min_size=1, max_size=4),
    st.integers(0, 2),
    st.sampled_from([None, 0.25]),
    st.integers(0, 9),
)
def test_every_variable_frame_and_value_of_gridded_files_is_accounted_for(pieces, skip, withhold, seed):
    rng, dims = np.random.default_rng(seed), ("time", "lon", "lat")
    values = rng.choice([np.nan, -999, 1e36, 400, 0], (24, 4, 3), p=[0.05] * 4 + [0.8])
    values = np.where(values == 0, rng.normal(280, 1, values.shape), values)
    whole = xr.Dataset(
        {"heat": (dims, values, {"valid_min": -1000.0, "valid_max": 350.0}), "gw": ("lat", np.ones(3)), "version": 3},
        {"time": np.arange(24.0), "lon": [0, 1, 2, 3], "lat": [50, 51, 52]},
    )
    files = [whole.isel(time=slice(start, start + length)) for start, length in pieces]
    summary = accounted(files, skip=skip, withhold=withhold)
    account, times = summary.account, np.concatenate([each for split in summary.times.values() for each in split])
    assert set(account["variables"]) == set(whole.variables)
    assert list(times) == sorted({time for each in files for time in each.time.values})[skip:]
    assert account["read"]["frames"] == sum(length for _, length in pieces) == len(times) + lost(account, "frames")
    heat = account["fields"]["heat"]
    assert heat["values"] + lost(account, "values of heat") == 12 * len(times) and 270 < heat["min"] < heat["max"] < 290


def test_a_dry_run_prints_what_an_import_prints_and_stores_and_writes_nothing(cli):
    text = "time,x (km),y (km),u (K),sky\n" + "".join(
        f"{t},{x},{x % 2},{280 + t},grey\n" for t in range(3) for x in range(3)
    )
    (cli.folder / "u.csv").write_text(text + "3,,1,280,grey")
    dry = cli("import", "{}/u.csv", "--dry-run").stdout
    assert [path.name for path in cli.folder.iterdir()] == ["u.csv"]
    for said in ("x (km) 0 to 2", "280 to 282, 0% gaps", "sky: text", "rows, no readable position: 1 (line 11)"):
        assert said in dry
    for _ in ("imported", "done already"):
        assert cli("import", "{}/u.csv", "--name", "own").stdout.startswith(dry)
