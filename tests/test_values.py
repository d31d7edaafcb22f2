import copy
import json
import pickle

import pytest

from tuner.values import Sizes
from tuner.variants.spec.shape import Axes, Shape

SIZES = Sizes({"m": 3, "k": 2})


def test_sizes_are_one_key_however_they_were_written():
    shape = Shape.parse(Axes(("m", "k", "rhs"), optional=1), "3x2x1")
    copies = [pickle.loads(pickle.dumps(SIZES)), copy.deepcopy(SIZES)]
    assert {SIZES, Sizes.parse('{"m": 3, "k": 2}'), shape, shape.key, *copies} == {SIZES}
    assert (SIZES.text, json.dumps(SIZES)) == ('{"k":2,"m":3}', '{"k": 2, "m": 3}')
    assert Sizes({"m": 2, "k": 3}) != SIZES


@pytest.mark.parametrize(
    "text", ["8x2048", "[1]", '{"n":0}', '{"n":true}', '{"n":1.0}', '{"n":2147483648}', '{"\\n":1}', None]
)
def test_text_that_is_no_shape_is_refused(text):
    with pytest.raises(ValueError, match="is not a shape"):
        Sizes.parse(text)


@pytest.mark.parametrize("change", ["__setitem__", "__delitem__", "__ior__", "clear", "pop", "popitem", "update"])
def test_sizes_cannot_be_changed_since_all_who_parse_a_text_share_them(change):
    with pytest.raises(TypeError, match="cannot be changed"):
        getattr(SIZES, change)()
