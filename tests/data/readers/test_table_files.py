"""A table reads alike from text, compressed text, Parquet and a workbook."""

import gzip
import sys
import zipfile
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from enfpde.data.readers.tables import text

WRITERS = {
    **dict.fromkeys(["csv.gz", "csv.bz2", "csv.xz", "csv.zip"], pd.DataFrame.to_csv),
    "parquet": pd.DataFrame.to_parquet,
    "xlsx": pd.DataFrame.to_excel,
}


@pytest.fixture
def log():
    rng = np.random.default_rng(0)
    sites = pd.DataFrame({"station": ["007", "A", "B", "C"], "lon": [1.5, 2, 3, 4.25], "lat": [50, 52.5, 51, 53]})
    table = pd.DataFrame({"time": pd.date_range("2024-03-01", periods=12, freq="h")}).merge(sites, how="cross")
    table["temp (K)"] = rng.normal(280, 1, len(table)).round(2)
    table.loc[5, "temp (K)"] = np.nan
    return table


def assert_same(tree, other):
    xr.testing.assert_equal(tree, other)
    assert tree["train"].temp.units == other["train"].temp.units
    for part in ("variables", "read", "fields"):
        assert tree.attrs["account"][part] == other.attrs["account"][part]


@pytest.fixture
def plain(cli, log):
    log.to_csv(cli.folder / "plain.csv", index=False)
    return cli.imported("{}/plain.csv", name="plain")


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_format_gives_the_same_dataset_and_is_refused_if_cut_short(cli, log, plain, suffix):
    path = cli.folder / f"log.{suffix}"
    WRITERS[suffix](log, path, index=False)
    assert_same(cli.imported(path), plain)
    path.write_bytes(path.read_bytes()[:-40])
    assert path.name in cli("import", path, "--dry-run", expect=2).stderr


def test_a_long_text_is_read_in_blocks_with_the_same_result(cli, log, plain):
    log.astype({"temp (K)": object}).fillna("M").to_csv(cli.folder / "log.csv", index=False, sep=";", decimal=",")
    with patch.multiple(text, BYTES_AT_ONCE=100, CELLS_AT_ONCE=40):
        assert_same(cli.imported("{}/log.csv"), plain)


def test_a_workbook_has_its_tables_on_any_sheets_and_under_any_title(cli, log, plain):
    with pd.ExcelWriter(cli.folder / "log.xlsx") as book:
        pd.DataFrame({"About": ["Readings of March"]}).to_excel(book, sheet_name="Notes", index=False)
        for name, half in {"Early": log[:24], "Late": log[24:]}.items():
            half.to_excel(book, sheet_name=name, index=False, startrow=2, startcol=1)
            book.sheets[name]["A1"] = "Air temperature"
    tree = cli.imported("{}/log.xlsx")
    xr.testing.assert_equal(tree, plain)
    assert {"what": "tables", "reason": "no column of times or places", "count": 1, "at": ["Notes"]} in (
        tree.attrs["account"]["lost"]
    )


def test_an_archive_of_stations_is_one_table(cli, log, plain):
    with zipfile.ZipFile(cli.folder / "log.zip", "w") as archive:
        archive.writestr("licence.pdf", "")
        for name, own in log.groupby("station"):
            archive.writestr(f"stations/{name}.csv", own.to_csv(index=False))
    assert_same(cli.imported("{}/log.zip"), plain)
    assert "licence.pdf" in cli("import", "{}/log.zip", "--dry-run").stdout


@pytest.mark.parametrize(
    ("suffix", "module", "extra"), [("parquet", "pyarrow.parquet", "parquet"), ("xlsx", "openpyxl", "excel")]
)
def test_a_missing_extra_is_named_with_its_command(cli, log, suffix, module, extra):
    WRITERS[suffix](log, cli.folder / f"log.{suffix}")
    with patch.dict(sys.modules, {module: None}):
        assert f'pip install "enfpde[{extra}]"' in cli("import", f"{{}}/log.{suffix}", "--dry-run", expect=2).stderr


def test_what_unpacks_past_the_limit_is_refused(cli):
    (cli.folder / "long.csv.gz").write_bytes(gzip.compress(b"x,y,u\n") + gzip.compress(b"1,1,1\n" * 10**6) * 50)
    with zipfile.ZipFile(cli.folder / "long.xlsx", "w") as book:
        book.writestr("xl/workbook.xml", "")
        book.writestr("xl/sharedStrings.xml", "")
        book.getinfo("xl/sharedStrings.xml").file_size = 2**31
    assert "unpacks to over 250 MB" in cli("import", "{}/long.csv.gz", "--dry-run", expect=2).stderr
    assert "over 1 GB" in cli("import", "{}/long.xlsx", "--dry-run", expect=2).stderr


def test_rows_that_a_stray_quote_would_swallow_are_not_lost(cli):
    (cli.folder / "log.csv").write_text('x,y,u,remark\n0,0,1,"wet\n1,0,2,\n0,1,3,dry"\n1,1,4,\n')
    assert "has a quote before 'wet'" in cli("import", "{}/log.csv", "--dry-run", expect=2).stderr
