import errno
import itertools
import multiprocessing
import os
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests.support.parts import row_for
from tuner import TableError
from tuner.store.errors import StoreError
from tuner.store.releases import Note, Releases
from tuner.store.table import Table, arrow_of, encode


@pytest.fixture
def releases(store):
    return Releases(store)


def named(variant, text="4x48", **changes):
    return replace(row_for(text), variant=variant, **changes)


def variants(releases):
    return sorted(row.variant for row in releases.current().rows)


def test_publishing_replaces_one_key_and_drops_no_other(releases):
    others = [
        named("shape", "2x9"),
        named("threads", threads=77),
        named("device", device_name="x"),
        named("relaxed", accuracy="relaxed"),
    ]
    releases.publish([named("old"), *others])
    first = releases.path(1).read_bytes()
    assert releases.publish([named("new")]) == 2
    assert variants(releases) == ["device", "new", "relaxed", "shape", "threads"]
    assert releases.path(1).read_bytes() == first
    assert releases.path(2).read_bytes() == releases.current_path.read_bytes()


def test_publishers_at_once_lose_nothing(store):
    rows = [named(str(n), f"1x{n}") for n in range(1, 13)]
    with ThreadPoolExecutor(4) as threads:
        assert sorted(threads.map(lambda row: Releases(store).publish([row]), rows)) == list(range(1, 13))
    assert len(Releases(store).current().rows) == 12


def test_a_damaged_table_is_never_published_over_and_a_rollback_restores_it(releases):
    releases.publish([named("a")])
    releases.current_path.write_bytes(b"damaged")
    with pytest.raises(TableError):
        releases.publish([named("b", "1x1")])
    assert releases.current_path.read_bytes() == b"damaged"
    assert (releases.rollback(), variants(releases)) == (2, ["a"])


def test_rollbacks_step_back_and_hold(releases):
    for name in "abc":
        releases.publish([named(name)])
    assert (releases.rollback(), variants(releases)) == (4, ["b"])
    assert (releases.rollback(), variants(releases)) == (5, ["a"])
    with pytest.raises(TableError, match="no earlier release"):
        releases.rollback()
    assert releases.publish([named("c")]) is None
    assert releases.merge([releases.read(2), releases.read(3)]) is None
    assert (releases.publish([named("b"), named("c", "1x1")]), variants(releases)) == (6, ["a", "c"])
    assert releases.publish([named("b")]) is None


def test_holds_end_by_going_forward_again_or_by_lifting(releases):
    for name in "ab":
        releases.publish([named(name)])
    releases.rollback()
    assert (releases.rollback(2), releases.rollback(2), variants(releases)) == (4, None, ["b"])
    assert [variant for _, variant in releases.note(releases.current()).holds] == ["a"]
    assert (releases.rollback(0), releases.current().release, variants(releases)) == (5, 5, [])
    assert (releases.lift_holds(), releases.lift_holds(), releases.publish([named("b")])) == (6, None, 7)
    with pytest.raises(TableError, match=r"no release 99.*the latest is 7"):
        releases.rollback(99)


def test_merging_takes_other_devices_and_the_later_of_one_key(releases, tmp_path):
    other = Releases(tmp_path / "other")
    releases.publish([named("old here"), named("new here", "1x1", tuned_at="2027")])
    other.publish([named("new there", tuned_at="2027"), named("old there", "1x1"), named("gpu", device="cuda")])
    assert (releases.merge([other.current()] * 2), variants(releases)) == (2, ["gpu", "new here", "new there"])
    assert releases.merge([other.current()]) is None


ACTIONS = {
    "publish": lambda releases, row: releases.publish([row]),
    "merge": lambda releases, row: releases.merge([Table(whole=arrow_of([replace(row, tuned_at="2027")]))]),
    "rollback": lambda releases, row: releases.rollback(),
}


@pytest.fixture
def two_releases(releases, store, tmp_path):
    """Makes stores in which release 1 has variant a, and release 2 has b."""
    for name in "ab":
        releases.publish([named(name)])
    return lambda name: Releases(shutil.copytree(store, tmp_path / str(name)))


def assert_only_what_was_current_exists(releases):
    """Returns the current table's variants and its number of holds."""
    current = releases.current()
    state = (*variants(releases), len(releases.note(current).holds))
    assert releases.numbers() == list(range(1, current.release + 1))
    with pytest.raises(TableError, match="there is no release"):
        releases.read(current.release + 1)
    releases.current_path.write_bytes(b"damaged")
    assert releases.rollback() == current.release + 1
    assert releases.current().rows == current.rows
    assert sorted(path.name for path in releases.current_path.parent.iterdir()) == ["dispatch.parquet", "releases"]
    assert list(releases.folder.glob(".*.part")) == []
    return state


def die_at(step, action, *given):
    """SIGKILL, just before the given use of a file."""
    uses = itertools.count()

    def hook(event, arguments):
        if event in ("open", "os.rename", "os.remove") and next(uses) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)
    action(*given)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("action", ["publish", "rollback"])
def test_a_publisher_killed_at_any_step_leaves_the_old_release_or_the_new(two_releases, action):
    seen, row = [], named("c")
    for step in itertools.count():
        releases = two_releases(step)
        child = multiprocessing.get_context("fork").Process(target=die_at, args=(step, ACTIONS[action], releases, row))
        child.start()
        child.join(60)
        seen.append(assert_only_what_was_current_exists(releases))
        if child.exitcode == 0:
            break
        assert child.exitcode == -signal.SIGKILL
    assert [state for state, _ in itertools.groupby(seen)] == [("b", 0), ("a", 1) if action == "rollback" else ("c", 0)]


@pytest.mark.parametrize("action", ACTIONS)
def test_a_disk_that_fills_at_any_write_leaves_only_what_was_current(two_releases, action, monkeypatch):
    for step in itertools.count():
        releases, writes = two_releases(step), itertools.count()

        def sync(_, step=step, writes=writes):
            if next(writes) == step:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", sync)
            try:
                ACTIONS[action](releases, named("c"))
                break
            except StoreError as error:
                cause = str(error)
        assert "No space left" in cause
        assert len(list(releases.folder.glob("*.parquet"))) == releases.current().release
        assert_only_what_was_current_exists(releases)
    assert step > 2


def without_receipts(releases, history, current):
    """Each entry of the history is a release's action and the `previous` of its note."""
    releases.folder.mkdir(parents=True)
    for number, (action, previous) in enumerate(history, 1):
        releases.path(number).write_bytes(encode(arrow_of([named(str(number))]), number, Note(action, previous).text()))
    shutil.copyfile(releases.path(current), releases.current_path)


FIRST_TWO = [("search", None), ("search", 1)]


@pytest.mark.parametrize(
    ("later", "current", "expected"),
    [
        pytest.param([("rollback to 1", None)], 2, [1, 2], id="a failed rollback"),
        pytest.param([("search", 2), ("merge", 2)], 2, [1, 2], id="two failures"),
        pytest.param([("rollback to 1", None), ("search", 2)], 4, [1, 2, 4], id="a failure, then a search"),
        pytest.param([("rollback to 1", None)] * 2, 4, [1, 2, 4], id="a failure, then the same rollback"),
        pytest.param([("rollback to 1", None), ("search", 3)], 4, [1, 2, 3, 4], id="no failure"),
        pytest.param([("search", None)], 3, [1, 2, 3], id="the table was deleted"),
        pytest.param([("search", 2)], 1, [1, 2, 3], id="an old table was copied back"),
    ],
)
def test_files_with_no_receipt_exist_if_they_were_current(releases, later, current, expected):
    without_receipts(releases, FIRST_TWO + later, current)
    written = {path.read_bytes() for path in releases.folder.iterdir()}
    assert releases.numbers() == expected
    for number in set(range(1, 6)) - set(expected):
        with pytest.raises(TableError, match="there is no release"):
            releases.rollback(number)
    number = releases.publish([named("new")])
    assert releases.numbers() == [*expected, number]
    assert written <= {path.read_bytes() for path in releases.folder.iterdir()}


def test_a_repair_passes_over_a_file_with_no_receipt_that_was_never_current(releases):
    without_receipts(releases, [*FIRST_TWO, ("rollback to 1", None)], 2)
    with releases.current_path.open("r+b") as file:
        file.write(bytes(200))
    releases.rollback()
    assert variants(releases) == ["2"]


def test_copying_an_old_table_back_loses_no_release(two_releases):
    releases = two_releases("copy")
    shutil.copyfile(releases.path(1), releases.current_path)
    assert (releases.publish([named("c")]), releases.numbers()) == (3, [1, 2, 3])


def test_no_rollback_or_merge_brings_a_withdrawn_row_back(releases):
    first, wrong, left_out = named("first", "1x8"), named("wrong"), []
    releases.publish([first])
    releases.publish([wrong])
    staged = releases.current()
    assert (releases.withdraw([wrong]), releases.withdraw([wrong])) == (3, None)
    assert releases.merge([staged], on_left_out=left_out.append) is None
    assert [(each.reason, each.entry.variant) for each in left_out] == [("withdrawn", "wrong")]
    releases.publish([named("later", "1x9")])
    for number in (None, 2, None):
        releases.rollback(number)
        assert variants(releases) == ["first"]
    releases.publish([replace(wrong, tuned_at="2026-02-01T00:00:00+00:00")])  # a search has checked it again
    releases.rollback()
    releases.rollback(releases.current().release - 1)
    assert variants(releases) == ["first", "wrong"]
