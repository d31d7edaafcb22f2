"""The pages and the report, in Chromium. Each test goes through many points, because a daemon is slow to start."""

import re
import shutil
from types import SimpleNamespace

import pytest

from tests.support import made_up_store as made_up
from tests.support.commands import wait_until
from tests.support.daemon import idle_daemon
from tests.support.made_up_store import MARKUP
from tests.support.pages import bar_of, brief, cells, centre, sign_in
from tuner.service import pages
from tuner.store.jobs import Jobs
from tuner.store.releases import Releases


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    store = tmp_path_factory.mktemp("filled")
    return SimpleNamespace(store=store, studies=made_up.fill(store))


def check_overview(page):
    assert page.locator("h1").inner_text().startswith("Release 4: 3.63× torch")
    rollback = page.locator("#rollback")
    assert "rollback to 2" in rollback.inner_text()
    assert [row[:5] for row in cells(rollback, "holds")] == [
        ["cholesky", "float64", "strict", "1x4096", "NVIDIA H100 80GB HBM3"],
        ["cholesky", "float32", "relaxed", "8x2048", "NVIDIA H100 80GB HBM3"],
    ]
    assert rollback.bounding_box()["y"] < page.locator("#ops").bounding_box()["y"] < 700

    assert cells(page, "ops")[:2] == [
        ["cholesky", "float32", "2", "5.22×", "6.00 s", "75%", "50%", "83%"],
        ["cholesky_inverse", "float64", "0", "", "2.00 s", "25%", "0%", "0%"],
    ]
    rows = [row[:3] for row in cells(page, "rows")]
    assert ["relaxed", "8x2048", "3.03×"] in rows
    assert ["strict", "512x32x8", "column-major 3.03×"] in rows
    assert page.get_by_role(
        "heading", name="tridiagonal in float32 on A node of a cluster (avx512), 64 threads"
    ).count()
    assert ["changed", "cholesky", "float32", "relaxed", "8x2048"] in [row[:5] for row in cells(page, "changes")]
    boxes = [each.bounding_box() for each in page.locator("table.rows td.n b, table.rows .track").all()]
    assert (len(boxes), max(box["x"] + box["width"] for box in boxes) <= 960) == (12, True)
    assert page.evaluate("document.documentElement.scrollWidth") <= 960

    for link in page.locator("nav a[href^='#']:not([href='#'])").all():
        link.click()
        assert 0 <= page.locator(link.get_attribute("href")).bounding_box()["y"] < 700


def check_winner_and_plots(study):
    verdict = study.locator(".verdict").inner_text()
    assert (verdict.startswith(f"The live winner is {brief(made_up.WINNER)}."), "A gain." in verdict) == (True, True)
    assert [(row[0], row[1], row[4][:3], row[5]) for row in cells(study, "race")] == [
        ("finalist, winner", brief(made_up.WINNER), "1.0", ""),
        ("incumbent", brief(made_up.INCUMBENT), "5.0", "0 of 20"),
        ("baseline", "torch", "9.0", "0 of 20"),
    ]
    assert cells(study, "heats")[1] == ["2", brief(made_up.LUCKY), "1.04×", ""]

    captions = study.locator("figcaption").all_inner_texts()
    assert captions[:3] == ["The race", "Families", "Effect of rows"]
    (first, share, _), *rest = cells(study, "importance")
    assert (first, int(share[:-1]) > 90, {row[0] for row in rest}) == ("rows", True, {"lanes", "prefetch"})
    families = study.get_by_role("img", name="Families")
    heights = [centre(families.get_by_text(name, exact=True))[1] for name in ("interleaved", "packed", "torch")]
    assert heights == sorted(heights)
    lanes = study.get_by_role("img", name="Effect of lanes")
    assert (lanes.locator("circle").count(), lanes.get_by_text("packed").count()) == (200, 0)
    for caption in captions[1:]:
        assert made_up.WINNER in study.get_by_role("img", name=caption).locator("circle.winner").text_content()
    levels = [float(point.split(",")[1]) for point in study.locator("polyline").get_attribute("points").split()]
    assert levels == sorted(levels)


def check_reasons(study_of):
    def verdict(setting):
        return study_of(setting).locator(".verdict").inner_text()

    assert "A tie." in verdict(made_up.TIED)
    tied = study_of(made_up.TIED)
    assert tied.locator("figcaption").all_inner_texts()[:2] == ["The race, column-major", "The race, row-major"]
    assert tied.get_by_text("did not beat torch on row-major").first.is_visible()
    assert re.search("The race that published it, .*: gain", tied.inner_text())
    assert "Noise. With a spread of" in verdict(made_up.NOISY)
    assert study_of(made_up.NOISY).get_by_text("it was run again").count() == 2
    held = verdict(made_up.ROLLED_BACK)
    assert held.startswith("The live winner is packed/tile=32.")
    assert f"A hold. A later race chose {brief(made_up.HELD)}" in held
    assert "A hold. torch was faster" in verdict(made_up.TORCH_HELD)

    hostile = study_of(made_up.HOSTILE)
    assert ("A lead." in hostile.inner_text(), f"dropped out: {MARKUP}" in hostile.inner_text()) == (True, True)
    accuracy = hostile.get_by_role("img", name="Time against error")
    gate = centre(accuracy.locator(".gate"))[0]
    assert {each.get_attribute("class") for each in accuracy.locator("circle").all() if centre(each)[0] > gate} == {
        "bad"
    }
    hostile.locator("summary", has_text="build_error").click()
    assert hostile.locator("details[open] pre").inner_text() == MARKUP
    assert hostile.page.locator("img, script, #bold").count() == 0


def test_the_report_is_one_file_with_every_shapes_page(filled, page, cli, tmp_path):
    cli("report", tmp_path / "report.html", "--store", filled.store)
    page.goto((tmp_path / "report.html").as_uri())
    check_overview(page)
    targets = page.locator("a").evaluate_all("links => links.map(link => link.getAttribute('href'))")
    assert [each for each in targets if each != "#" and page.locator(f"[id='{each[1:]}']").count() != 1] == []
    page.locator("table.rows").get_by_role("link", name="20000x11").click()
    check_winner_and_plots(page.locator(":target"))
    check_reasons(lambda setting: page.locator(f"#study-{filled.studies[setting]}"))
    assert (len(page.asked), page.complaints) == (1, [])


def test_the_live_pages(filled, page, store):
    shutil.copytree(filled.store, store)
    with idle_daemon(store, config='schedule = false\ndtype = "float64"') as daemon:
        wait_until(lambda: daemon.job(1)["state"] == "running")
        page.goto(daemon.url)
        sign_in(page)
        page.complaints.clear()
        check_overview(page)
        assert page.locator("img, script, #bold").count() == 0
        running, night, waiting, *_, more = cells(page, "jobs")
        assert running[2:4] == ["relaxed search: cholesky_solve in float64 at 512x32x8", "running"]
        assert re.fullmatch("nightly: .*tridiagonal.* in float64, strict", night[2])
        assert (waiting[2], more[1]) == ("strict search: cholesky in float32 at 20000x11", "and 56 more waiting")

        # The page is now scrolled to its end, and is not loaded again.
        bar = bar_of(page)
        assert 0 <= bar.get_by_text("Job 1 is running").bounding_box()["y"] < 100
        Jobs(store).report(1, progress={"shape": "512x32x8", "trials": 7, "most": 9, "doing": MARKUP})
        bar.get_by_text(f"61 jobs waiting. 512x32x8: 7 of up to 9 trials, {MARKUP}").wait_for()

        page.locator("table.ops").get_by_role("link", name="cholesky_solve").click()
        page.wait_for_url("**/?op=cholesky_solve#rows")
        assert ({row[0] for row in cells(page, "studies")}, len(cells(page, "rows"))) == ({"cholesky_solve"}, 1)
        page.get_by_role("link", name="Overview").click()
        page.locator("table.rows").get_by_role("link", name="20000x11").click()
        page.wait_for_url("**/studies/1")
        check_winner_and_plots(page.locator("body"))

        def study_of(setting):
            page.goto(f"{daemon.url}/studies/{filled.studies[setting]}")
            return page.locator("body")

        check_reasons(study_of)
        assert page.complaints == []
        Releases(store).lift_holds()
        bar.get_by_role("link", name="Release 5 is out").wait_for()

        assert page.goto(f"{daemon.url}/studies/2").status == 404
        assert page.get_by_role("alert").inner_text() == "there is no such study"
        Releases(store).current_path.write_bytes(b"damaged")
        page.get_by_role("link", name="Go to the overview").click()
        assert "run tuner rollback" in page.get_by_role("alert").inner_text()
        assert "Nothing is published" not in page.content()
        assert "no row for this shape" not in study_of(made_up.TIED).inner_text()
    assert all(url.startswith(daemon.url) for url in page.asked)


@pytest.mark.full
def test_sessions_over_tls_beside_another_daemon(filled, page, store, certificate, tmp_path):
    made_up.add_trials(store, [made_up.trial_of(made_up.TWO_FAMILIES, made_up.WINNER, 1)])
    tls = ("--tls-cert", certificate[0], "--tls-key", certificate[1])
    with idle_daemon(store, *tls) as daemon, idle_daemon(tmp_path / "other", *tls) as other:
        assert page.goto(f"{daemon.url}/studies/1?from=a%20mail").status == 401
        sign_in(page, "wrong")
        assert "not one of" in page.get_by_role("alert").inner_text()
        sign_in(page)
        assert (page.url, page.url[:8]) == (f"{daemon.url}/studies/1?from=a%20mail", "https://")
        (cookie,) = page.context.cookies()
        assert (cookie["secure"], cookie["httpOnly"], cookie["sameSite"]) == (True, True, "Strict")

        page.goto(f"{other.url}/login?next={daemon.url.removeprefix('https:')}/studies/1")
        sign_in(page)
        assert page.url == f"{other.url}/"
        assert page.goto(daemon.url).status == 200

        page.get_by_role("button", name="Sign out").click()
        page.get_by_label("Token").wait_for()
        assert page.go_back().status == 401
        page.context.add_cookies([cookie])
        assert page.goto(daemon.url).status == 401
        assert page.goto(other.url).status == 200
        page.context.clear_cookies()
        bar_of(page).get_by_text("Your session has ended").wait_for()


def test_an_empty_store_and_a_missing_table_are_told_apart(store, filled):
    assert "Nothing is published yet" in pages.overview_page(store)
    shutil.copytree(filled.store, store)
    Releases(store).current_path.unlink()
    page = pages.overview_page(store)
    assert ("Nothing is published" in page, "tuner rollback 4" in page) == (False, True)
    Releases(store).rollback(4)
    assert "20000x11" in pages.overview_page(store).partition('id="rows"')[2].partition('id="jobs"')[0]
