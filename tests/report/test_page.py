"""The pages, in a real browser that has no network: of stations, a plane and a sphere."""

import shutil
from io import StringIO

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from playwright.sync_api import expect, sync_playwright

pytestmark = [pytest.mark.browser, pytest.mark.usefixtures("undrawn")]

QUICK = "--set", "fit.anchored={network = false, form = 'kriging', covariance_steps = 30}"
SCRIPT = "<script>window.ran=1</script>"
FIELD = "=1+1 <b>u"
LAPSE = -0.006  # per metre
PHONE = {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark"}
LIGHT_INK = "rgb(230, 232, 235)"
DARK_INK = "rgb(28, 30, 33)"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)


@pytest.fixture
def visit(browser):
    """Opens a page. Any error, and any request that leaves the file, fails the test."""
    faults = []

    def open_page(path, **device):
        page = browser.new_page(offline=True, **device)
        page.on("pageerror", faults.append)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith("http") and faults.append(request.url))
        page.goto(path.as_uri())
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert not faults


@pytest.fixture(scope="module")
def stations(shared_cli):
    """A wave that drifts past 25 stations on hills. The westernmost never reports after hour 60."""
    rng = np.random.default_rng(0)
    places = pd.DataFrame({"x": np.sort(rng.random(25)), "y": rng.random(25), "height": rng.uniform(0, 900, 25)})
    log = pd.DataFrame({"time": range(90)}).merge(places, "cross")
    log[FIELD] = np.sin(3 * log.x - 0.4 * log.time) + LAPSE * log.height + rng.normal(0, 0.03, len(log))
    log.loc[(log.x == places.x[0]) & (log.time > 60), FIELD] = np.nan
    log.to_csv(shared_cli.folder / "log.csv", index=False)
    shared_cli("import", "{}/log.csv", "--name", "hills", "--covariate", "height", "--withhold", 0.2)
    shared_cli("fit", "hills", "--name", "hills", *QUICK)
    shared_cli("evaluate", "hills", "--sparse", 0.3)
    return log


def download(figure):
    with figure.page.expect_download() as started:
        figure.get_by_role("button", name="Download CSV").first.click()
    return pd.read_csv(StringIO(started.value.path().read_text("utf-8-sig")))


def point_at(page, x, y):
    """Moves the mouse to a place on the first map, and returns what it then shows."""
    area = page.locator(".map .nsewdrag").first
    area.scroll_into_view_if_needed()
    box = area.bounding_box()
    (left, right), (bottom, top) = ranges(page)
    page.mouse.move(
        box["x"] + box["width"] * (x - left) / (right - left), box["y"] + box["height"] * (top - y) / (top - bottom)
    )
    return page.locator(".map .hovertext").first.text_content()


def ranges(page):
    return page.locator(".map").first.evaluate("map => [map.layout.xaxis.range, map.layout.yaxis.range]")


def test_the_verdict_agrees_with_the_chart_and_the_scorecard_has_the_hardest_trials(stations, shared_cli, visit):
    path = shared_cli.folder / "runs/hills/report.html"
    page = visit(path)
    assert path.stat().st_size < 1e7
    errors = download(page.locator(".charts figure").first).set_index(["series", "lead"]).iloc[:, 0]
    first_lead = errors.xs(1, level="lead")
    card = page.locator(".scorecard").first.locator("li").first.text_content()
    assert f"{first_lead['anchored']:.3g}" in card and first_lead.drop("anchored").idxmin() in card
    verdict = page.locator(".answer").text_content()
    assert f"that of {first_lead.drop('anchored').idxmin()} at 1 frame (90% interval: " in verdict
    for trial in ("at the withheld points", "from 30% of the points"):
        assert f"For {FIELD} {trial}," in verdict and page.get_by_role("heading", name=f"{FIELD}, {trial}").count()


def test_a_station_with_a_gap_is_on_the_map_and_a_click_gives_its_series(stations, shared_cli, visit):
    page = visit(shared_cli.folder / "runs/hills/report.html")
    explorer = page.locator(".explorer").first
    explorer.get_by_label("Show").select_option("truth")
    assert "no value" in point_at(page, *stations.loc[0, ["x", "y"]])

    station = stations.loc[12]
    point_at(page, station.x, station.y)
    page.mouse.down(), page.mouse.up()
    series = download(explorer.locator(".series")).groupby("series")
    truth = series.get_group("truth").iloc[:, 2].to_numpy()
    record = stations[stations.x == station.x][FIELD].to_numpy()
    assert abs(record - truth[1]).min() < 1e-5
    forecast = series.get_group("forecast, with its 90% interval")
    assert ((forecast.low < forecast.iloc[:, 2]) & (forecast.iloc[:, 2] < forecast.high)).all()


def test_the_page_tells_what_the_model_learned(stations, shared_cli, visit):
    page = visit(shared_cli.folder / "runs/hills/report.html")
    assert "It took the form kriging" in page.locator("body").inner_text()
    effect = page.get_by_role("row", name="height higher by 1").get_by_role("cell").last
    assert float(effect.text_content()) == pytest.approx(LAPSE, rel=0.1)
    variogram = download(page.locator("figure", has_text="variogram in time")).set_index("series")
    lags, semivariances = variogram.loc["training data"].to_numpy().T
    np.testing.assert_allclose(semivariances, 1 - np.cos(0.4 * lags), atol=0.3)
    assert variogram.loc["model"].lag.tolist() == lags.tolist()
    assert len(download(page.locator(".explorer").last)) == 20


def test_names_stay_text_and_a_rejected_reading_shows(stations, shared_cli, visit):
    latest = stations[stations.time.between(50, 52)].copy()
    latest.loc[latest.index[-1], FIELD] += 8
    latest.to_csv(shared_cli.folder / "latest.csv", index=False)
    sites = pd.DataFrame({"name": [SCRIPT, "=1+1"], "x": [0.3, 0.6], "y": 0.5, "height": 100})
    sites.to_csv(shared_cli.folder / "sites.csv", index=False)
    request = "--from", "{}/latest.csv", "--at", "{}/sites.csv", "--leads", "0,1,2", "--out", "{}/out.csv"
    shared_cli("forecast", "hills", *request, "--plot", "{}/out.html")

    page = visit(shared_cli.folder / "out.html")
    assert point_at(page, 0.3, 0.5) == SCRIPT
    page.get_by_label("Place").select_option(SCRIPT)
    assert page.locator(".series figcaption span").text_content() == f"{FIELD} at {SCRIPT}"
    assert page.locator(".series .ytitle").text_content() == FIELD and page.evaluate("window.ran") is None
    series = download(page.locator(".series"))
    written = pd.read_csv(shared_cli.folder / "out.csv").query("x == 0.3")
    np.testing.assert_allclose(series[f"'{FIELD}"], written.filter(regex="u$").iloc[:, 0], atol=1e-4)

    page.get_by_label("Place").select_option(index=len(sites) + 25)
    rejected = download(page.locator(".series")).set_index("series").loc["rejected reading"]
    assert rejected[f"'{FIELD}"] == pytest.approx(latest[FIELD].iloc[-1])


def test_a_filled_record_shows_its_gaps(stations, shared_cli, visit):
    shared_cli("fill", "{}/log.csv", "--run", "hills", "--out", "{}/filled.csv", "--plot", "{}/filled.html")
    page = visit(shared_cli.folder / "filled.html")
    page.get_by_label("Place").select_option(index=1)
    counts = download(page.locator(".series")).groupby("series")[f"'{FIELD}"].count()
    assert counts.tolist() == [29, 61]


def test_it_fits_a_phone_in_the_dark_and_a_sheet_of_paper(stations, shared_cli, visit):
    page = visit(shared_cli.folder / "runs/hills/report.html", **PHONE)
    right_edges = "parts => parts.map(part => part.getBoundingClientRect().right)"
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert min(page.locator(".nsewdrag").evaluate_all("all => all.map(each => each.getBBox().width)")) > 150
    ticks = page.locator(".xtick text").first
    # A chart is drawn again when its width changes, and `expect` waits for that.
    expect(ticks).to_have_css("fill", LIGHT_INK)

    page.set_viewport_size({"width": 718, "height": 1000})  # A4, within its margins
    page.emulate_media(media="print")
    assert max(page.locator(".scorecard li, table").evaluate_all(right_edges)) <= 718
    expect(ticks).to_have_css("fill", DARK_INK)


@pytest.mark.parametrize(
    "axes",
    [
        {"x": np.arange(12.0), "y": 2 * np.arange(8.0)},
        {"lon": np.arange(-165.0, 180, 30), "lat": np.arange(-75.0, 90, 30)},
    ],
    ids=["plane", "sphere"],
)
def test_a_map_shows_each_value_at_its_place_and_zooms(axes, cli, visit):
    across, up = axes
    data = xr.Dataset(coords={"time": np.arange(40.0), **axes})
    noise = np.random.default_rng(0).normal(0, 0.01, list(data.sizes.values()))
    data["u"] = (np.sin(data.time / 3) + data[across] + data[up] ** 2 / 100 + noise).assign_attrs(units="K")
    data.to_netcdf(cli.folder / "in.nc")
    cli("import", "{}/in.nc", "--name", "map"), cli("fit", "--name", "map", *QUICK), cli("evaluate")

    page = visit(cli.folder / "runs/map/report.html")
    assert page.get_by_label("Show").locator("option").all_text_contents()[:5] == [
        *("forecast", "truth", "error", "spread", "bias")
    ]
    page.get_by_label("Show").select_option("truth")
    page.get_by_role("slider").fill("2")
    numbers = download(page.locator(".explorer"))
    x, y, values = numbers.to_numpy().T
    assert (
        "lead 2 (K)" in numbers.columns[2] and len(values) == data.u[0].size and np.ptp(values - x - y**2 / 100) < 0.1
    )
    assert point_at(page, x[20], y[20]).replace("−", "-").endswith(f"{values[20]:.4g}")

    before = np.ptp(ranges(page)[0])
    page.mouse.down()
    box = page.locator(".map .nsewdrag").bounding_box()
    page.mouse.move(box["x"] + 0.3 * box["width"], box["y"] + 0.3 * box["height"], steps=4), page.mouse.up()
    assert np.ptp(ranges(page)[0]) < 0.7 * before
