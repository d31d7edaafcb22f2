"""A file of interface 1 is refused, and its rows last until it is upgraded. tests/store/ has released rows."""

import pytest
import torch

from tests.support.own_ops import of_interface_1, own_op, row_of, write_op
from tuner import load_dispatch
from tuner.store.releases import Releases
from tuner.variants.spec.shape import Shape

UPGRADE = (
    "scaled.py, line 3: INTERFACE is 1, which can no longer be tuned: write INTERFACE = 2, and tune all of the op's"
)


@pytest.fixture
def old_file(tmp_path):
    """Its other mistake under interface 2 must not hide the cause."""
    return write_op(tmp_path, ("INTERFACE = 2", "INTERFACE = 1\nDTYPE = 3"))


@pytest.mark.parametrize("command", ["search", "check", "variants", "bench", "profile"])
def test_a_command_gives_the_upgrade_step(cli, old_file, command):
    assert UPGRADE in cli(command, "--op", old_file, "--shape", "5x3", status=2)


def test_so_does_tune_before_it_runs_the_program(cli, old_file, tmp_path):
    assert UPGRADE in cli("tune", "--op", old_file, "--", "touch", tmp_path / "ran", status=2)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("command", ["nightly", "serve"])
def test_so_does_a_configuration_that_names_the_file(cli, old_file, tmp_path, command):
    if command == "serve":
        pytest.importorskip("uvicorn")
    (tmp_path / "tuner.toml").write_text(f'op = "{old_file.name}"\nshapes = ["5x3"]\n')
    assert UPGRADE in cli(command, "--config", tmp_path / "tuner.toml", status=2)


def test_its_rows_serve_until_one_of_the_upgraded_file_is_published(store, tmp_path):
    op = own_op(tmp_path)
    Releases(store).publish([of_interface_1(row_of(op, "whole/order=left", Shape.parse(op.axes, "5x3")))])
    assert load_dispatch().select("scaled", rows=5, width=3).match == "exact"
    later = row_of(op, "whole/order=left", Shape.parse(op.axes, "6x3"), tuned_at="2100-01-01T00:00:00+00:00")
    Releases(store).publish([later])
    assert "another version of the op's file" in load_dispatch().select("scaled", rows=5, width=3).reason


def test_the_compiler_is_told_the_dtype_that_its_reference_really_returns(store, tmp_path):
    op = own_op(tmp_path, ("for row in x])", "for row in x]).long()"))
    Releases(store).publish([of_interface_1(row_of(op, "library/method=reference", Shape.parse(op.axes, "5x3")))])
    dispatch, x, s = load_dispatch(), torch.ones(5, 3), torch.ones(3)
    torch.compiler.reset()
    compiled = torch.compile(lambda: dispatch.call("scaled", x, s).dtype, backend="aot_eager", fullgraph=True)
    assert compiled() == torch.int64
