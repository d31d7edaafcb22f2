"""`load_dispatch(ops=…)`, which lets a program call an op before the table has a row for it."""

import pickle

import pytest
import torch

from tests.support.op_files import publish
from tests.support.own_ops import own_op, write_op
from tests.support.parts import row_for
from tuner import load_dispatch
from tuner.store.releases import Releases
from tuner.variants.errors import InputError

X, S = torch.randn(4, 6), torch.randn(6)


@pytest.fixture(autouse=True)
def _some_table(store):
    Releases(store).publish([row_for()])


def test_an_op_runs_its_reference_until_a_row_is_published(store, tmp_path):
    dispatch = load_dispatch(ops=[write_op(tmp_path)])
    torch.testing.assert_close(dispatch.call("scaled", X, S), X * S * S)
    assert dispatch.select("scaled", rows=4, width=6).match == "fallback"
    publish(store, own_op(tmp_path), "whole/order=left", "4x6")
    assert dispatch.reload()
    assert dispatch.select("scaled", rows=4, width=6).match == "exact"


def test_a_given_file_is_not_served_by_the_rows_of_another_version(store, tmp_path):
    publish(store, own_op(tmp_path), "whole/order=left", "4x6")
    dispatch = load_dispatch(ops=write_op(tmp_path, ("row * s * s", "row * s")))
    torch.testing.assert_close(dispatch.call("scaled", X, S), X * S)


def test_a_pickle_holds_the_file(tmp_path):
    pickled = pickle.dumps(load_dispatch(ops=[path := write_op(tmp_path)]))
    path.unlink()
    torch.testing.assert_close(pickle.loads(pickled).call("scaled", X, S), X * S * S)


def test_mistakes_are_named_at_once(tmp_path):
    with pytest.raises(InputError, match=r"load_dispatch\(ops="):
        load_dispatch().call("scaled", X, S)
    with pytest.raises(InputError, match=r"scaled\.py: it does not define reference"):
        load_dispatch(ops=[write_op(tmp_path, ("def reference", "def other"))])
    with pytest.raises(InputError, match="both declare"):
        load_dispatch(ops=[write_op(tmp_path / "one"), write_op(tmp_path / "two")])
