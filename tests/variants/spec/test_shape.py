import pytest
from hypothesis import given
from hypothesis import strategies as st

from tuner.formatting import shape_text
from tuner.variants.errors import InputError
from tuner.variants.spec.shape import Axes, Shape

AXES = Axes(("batch", "n"))


@pytest.mark.parametrize(
    "text", ["8x2048", "8X2048", "8×2048", "8 x 2048", " 8\u00a0×\u00a02048\n", "8*2048", "08x2048"]
)
def test_spellings_are_one_shape(text):
    assert Shape.parse_all(AXES, text) == [{"batch": 8, "n": 2048}]
    assert Shape.parse(AXES, text).key.text == '{"batch":8,"n":2048}'


@pytest.mark.parametrize(
    "text",
    ["", " ", "8", "8x", "x8", "8x8x8", "0x8", "8x0", "-1x8", "8x2.5", "8x2,048", "8x2 048", "axb", "1x" + "9" * 5000],
)
def test_malformed_shapes_are_refused_in_one_short_line(text):
    with pytest.raises(InputError, match="shape") as error:
        Shape.parse_all(AXES, text)
    assert "\n" not in str(error.value)
    assert len(str(error.value)) < 200


def test_other_axes_and_lists():
    assert Shape.parse_all(Axes("mnk"), "1x2x3 4 x 5 x 6") == [{"m": 1, "n": 2, "k": 3}, {"m": 4, "n": 5, "k": 6}]
    assert Shape.parse(Axes("mk"), "1x2").key.text == '{"k":2,"m":1}'


@given(st.text() | st.text("0123456789xX× \n"))
def test_any_text_is_a_shape_or_an_input_error(text):
    try:
        shape = Shape.parse(AXES, text)
    except InputError:
        return
    assert Shape.parse(AXES, str(shape)) == shape
    assert min(shape.sizes) >= 1


def test_an_optional_axis_of_1_is_left_out():
    axes = Axes("mnk", optional=1)
    short, long = Shape.parse(axes, "2x3"), Shape.parse(axes, "2x3x1")
    assert (short, str(long), long.key.text, short["k"]) == (long, "2x3", '{"m":2,"n":3}', 1)
    assert Shape.parse(axes, "2x3x4") == {"m": 2, "n": 3, "k": 4}


@given(
    st.lists(st.from_regex(r"[a-z_][a-z0-9_x]{0,5}", fullmatch=True), min_size=1, max_size=8, unique=True), st.data()
)
def test_a_printed_shape_can_be_typed_back(names, data):
    axes = Axes(names)
    shapes = [Shape.of(axes, {name: data.draw(st.integers(1, 10**9)) for name in names}) for _ in range(2)]
    texts = [shape_text(shape.key, "mine") for shape in shapes]
    assert Shape.parse(axes, texts[0]) == shapes[0]
    assert Shape.parse_all(axes, " ".join([*texts, str(shapes[0])])) == [*shapes, shapes[0]]


@pytest.mark.parametrize(
    "text", ["n=8", "batch=8 m=8", "batch=8 n=", "batch=8 n=2,048", "batch=8 n=2.5", "=", "n=0 batch=1"]
)
def test_malformed_named_shapes_are_refused(text):
    for parse in (Shape.parse, Shape.parse_all):
        with pytest.raises(InputError, match="shape"):
            parse(AXES, text)
