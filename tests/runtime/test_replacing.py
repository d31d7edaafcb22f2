"""A user's op behind the operator that it REPLACES."""

import contextlib
import functools
import importlib
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.functional import softplus
from torch.testing import assert_close
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.runtime.test_repeating import repeated
from tests.support.commands import ROOT
from tests.support.op_files import op_in, publish
from tests.support.own_ops import row_of
from tests.support.replaced import WAYS, write_library
from tuner import load_dispatch
from tuner.library.export import library_of
from tuner.store.releases import Releases
from tuner.variants.errors import KernelError
from tuner.variants.load import archive
from tuner.variants.ops.registry import named_op
from tuner.variants.spec.shape import Shape

X, WEIGHT = torch.randn(4, 6), torch.randn(6)
SOFTPLUS = {
    "op.py": """\
INTERFACE = 2
NAME = "softplus"
REPLACES = "aten::softplus"
AXES = ("rows", "width")
INPUTS = {"x": ("rows", "width")}
OUTPUTS = {"y": ("rows", "width")}
FAMILIES = {"loop": {"source": "k.c", "entry": "f", "arguments": ("y", "x", "rows * width")}}
""",
    "k.c": "#include <math.h>\nvoid f(float* y, float* x, int n) { while (n--) y[n] = log1pf(expf(x[n])); }\n",
}


@pytest.fixture(autouse=True)
def _importable(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)


@pytest.fixture
def tuned(store, tmp_path):
    """Publishes the op, and returns the dispatch, the operator and the calls of its original."""

    def make(way, *changes):
        path, name = write_library(tmp_path, way, *changes)
        dispatch = publish(store, named_op(str(path)), "loop/", "4x6")
        return dispatch, getattr(torch.ops, name).scale, sys.modules[name].calls

    return make


def published_before_import(store, folder, way):
    """The dispatch, and the name of a library that is not imported yet. Its row was built for a copy of it."""
    (_, name), (path, copy) = write_library(folder, way), write_library(folder, way)
    op = named_op(str(path))
    row = row_of(op, "loop/", Shape(op.axes, (4, 6)))
    members = archive.unpack(row.binary)[1]
    kernel = members.pop(archive.SHARED_LIBRARY)
    texts = {at.replace(copy, name): x.decode().replace(copy, name) for at, x in members.items()}
    Releases(store).publish([replace(row, binary=archive.pack(texts, kernel))])
    return load_dispatch(), name


@pytest.mark.parametrize("way", WAYS)
def test_calls_that_fit_get_the_kernel_and_the_others_get_the_original(tuned, way):
    dispatch, scale, originals = tuned(way)
    calls = [((X, WEIGHT, 2.0), {}), ((X, WEIGHT, 3), {"shift": 0}), ((X,), {"factor": 0.5, "weight": WEIGHT})]
    misfits = [((X, WEIGHT, 2.0), {"shift": 1}), ((X[:3], WEIGHT, 2.0), {}), ((X.double(), WEIGHT, 2.0), {})]
    misfits += [((X.T.contiguous().T, WEIGHT, 2.0), {}), ((X[None], WEIGHT, 2.0), {}), ((X, WEIGHT[:1], 2.0), {})]
    expected = [scale(*given, **named) for given, named in calls + misfits]
    with dispatch.patch_torch():
        for call in (lambda function, *given, **named: function(*given, **named), repeated):
            originals.clear()
            assert_close([call(scale, *given, **named) for given, named in calls + misfits], expected)
            assert len(originals) == len(misfits)
    scale(X, WEIGHT, 2.0)
    assert len(originals) == len(misfits) + 1


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.filterwarnings("ignore:.*an autograd kernel was not registered")
def test_derivatives_stay_the_operators_own(tuned, way):
    dispatch, scale, originals = tuned(way)
    has_rules = way in ("custom_op", "define")

    def derivatives():
        scale(X, WEIGHT, 2.0)  # its route must not serve the calls below
        inputs = X.clone().requires_grad_(), WEIGHT.clone().requires_grad_()
        found = torch.autograd.grad(scale(*inputs, 2.0).square().sum(), inputs)
        if has_rules:
            return found
        with forward_ad.dual_level():
            return *found, forward_ad.unpack_dual(scale(forward_ad.make_dual(X, X), WEIGHT, 2.0)).tangent

    expected = derivatives()
    with dispatch.patch_torch():
        originals.clear()
        assert_close([derivatives(), derivatives()], [expected] * 2)
    assert len(originals) == (0 if has_rules else 4)


def test_tracers_and_autocast_see_into_a_composite_operator(tuned):
    dispatch, scale, originals = tuned("composite")
    with dispatch.patch_torch():
        scale(X, WEIGHT, 2.0)
        assert_close(make_fx(lambda x: scale(x, WEIGHT, 2.0))(X)(X + 1), (X + 1) * WEIGHT * 2)
        with torch.autocast("cpu"):
            scale(X, WEIGHT, 2.0)
    assert len(originals) == 2


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
def test_the_library_may_be_imported_after_the_patch_opens(store, tmp_path, way, mode):
    dispatch, name = published_before_import(store, tmp_path, way)
    with warnings.catch_warnings(action="error"), dispatch.patch_torch(), mode():
        assert name not in sys.modules
        library = importlib.import_module(name)
        assert_close([getattr(torch.ops, name).scale(X, WEIGHT, 2.0) for _ in range(2)], [X * WEIGHT * 2] * 2)
        assert not library.calls
    getattr(torch.ops, name).scale(X, WEIGHT, 2.0)
    assert len(library.calls) == 1


def test_a_librarys_python_kernel_is_still_found_under_a_dispatch_mode(tuned):
    dispatch, scale, _ = tuned("define")
    for scope in (dispatch.patch_torch(), contextlib.nullcontext()):
        with scope, TorchDispatchMode(), no_dispatch():
            found, expected = scale(X, WEIGHT, 2.0, shift=1), X * WEIGHT * 2 + 1
        assert_close(found, expected)


def test_an_op_does_not_serve_a_library_that_has_been_edited(store, tmp_path):
    dispatch, name = published_before_import(store, tmp_path, "define")
    library = tmp_path / f"{name}.py"
    library.write_text(library.read_text().replace("+ shift", "+ 1"))
    importlib.import_module(name)
    with dispatch.patch_torch(), pytest.warns(UserWarning, match="that the op was tuned with"):
        assert_close(getattr(torch.ops, name).scale(X, WEIGHT, 2.0), X * WEIGHT * 2 + 1)


def test_a_kernels_error_reaches_the_caller_after_one_run(tuned, launches):
    dispatch, scale, _ = tuned("define")
    with dispatch.patch_torch():
        scale(X, WEIGHT, 2.0)
        with pytest.raises(KernelError, match="unlucky"):
            scale(X, WEIGHT, 13.0)
        assert len(launches) == 2
        assert_close(scale(X, WEIGHT, 2.0), X * WEIGHT * 2)


def test_calls_from_several_threads_do_not_share_a_kernels_variables(tuned):
    keeping = "static volatile float kept;\n  kept = factor, usleep(200), factor = kept;\n  if (factor"
    dispatch, scale, originals = tuned(
        "define", ("if (factor", keeping), ("<stdexcept>", "<stdexcept>\n#include <unistd.h>")
    )
    factors = [float(each) for each in range(20, 220)]
    with dispatch.patch_torch(), ThreadPoolExecutor(4, initializer=torch.get_num_threads) as pool:
        found = list(pool.map(functools.partial(scale, X, WEIGHT), factors))
    assert_close(found, [X * WEIGHT * each for each in factors])
    assert not originals


def test_an_aten_operator_is_served_with_its_defaults_and_keeps_its_gradient(store, tmp_path, launches):
    dispatch = publish(store, op_in(tmp_path, SOFTPLUS), "loop/", "4x6")
    x = X.clone().requires_grad_()

    def results():
        return softplus(X), softplus(X, beta=2), softplus(X, 1, 0.5), torch.autograd.grad(softplus(x).sum(), x)

    expected = results()
    with dispatch.patch_torch():
        assert_close([results(), repeated(results)], [expected] * 2)
        assert softplus(X.T.contiguous().T).stride() == (1, 4)
    assert len(launches) == 4


def test_an_operator_that_works_in_place_returns_its_argument(store, tmp_path, launches):
    changes = (
        *(("aten::softplus", "aten::sigmoid_"), ('OUTPUTS = {"y": ("rows", "width")}', "OUTPUTS = {}")),
        ('{"x": ("rows", "width")}', '{"x": {"shape": ("rows", "width"), "mutated": True}}'),
        *(('("y", "x"', '("x", "x"'), ("log1pf(expf(x[n]))", "1 / (1 + expf(-x[n]))")),
    )
    dispatch = publish(store, op_in(tmp_path, SOFTPLUS, *changes), "loop/", "4x6")
    leaf = X.clone().requires_grad_()
    with dispatch.patch_torch():
        for call in (lambda function: function(), repeated):
            x = leaf.clone()
            assert call(x.sigmoid_) is x
            assert_close((x, *torch.autograd.grad(x.sum(), leaf)), (X.sigmoid(), X.sigmoid() * (-X).sigmoid()))
    assert len(launches) == 2


def test_a_python_kernel_may_call_the_operator_that_it_replaces(store, tmp_path, launches):
    family = '{"loop": {"function": lambda x: __import__("torch").nn.functional.softplus(x)}}  #'
    dispatch = publish(store, op_in(tmp_path, SOFTPLUS, ('{"loop": {"source"', family)), "loop/", "4x6")
    expected = softplus(X)
    with dispatch.patch_torch():
        assert_close(softplus(X), expected)
    assert len(launches) == 1


def test_numbers_that_torch_wraps_as_tensors_go_to_the_original(store, tmp_path, launches):
    changes = (
        ("aten::softplus", "aten::mul.Tensor"),
        ('{"x": ("rows", "width")}', '{"x": ("rows", "width"), "z": ("rows", "width")}'),
        *(('"x", "rows *', '"x", "z", "rows *'), ("int n)", "float* z, int n)"), ("log1pf(expf(x[n]))", "x[n] * z[n]")),
    )
    dispatch = publish(store, op_in(tmp_path, SOFTPLUS, *changes), "loop/", "4x6")

    def results():
        return X * (X + 1), X * 0.1, X.half() * 3, X.int() * True, torch.tensor(2.0) * 0.1, torch.mul(2, 3)

    expected = results()
    with dispatch.patch_torch():
        assert_close([results(), results()], [expected] * 2)
    assert len(launches) == 2


def test_a_recording_counts_an_op_that_has_no_row(tmp_path):
    op_in(tmp_path, SOFTPLUS)
    with pytest.warns(UserWarning, match="nothing is published"):
        dispatch = load_dispatch(ops=[tmp_path / "op.py"])
    with dispatch.patch_torch(), dispatch.record() as workload:
        for x in (X, X, X, X[0], X.T):
            softplus(x)
    assert [(use.op, use.shape, use.calls) for use in workload.uses] == [("softplus", "4x6", 3)]


def test_a_librarys_operator_may_write_an_argument_and_lack_an_optional_one(store, tmp_path, launches):
    def add(total: torch.Tensor, x: torch.Tensor | None = None) -> None:
        total += 1 if x is None else x

    operator = torch.library.custom_op("replacing_tests::add", add, mutates_args=["total"])
    inputs = '{"y": {"shape": ("rows", "width"), "mutated": True}, "x": {"shape": ("rows", "width"), "optional": True}}'
    changes = (
        *(("aten::softplus", "replacing_tests::add"), ('OUTPUTS = {"y": ("rows", "width")}', "OUTPUTS = {}")),
        *(('{"x": ("rows", "width")}', inputs), ("= log1pf(expf(x[n]))", "+= x ? x[n] : 1")),
    )
    dispatch, total = publish(store, op_in(tmp_path, SOFTPLUS, *changes), "loop/", "4x6"), torch.zeros(4, 6)
    with dispatch.patch_torch():
        assert {operator(total), operator(total, X), repeated(operator, total), repeated(operator, total, X)} == {None}
        operator(total, total)
    assert_close(total, 4 * (1 + X))
    assert len(launches) == 5  # the last is declined before the kernel runs


@pytest.mark.full
def test_an_extension_serves_an_operator_and_is_left_out_of_a_library(store, tmp_path, launches):
    def distance(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return (a - b).square().sum(1)

    operator = torch.library.custom_op("replacing_tests::distance", distance, mutates_args=())
    files = {path.name: path.read_text() for path in (ROOT / "examples/distance").glob("distance*")}
    op = op_in(tmp_path, files, ("INTERFACE = 2", 'INTERFACE = 2\nREPLACES = "replacing_tests::distance"'))
    with publish(store, op, "lanes/LANES=8", "4x6").patch_torch():
        assert_close([operator(X, X + 1) for _ in range(2)], [torch.full((4,), 6.0)] * 2)
    assert len(launches) == 2
    rows = Releases(store).current().rows
    assert list(library_of(rows, rows, "strict").left_out.values()) == ["its kernel is an extension, and needs torch"]
