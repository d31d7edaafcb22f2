"""What is kept of a launch, and what ties a row to its kernel."""

import pickle
import sys
import types

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support.launches import binary_of, launch_of, listed, module_of, op_of
from tuner.variants.errors import InputError
from tuner.variants.load.launches import saved
from tuner.variants.load.launches.live import place_of, stand_in
from tuner.variants.load.launches.packing import Packer, Unpacker

pytestmark = pytest.mark.usefixtures("triton")
HELPERS = "@triton.jit\ndef shifted(x):\n    return x + 1\n"
KERNEL = """
import helpers
SCALE, UNUSED = tl.constexpr(2), 5

@triton.jit
def scaled(x):
    return helpers.shifted(x) * SCALE

CONFIGS = [triton.Config({"BLOCK": 16}), triton.Config({"BLOCK": 32}, pre_hook=lambda named: 0)]

@triton.autotune(CONFIGS, key=["n", "mode"])
@triton.heuristics({"EVEN": lambda named: named["n"] % 2 == 0})
@triton.jit
def kernel(x, y, n, seed, mode: tl.constexpr, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    tl.store(y + tl.arange(0, BLOCK), scaled(tl.load(x + tl.arange(0, BLOCK))))
"""


@pytest.fixture
def launch_with(tmp_path, monkeypatch):
    def make(old="", new="", x=None, n=32, seed=0, mode="a"):
        monkeypatch.setitem(sys.modules, "helpers", module_of(tmp_path, HELPERS.replace(old, new), "helpers"))
        x = torch.zeros(32) if x is None else x
        return launch_of(module_of(tmp_path, KERNEL.replace(old, new)).kernel, (1,), x, x, n, seed, mode=mode)

    return make


@pytest.mark.parametrize(
    ("old", "new", "retires"),
    [
        ("tl.store(y", "tl.store(x", True),
        ("* SCALE", "/ SCALE", True),
        ("x + 1", "x + 2", True),
        ("constexpr(2)", "constexpr(3)", True),
        ("% 2 ==", "% 4 ==", True),
        ("named: 0", "named: 1", True),
        ("(2), 5", "(2), 6\n\n# moves every line", False),
        ('{"BLOCK": 16})', '{"BLOCK": 16}), triton.Config({"BLOCK": 8})', False),
    ],
)
def test_only_an_edit_to_what_the_kernel_uses_changes_its_digest(launch_with, old, new, retires):
    assert old in KERNEL + HELPERS
    assert (launch_with().digest != launch_with(old, new).digest) == retires


def test_the_key_is_tritons_and_each_has_its_own_place(launch_with):
    launches = [launch_with(), launch_with(n=0), launch_with(mode="b"), launch_with(x=torch.zeros(32).half())]
    places = [place_of(each.autotuner, each.key) for each in launches]
    assert len({(place.dtype, place.shape.key) for place in places}) == 4
    assert (places[0].op, places[0].shape["n"], places[3].dtype) == ("triton.kernel", 32, "float16")
    first = launches[0]
    first.autotuner.do_bench = lambda call, quantiles: [1.0] * 3
    first.autotuner.run(*first.arguments, **first.keywords | {"grid": (0,)})
    assert list(first.autotuner.cache) == [first.key]


def test_a_row_has_none_of_the_arguments(launch_with, tmp_path):
    launches = launch_with(x=torch.rand(32), seed=123457), launch_with(x=torch.rand(48), seed=765433)
    assert len({binary_of(op_of(tmp_path, each).baseline_variant) for each in launches}) == 1


@given(st.integers(-(2**63), 2**64 - 1) | st.sampled_from([0, 1, 16, 2**31, True, 0.5, None, (1, 32, 7)]))
def test_a_stand_in_is_specialised_as_its_value_is(value):
    jit = sys.modules["triton.runtime.jit"]
    kinds = [jit.native_specialize_impl(jit.BaseBackend, x, False, True, True) for x in (value, stand_in(value))]
    assert kinds[0] == kinds[1]


def test_equal_storages_are_shared_and_the_total_is_bounded(launch_with, tmp_path, monkeypatch):
    def stored():
        return sum(path.stat().st_size for path in tmp_path.glob("*.storage"))

    monkeypatch.setattr(saved, "MOST_SAVED", 1000)
    x = torch.rand(100)
    op_of(tmp_path, launch_with(x=x)), op_of(tmp_path, launch_with(x=x.clone()), name="two")
    assert stored() == 400
    op_of(tmp_path, launch_with(x=x + 1)), op_of(tmp_path, launch_with(x=x + 1), name="two")
    assert stored() == 400
    for size in (200, 300):
        with pytest.raises(InputError, match="would pass their limit"):
            op_of(tmp_path, launch_with(x=torch.rand(size)))
    assert (stored(), saved.read_launch(tmp_path / "one.launch").size) == (400, 400)


def test_functions_travel_with_their_closures_and_defaults():
    def outer(offset):
        def fact(n):
            return n * fact(n - 1) if n else offset

        return [lambda x: x + offset, lambda x, k=offset + 1: (lambda: x * k)(), fact, lambda x: lambda: -x]

    packer, functions = Packer(), outer(3)
    functions[-1] = functions[-1](7)
    text = packer.pack(functions)
    *copies, constant = Unpacker(pickle.loads(pickle.dumps(packer.functions))).unpack(text)
    assert ([each(4) for each in copies], constant()) == ([7, 16, 72], -7)


def test_a_kernel_under_an_unknown_wrapper_is_refused(launch_with):
    launch = launch_with()
    launch.autotuner.fn = types.SimpleNamespace(fn=launch.autotuner.fn)
    with pytest.raises(InputError, match="a SimpleNamespace is between its autotuner and its code"):
        launch.describe(listed(launch))
