"""A user's op may have the name of a built-in op. Neither one's search replaces a row of the other."""

import pytest

from tests.support.own_ops import own_op, row_of
from tuner.store.releases import Releases
from tuner.variants.errors import InputError
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.shape import Shape

NAME = "cholesky_inverse"


@pytest.fixture
def ops(tmp_path):
    """The user's op has the built-in op's axes too, so their rows have the same keys."""
    declarations = (
        ('NAME = "scaled"', f'NAME = "{NAME}"'),
        ('AXES = ("rows", "width")', 'AXES = ("batch", "n")'),
        ('{"x": ("rows", "width"), "s": ("width",)}', '{"x": ("batch", "n"), "s": ("n",)}'),
        ('{"y": ("rows", "width")}', '{"y": ("batch", "n")}'),
    )
    return {"an op file": own_op(tmp_path / "ops", *declarations), "the built-in op": get_op(NAME)}


def publish_baseline(store, op, shape):
    row = row_of(op, op.baseline_variant.id, shape, threads=1)
    Releases(store).publish([row])
    return row


@pytest.mark.parametrize("owner", ["an op file", "the built-in op"])
def test_a_search_refuses_to_replace_the_other_ops_row(search, store, ops, owner):
    shape = Shape.parse(ops[owner].axes, "5x3")
    row = publish_baseline(store, ops.pop(owner), shape)
    (other,) = ops.values()
    with pytest.raises(InputError, match=f"belongs to {owner} of that name"):
        search(op=other, shapes=(shape,))
    assert Releases(store).current().rows == (row,)


def test_bench_and_profile_prefer_the_users_published_op(cli, store, ops):
    def baseline():
        found = cli("profile", "--op", NAME.upper(), "--shape", "5x3", "--device", "cpu", "--calls", 1, "--json")
        return found["contenders"][0]["variant"]

    built_in, users = ops["the built-in op"], ops["an op file"]
    assert baseline() == built_in.baseline_variant.id
    publish_baseline(store, users, Shape.parse(users.axes, "5x3"))
    assert baseline() == users.baseline_variant.id != built_in.baseline_variant.id
