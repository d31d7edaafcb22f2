import random
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from tests.support.parts import CHOLESKY, row_for, spd
from tuner import TableError, load_dispatch
from tuner.store import table as tables
from tuner.store.releases import Releases
from tuner.store.rows import Serves
from tuner.store.table import Table, arrow_of, decode, read_table
from tuner.values import Sizes


@pytest.fixture
def path(store):
    Releases(store).publish([row_for("4x48"), row_for("2x9", CHOLESKY.baseline_variant), row_for("4x200")])
    return store / "dispatch.parquet"


def with_column(table, name, values):
    return table.set_column(table.column_names.index(name), name, pa.array(values))


def test_the_documented_columns_are_there(path):
    first = pq.read_table(path).to_pylist()[0]
    assert (
        first
        | {"op": "cholesky", "shape": '{"batch":4,"n":48}', "batch": 4, "n": 48, "format_version": 1, "release": 1}
        == first
    )
    assert first["binary"] == row_for().binary
    assert read_table(path).rows[0] == row_for()


def test_an_op_with_other_axes(store):
    row = replace(row_for(), op="gemm", shape=Sizes({"k": 2, "m": 3}), serves=Serves({"k": (2, 2), "m": (1, 9)}))
    Releases(store).publish([row])
    assert Releases(store).current().rows == (row,)
    assert pq.read_table(store / "dispatch.parquet", columns=["batch", "n"]).to_pylist() == [{"batch": None, "n": None}]


def test_seeded_damage_gives_a_table_error_or_the_right_answer(path):
    whole, draw, a = path.read_bytes(), random.Random(0), spd(4, 48)
    footer = int.from_bytes(whole[-8:-4], "little") + 8
    expected, refused = torch.linalg.cholesky(a), 0
    for trial in range(1500):
        damaged = bytearray(whole[: draw.randrange(len(whole))] if trial % 10 == 0 else whole)
        for _ in range(draw.choice([1, 1, 5]) if trial % 10 else 0):
            damaged[-1 - draw.randrange(footer if trial % 2 else len(whole))] ^= draw.randrange(1, 256)
        path.write_bytes(damaged)
        try:
            dispatch = load_dispatch(path)
        except TableError as error:
            refused += str(path) in str(error)
        else:
            torch.testing.assert_close(dispatch.cholesky(a), expected)
    assert 700 < refused < 1500


@pytest.mark.parametrize("column", [name for name in tables.SCHEMA.names if name not in ("batch", "n")])
def test_a_missing_or_empty_column_is_named(path, column):
    table = pq.read_table(path)
    pq.write_table(table.drop_columns(column), path)
    with pytest.raises(TableError, match=f"no column {column}"):
        read_table(path)
    if column not in ("kind", "release"):
        pq.write_table(with_column(table, column, [None] * 3), path)
        with pytest.raises(TableError):
            read_table(path)


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        ("format_version", 2, "format version is 2.*upgrade"),
        ("binary", b"other code", "SHA-256"),
        ("threads", "many", "column threads"),
        ("shape", "8x2048", "malformed"),
        ("shape", "[" * 100_000, "malformed"),
        ("serves", '{"batch":[1,2]}', "malformed"),
        ("time_us", 0.0, "positive"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_bad_values_are_named(path, column, value, cause):
    pq.write_table(with_column(pq.read_table(path), column, [value] * 3), path)
    with pytest.raises(TableError, match=cause):
        load_dispatch(path)


def test_a_row_of_a_later_accuracy_or_with_a_later_kind_of_shape_is_skipped_and_kept(path, store):
    table = with_column(pq.read_table(path), "accuracy", ["exact", "strict", "strict"])
    table = with_column(table, "kind", ["native", "hologram", "hologram"])
    shapes = ['{"batch":4,"n":48}', "any size", "any odd size"]
    pq.write_table(with_column(table, "shape", shapes), path)
    assert read_table(path).rows == ()
    Releases(store).merge([read_table(path), Table(whole=arrow_of([row_for("1x1")]))])
    assert pq.read_table(path)["shape"].to_pylist() == [*shapes, '{"batch":1,"n":1}']


def test_a_file_past_the_size_limit_is_not_read(path, monkeypatch):
    monkeypatch.setattr("tuner.store.rows.LARGEST_TABLE", 100)
    with pytest.raises(TableError, match="larger than the limit"):
        read_table(path)


def test_unknown_rows_and_columns_are_skipped_and_survive_a_publication(path, store):
    table = with_column(pq.read_table(path), "kind", ["native", "builtin", "hologram"])
    pq.write_table(table.append_column("colour", pa.array(["red"] * 3)), path)
    assert len(read_table(path).rows) == 2
    Releases(store).publish([row_for("1x1")])
    assert pq.read_table(path, columns=["kind", "colour"]).to_pydict() == {
        "kind": ["native", "builtin", "hologram", "native"],
        "colour": ["red", "red", "red", None],
    }


@pytest.mark.parametrize(("least", "most", "kept"), [(1, 100, [0, 1]), (1, 10, [1]), (40, 50, [0]), (900, 999, [])])
@pytest.mark.parametrize("tool", ["pandas", "duckdb"])
def test_a_table_filtered_and_saved_again_still_loads(path, store, tool, least, most, kept):
    rows, module, copy = read_table(path).rows, pytest.importorskip(tool), store / "copy.parquet"
    if tool == "pandas":
        module.read_parquet(path).query(f"{least} <= n <= {most}").to_parquet(copy)
    else:
        module.read_parquet(str(path)).filter(f"n between {least} and {most}").write_parquet(str(copy))
    assert read_table(copy).rows == tuple(rows[place] for place in kept)
    assert load_dispatch(copy).select("cholesky", batch=4, n=48).match == ("exact" if 0 in kept else "fallback")
    copy.replace(path)
    assert Releases(store).publish([row_for("1x1")]) == 2
    assert len(decode(path.read_bytes(), "").rows) == len(kept) + 1
