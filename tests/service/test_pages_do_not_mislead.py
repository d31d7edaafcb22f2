"""Each test is a way in which a page could give a wrong impression. They run in Chromium, at 960 pixels."""

import itertools
from dataclasses import replace

import pytest

from tests.support import made_up_store as made_up
from tests.support.commands import wait_until
from tests.support.daemon import idle_daemon
from tests.support.made_up_store import LATER, TIED, add_trials, id_of, race_of, row_of, setting_of, trial_of
from tests.support.pages import bar_of, cells, centre, sign_in
from tuner.service import pages
from tuner.store.jobs import Jobs, State
from tuner.store.races import RaceLog
from tuner.store.releases import Releases
from tuner.store.rows import ORDER_GAINS, STORAGE_ORDERS, Serves
from tuner.store.trials import Finding, Outcome

AT = setting_of(batch=64, n=32)
TORCH = id_of(AT, "library", method="batched")
ONE, TWO, THREE = (id_of(AT, "packed", tile=tile) for tile in (1, 2, 3))


@pytest.fixture
def show(store, page, tmp_path):
    def report(trials=(), rows=(), heats=None):
        add_trials(store, trials)
        if rows:
            Releases(store).publish(rows)
        if heats:
            RaceLog(store).add(race_of(AT, {"baseline": (TORCH, 900), "finalist": (rows[0].variant, 100)}, heats=heats))
        pages.write_report(store, tmp_path / "report.html")
        page.goto((tmp_path / "report.html").as_uri())
        return page.locator("body")

    return report


@pytest.mark.parametrize(("entrants", "answer"), [(24, "rows"), (6, "disagrees with the heats"), (0, "ran in heats")])
def test_what_matters_agrees_with_the_heats_or_says_that_it_cannot_tell(show, entrants, answer):
    """Only `rows` matters, but the machine was slow for all the trials with one value of `lanes`."""
    points = list(itertools.product(range(6), (4, 2), (4, 8)))
    true = {id_of(AT, "lanes", prefetch=p, rows=rows, lanes=lanes): 1 + (rows == 2) / 10 for p, rows, lanes in points}
    trials = [trial_of(AT, each, 100 * time * (1.6 if "lanes=8" in each else 1)) for each, time in true.items()]
    heats = dict(sorted(list(true.items())[:entrants], key=lambda pair: pair[1]))
    body = show(trials, [row_of(AT, trials[0].variant, 100, 900)], heats)
    if answer == "rows":
        assert cells(body, "importance")[0][:2] == ["rows", "100%"]
    else:
        assert cells(body, "importance") == []
        assert answer in body.locator("p:has-text('cannot tell')").inner_text()


def test_the_rows_and_the_shapes_page_give_one_error_with_its_limit(show):
    gated = replace(trial_of(AT, ONE, 100), finding=Finding(Outcome.OK, "", (100.0,), 0.33, 3.6))
    body = show([gated], [replace(row_of(AT, ONE, 100, 900), residual=3.6)])
    assert cells(body, "rows")[0][-2] == "0.33"
    assert "error/limit is 0.33, and the gate allows 1" in body.inner_text()
    assert "3.6" not in body.inner_text().split()


def test_torch_is_called_torch(show, cli):
    won = replace(row_of(AT, TORCH, 90, 90), kind="builtin", binary=None)
    body = show([trial_of(AT, TORCH, 90), trial_of(AT, ONE, 100)], [won])
    assert body.locator(".verdict p").first.inner_text().startswith("The live winner is torch, at 90.0 µs")
    for said in (body.text_content(), cli("show"), cli("trials"), cli("diff", "0")):
        assert ("torch" in said, "library/" in said, "as fast as torch" in said) == (True, False, False)


def test_each_storage_order_has_its_own_speed_up(show):
    def row(setting, more):
        plain = row_of(setting, id_of(setting, "packed", tile=1), 100, 400)
        return replace(plain, serves=Serves({**plain.serves, **more}))

    product = setting_of("matmul", batch=1, m=8, n=8, k=8)
    rows = [row(TIED, {ORDER_GAINS: (100, 50)}), row(product, {ORDER_GAINS: (20, 100, 150, 9), STORAGE_ORDERS: (1, 2)})]
    body = show([trial_of(TIED, rows[0].variant, 100)], rows)
    assert [each.splitlines() for each in body.locator("table.rows td:has(> b)").all_inner_texts()] == [
        ["column-major 4.00×", "row-major 2.00×"],
        ["A·Bᵀ 4.00×", "Aᵀ·B 6.00×", "A·B torch", "Aᵀ·Bᵀ torch"],
    ]
    said = body.locator(".verdict").inner_text()
    assert ("torch on column-major matrices" in said, "On row-major ones, it was 2.00×" in said) == (True, True)


def test_a_variant_that_was_too_wrong_to_be_timed_has_a_red_dot(show):
    wrong = [
        replace(trial_of(AT, variant, 1), finding=Finding(Outcome.WRONG, "too far", (), error))
        for variant, error in ((TWO, 40.0), (THREE, None))
    ]
    plot = show([trial_of(AT, ONE, 100), *wrong]).get_by_role("img", name="Time against error")
    gate, box = centre(plot.locator(".gate"))[0], plot.bounding_box()
    dots = [centre(each) for each in plot.locator("circle.bad").all()]
    assert [gate < x < box["x"] + box["width"] and y > box["y"] for x, y in dots] == [True, True]


@pytest.mark.parametrize("third", [1.01, 1.2])
def test_the_heats_say_why_if_places_and_times_disagree(show, third):
    body = show([trial_of(AT, ONE, 100)], [row_of(AT, ONE, 100, 900)], {ONE: 1, TWO: 1.05, THREE: third})
    assert body.get_by_text("the times are from different rounds").count() == (third < 1.05)


def test_releases_rollbacks_and_failures_say_what_changed_and_lead_to_the_shape(show, store, page):
    other, releases = setting_of(batch=1, n=9), Releases(store)
    crashed = replace(trial_of(AT, THREE, 1), finding=Finding(Outcome.CRASH, "signal 11"))
    add_trials(store, [trial_of(AT, ONE, 100), trial_of(other, ONE, 100), crashed])
    releases.publish([row_of(other, ONE, 100, 200), row_of(AT, ONE, 100, 900)])
    releases.publish([row_of(AT, TWO, 90, 900, LATER)])
    releases.rollback()
    body = show()
    (undone,) = cells(body.locator("#rollback"), "changes")
    assert undone[6].split() == ["10.00×", "90.0", "µs", "packed/tile=2"]
    assert undone[7].split() == ["9.00×", "100.0", "µs", "packed/tile=1"]
    first_release = cells(body, "changes")[-2:]
    assert [(row[4], row[7].split()[0]) for row in first_release] == [("64x32", "9.00×"), ("1x9", "2.00×")]
    failure = body.locator("summary", has_text="signal 11").first
    assert "packed/tile=3" in failure.inner_text()
    for place in (body.locator("#rollback"), body.locator("table.changes").last, failure):
        place.get_by_role("link", name="64x32").first.click()
        assert "at 64x32" in page.locator(":target h2").inner_text()


def test_no_winner_is_cut_off_and_live_rows_keep_their_pages(show):
    settings = [setting_of("solve_triangular", "float64", batch=65536, n=1000 + n, k=4096) for n in range(32)]
    settings += [setting_of("cholesky_backward", batch=1, n=n) for n in range(1, 33)]
    winner = f"{made_up.HELD},a_parameter_with_a_very_long_name=and_a_value_of_the_same_kind"
    rows = [row_of(each, winner, 123_456, 999_999) for each in settings[:33]]
    body = show([trial_of(each, ONE, 100) for each in settings], rows)
    assert body.locator("table.rows a").count() == 33
    for table in body.locator(".wide:has(table.rows)").all():
        assert table.evaluate("each => each.scrollWidth <= each.clientWidth")


@pytest.mark.full
def test_a_watcher_sees_how_a_job_ended_and_gets_back_in_after_a_restart(page, store):
    with idle_daemon(store) as daemon:
        first = daemon.submit(shapes=["8x8"])
        wait_until(lambda: daemon.job(first)["state"] == "running")
        page.goto(daemon.url)
        sign_in(page)
        for n in range(10, 20):
            Jobs(store).finish(daemon.submit(shapes=[f"8x{n}"]), State.CANCELLED)
        Jobs(store).finish(first, State.FAILED, "no compiler")
        bar_of(page).get_by_text(f"No job is running. Job {first} ended as failed: no compiler").wait_for()

        for number in (1, 2):  # the second click is on the link that was just followed
            Releases(store).publish([row_of(AT, id_of(AT, "packed", tile=number), 100, 900)])
            page.get_by_role("link", name="Releases").click()
            page.get_by_role("heading", name=f"Release {number} made by").wait_for()
        page.get_by_role("link", name="Jobs").click()
        assert [cells(page, "jobs")[0][index] for index in (0, 3)] == [str(first), "failed"]

    page.wait_for_event("framenavigated", lambda frame: frame.url.startswith("chrome-error"))
    with idle_daemon(store, "--port", daemon.url.rpartition(":")[2]):
        bar_of(page).get_by_role("link", name="Sign in").click()
        sign_in(page)
        assert page.locator("h1").inner_text().startswith("Release 2")
