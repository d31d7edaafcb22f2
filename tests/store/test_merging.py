"""A merge loses no good kernel, keeps one row for each key, and accounts for the rest."""

import itertools
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

from tests.support import own_ops
from tests.support.made_up_store import row_of, setting_of
from tuner.formatting import variant_text
from tuner.store.releases import Releases
from tuner.store.table import arrow_of, encode
from tuner.variants.spec.shape import Shape

GOOD = row_of(setting_of(batch=256, n=32), "cholesky/packed/tile=1", 100.0, 800.0, "2027-01-01")


def later(time_us, baseline_us, day=2):
    return row_of(setting_of(batch=256, n=32), f"cholesky/packed/tile={day}", time_us, baseline_us, f"2027-01-0{day}")


TORCH = replace(later(90.0, 90.0), variant="cholesky/library/method=batched", kind="builtin", binary=None)


@pytest.fixture
def file_of(tmp_path):
    paths = (tmp_path / f"{number}.parquet" for number in itertools.count())

    def written(*rows):
        (path := next(paths)).write_bytes(encode(arrow_of(rows), 1))
        return path

    return written


@pytest.mark.parametrize(
    ("row", "reason"),
    [(TORCH, "torch"), (later(200.0, 800.0), "slower"), (later(200.0, 9e5), "slower"), (later(90.0, 180.0), "slower")],
)
def test_a_later_row_that_is_torch_or_slower_is_left_out_with_its_reason(cli, store, file_of, row, reason):
    Releases(store).publish([GOOD])
    merged = cli("merge", path := file_of(row), "--json")
    assert [(each["reason"], each["variant"], each["kept"]) for each in merged["left_out"]] == [
        (reason, row.variant, GOOD.variant)
    ]
    said = cli("merge", path)
    assert (variant_text(row.variant) in said, "No row differs" in said, Releases(store).current().rows) == (
        True,
        False,
        (GOOD,),
    )
    cli("merge", path, "--latest")
    assert Releases(store).current().rows == (row,)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (GOOD, later(50.0, 800.0)),
        (GOOD, replace(GOOD, time_us=120.0, binary=b"mended", tuned_at="2028")),
        (TORCH, later(95.0, 200.0, 3)),
    ],
)
def test_a_later_row_that_loses_nothing_is_taken_and_the_earlier_never_returns(cli, store, file_of, old, new):
    Releases(store).publish([old])
    assert cli("merge", file_of(new), "--json")["left_out"] == []
    assert [each["reason"] for each in cli("merge", file_of(old, new), "--json")["left_out"]] == ["earlier"]
    assert Releases(store).current().rows == (new,)


@pytest.mark.parametrize("winner", [replace(TORCH, tuned_at="2028"), later(200.0, 800.0, 3)])
def test_a_row_that_took_the_kernels_place_in_a_staging_search_is_taken(cli, store, tmp_path, winner):
    """That is how a kernel that fails the gate leaves the live table."""
    Releases(store).publish([GOOD])
    cli("merge", store / "dispatch.parquet", "--store", staging := tmp_path / "staging")
    for row in (later(300.0, 800.0), winner):
        Releases(staging).publish([row])
    cli("export", path := tmp_path / "staged.parquet", "--store", staging)
    pq.write_table(pq.read_table(path).replace_schema_metadata(), path)
    cli("merge", path)
    assert Releases(store).current().rows == (winner,)


def test_rows_of_one_key_become_one_in_any_order_even_those_of_the_live_table(cli, store, file_of, tmp_path):
    best = later(50.0, 800.0, 3)
    for number, rows in enumerate(itertools.permutations([GOOD, best, later(200.0, 800.0, 4)])):
        merged = cli(
            "merge", file_of(*rows[:2]), file_of(rows[2], rows[2]), "--store", tmp_path / f"s{number}", "--json"
        )
        assert (len(merged["left_out"]), Releases(tmp_path / f"s{number}").current().rows) == (2, (best,))
    store.mkdir()
    file_of(GOOD, best).replace(store / "dispatch.parquet")
    cli("merge", file_of(best))
    assert Releases(store).current().rows == (best,)


def test_held_rows_are_accounted_for(cli, store, file_of):
    cli("merge", path := file_of(GOOD))
    cli("rollback", 0)
    said = cli("merge", path)
    assert (GOOD.variant in said, "holds it back" in said, "No row differs" in said) == (True, True, False)
    assert f"tuner rollback --lift --store {store}\n" in said


def test_the_times_of_two_definitions_of_an_op_are_not_compared(cli, store, file_of, tmp_path):
    op = own_ops.own_op(tmp_path / "first")
    changed = own_ops.own_op(tmp_path / "second", ("    return torch.stack(", "    return 2 * torch.stack("))
    shape = Shape.parse(op.axes, "4x8")
    Releases(store).publish([own_ops.row_of(op, "whole/order=left", shape)])
    same, other = (own_ops.row_of(each, each.baseline_variant.id, shape, tuned_at="2028") for each in (op, changed))
    assert [each["reason"] for each in cli("merge", file_of(same), "--json")["left_out"]] == ["torch"]
    cli("merge", file_of(other))
    assert Releases(store).current().rows == (other,)
