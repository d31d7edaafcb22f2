"""The pages, in Chromium."""

import re
import shutil
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.daemon import READ_TOKEN, Daemon
from tests.support.parts import row_for
from tuner.service.pages.charts import count_axis, log_axis
from tuner.store.releases import Releases
from tuner.store.trials import Finding, Outcome, Setting, Trial, TrialLog

MARKUP = '</pre></title></svg><img src=x onerror="document.title=1"><script>document.title=1</script><b id="bold">error'
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
OFFLINE += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture
def filled(store):
    row, log = row_for("4x48", device_name=MARKUP), TrialLog(store)
    Releases(store).publish([row])
    Releases(store).publish([replace(row, variant=f"cholesky/{MARKUP}", time_us=75.0)])
    setting = Setting(**row.key._asdict(), target=row.target, driver="")
    findings = [Finding(Outcome.OK, "", (time,), 0.1) for time in (200.0, 100.0, 150.0, 75.0)]
    findings += [Finding(Outcome.WRONG, "too far", (50.0,), 30.0), Finding(Outcome.BUILD_ERROR, MARKUP)]
    log.create()
    for number, finding in enumerate(findings):
        log.add(
            Trial(
                setting,
                f"cholesky/{MARKUP}/{number}",
                {"tile": 32 << number % 2, "engine": MARKUP[number % 2 :]},
                "c",
                "0",
                finding,
            )
        )
    return store


@pytest.fixture
def page():
    api, chromium = (
        pytest.importorskip("playwright.sync_api"),
        shutil.which("chromium") or shutil.which("chromium-browser"),
    )
    if not chromium:
        pytest.skip("needs Chromium")
    with api.sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=OFFLINE).new_page()
        page.asked, page.complaints = [], []
        page.on("request", lambda request: page.asked.append(request.url))
        page.on("console", lambda message: page.complaints.append(message.text))
        yield page


def assert_study_is_drawn(page):
    assert page.locator("figcaption").all_inner_texts() == [
        "Best time against trials",
        "Time against residual",
        "Effect of tile",
        "Effect of engine",
    ]
    accuracy = page.get_by_role("img", name="Time against residual")
    gate = accuracy.locator(".gate").bounding_box()["x"]
    assert [dot.bounding_box()["x"] > gate for dot in accuracy.locator("circle").all()] == [False] * 4 + [True]
    levels = [float(point.split(",")[1]) for point in page.locator("polyline").get_attribute("points").split()]
    assert (levels == sorted(levels), len(set(levels))) == (True, 3)
    page.locator("summary", has_text="build_error").first.click()
    assert page.locator("details[open] pre").inner_text() == MARKUP
    assert page.locator("img, script, #bold").count() == 0


def test_the_report_is_one_file_and_markup_stays_text(filled, page, cli, tmp_path):
    cli("report", tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator("h1").inner_text().startswith("Release 2: 4.00× torch")
    assert page.get_by_role("row").filter(has_text="changed").inner_text().count("µs") == 2
    assert_study_is_drawn(page)
    assert (len(page.asked), page.complaints) == (1, [])


def test_signing_in_and_following_a_shape(filled, page):
    with Daemon(filled) as daemon:
        assert page.goto(daemon.url).status == 401
        for token in ("wrong", READ_TOKEN):
            page.get_by_label("Token").fill(token)
            page.get_by_role("button").click()
            page.get_by_text("not one of" if token == "wrong" else "Speed-up for each shape").wait_for()
        page.complaints.clear()
        assert page.locator("img, script, #bold").count() == 0
        page.get_by_role("link", name="4x48").first.click()
        page.wait_for_url("**/studies/1")
        assert_study_is_drawn(page)
    assert all(url.startswith(daemon.url) for url in page.asked)
    assert page.complaints == []


def test_rows_of_two_dtypes_have_their_own_headings(store, cli, tmp_path):
    Releases(store).publish([row_for(dtype=dtype) for dtype in ("float32", "float64")])
    cli("report", tmp_path / "report.html")
    headings = re.findall(r"<h3>(\w+ in \w+) on", (tmp_path / "report.html").read_text())
    assert headings == ["cholesky in float32", "cholesky in float64"]


def test_a_report_of_an_empty_store(cli, tmp_path):
    cli("report", tmp_path / "report.html")
    assert "Nothing is published yet" in (tmp_path / "report.html").read_text()


@given(st.lists(st.floats(1e-3, 1e12), min_size=1, max_size=5), st.integers(1, 10**6), st.integers(0, 2000))
def test_axes_hold_their_values_and_have_a_few_ticks(values, first, more):
    for axis, held in (
        (log_axis("", values, str), values),
        (count_axis("", first, first + more), [first, first + more]),
    ):
        assert 1 <= len(axis.ticks) <= 9
        assert all(axis.low <= value <= axis.high for value in (*held, *(tick for tick, _ in axis.ticks)))
