import shutil
from dataclasses import replace

from tests.library.parts import checked_row
from tests.support.commands import ROOT, run
from tests.support.own_ops import own_op_named
from tests.support.parts import CHOLESKY, INTERLEAVED, row_for
from tuner.store.releases import Releases
from tuner.variants.build.toolchain import find_cxx
from tuner.variants.ops.registry import named_op


def test_the_c_example_factors_a_batch_and_calls_a_users_op(cli, store, tmp_path):
    op = named_op(str(ROOT / "examples/embedding_bag/embedding_bag_op.py"))
    rows = row_for("256x8", INTERLEAVED), checked_row(op, "chunks/AHEAD=0,CHUNK=32", "64x4x100x32")
    Releases(store).publish(rows)
    assert "Wrote 2 rows" in cli("export", "--library", tmp_path / "made")
    shutil.rmtree(store)
    folder, source = (tmp_path / "made").rename(tmp_path / "moved"), ROOT / "examples/tuned.c"
    assert sorted(path.name for path in folder.iterdir()) == ["libtuned.so", "tuned.h"]
    assert len(source.read_text().splitlines()) < 30
    for language in ("c", "c++"):
        flags = "-Wall", "-Wextra", "-pedantic", "-Werror", "-I.", "-L.", "-ltuned", "-Wl,-rpath,$ORIGIN"
        run([*find_cxx().command, "-x", language, source, *flags], cwd=folder)
        assert run([folder / "a.out"], env={}).stdout == "L[0][0][0] = 3, sums[0][0] = 10\n"
    assert not any(name in (folder / "libtuned.so").read_bytes() for name in (b"libpython", b"libtorch"))


def test_each_row_that_is_left_out_is_listed_with_its_reason(cli, store, tmp_path):
    foreign = "neon" if row_for().target != "neon" else "avx2"
    own = own_op_named("cholesky_inverse", tmp_path)
    rows = {
        row_for("4x8", CHOLESKY.baseline_variant): "torch won",
        row_for("4x48", target=foreign): f"built for {foreign}",
        checked_row(own, "whole/order=left", "2x3"): "needs Python",
        replace(row_for("4x100"), op="cholesky_inverse"): "an op of your own has the name",
    }
    Releases(store).publish(rows)
    made = cli("export", "--library", tmp_path / "made", "--json")
    assert (made["rows"], made["functions"]) == (0, ["tuned_cholesky_inverse_f32", "tuned_cholesky_f32"])
    reasons = {str(each["shape"]): each["reason"] for each in made["left_out"]}
    assert all(why in reasons[str(dict(row.shape))] for row, why in rows.items())
    assert "Left out 4 rows" in cli("export", "--library", tmp_path / "made")


def test_bad_input_is_refused(cli, store, tmp_path):
    assert "nothing is published" in cli("export", "--library", tmp_path / "made", status=2)
    Releases(store).publish([row_for()])
    (tmp_path / "file").touch()
    assert "needs a folder" in cli("export", "--library", tmp_path / "file", status=2)
    assert "goes with --library" in cli("export", "--accuracy", "relaxed", status=2)
