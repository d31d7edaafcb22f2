"""A new torch may drop or change any private name. That must cost only time."""

import ast
import functools
import json
import random
import re
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch.overrides import BaseTorchFunctionMode

from tests.support.commands import ROOT, run
from tests.support.dense import serving_row
from tests.support.emulated_gpu import STREAM, EmulatedGpu
from tests.support.hidden_torch import hidden
from tests.support.interface_2 import add_rows
from tests.support.matmul_flags import MATMUL_FLAGS
from tests.support.own_ops import own_op, row_of
from tests.support.parts import CHOLESKY, WARP, binary_of, launched, row_for, spd
from tests.support.queued_gpu import QueuedDriver, QueuedGpu
from tuner.measure.device_time import DeviceClock
from tuner.store.releases import Releases
from tuner.variants.load.kernel import Kernel
from tuner.variants.spec import private_torch, torch_fallbacks
from tuner.variants.spec.shape import Shape

NAMES = list(private_torch.FOUND)
MODULE = ROOT / "variants/spec/private_torch.py"
PRIVATE_TEXT = re.compile(r"torch(\.\w+)*\._[A-Za-z][\w.]*|_(dynamo|cuda)_\w+")
# torch.func has no public way into an operator's derivatives, so without these names it uses torch's operators.
IN_TRANSFORMS = {"func_grad", "func_forward"}
LEFT_TO_TORCH = {
    "torch.autograd.function._SingleLevelFunction": IN_TRANSFORMS,
    "torch._functorch.utils.enable_single_level_autograd_function": IN_TRANSFORMS,
    "torch._C._is_fwd_grad_enabled": {"func_forward"},
    "torch.autograd.forward_ad._set_fwd_grad_enabled": {"func_forward"},
}


@pytest.fixture
def outcomes(store, tmp_path):
    """Runs every program of hidden_torch.py once for each list of names, and first with none hidden."""
    scaled, mutating = own_op(tmp_path / "scaled"), add_rows(tmp_path / "add_rows")
    own = [
        replace(row_of(op, variant, Shape.parse(op.axes, shape)), time_us=1.0)
        for op, variant, shape in ((scaled, "whole/order=left", "5x3"), (mutating, "loop/STEP=1", "5x3x7"))
    ]
    cholesky = row_for("1x8", serves='{"batch": [1, 1000], "n": [1, 64]}', time_us=1.0)
    Releases(store).publish([cholesky, replace(serving_row("cholesky_backward", torch.float32), time_us=1.0), *own])

    def run_cases(cases, **settings):
        command = [sys.executable, "-m", "tests.support.hidden_torch", json.dumps({"cases": [[], *cases], **settings})]
        usual, *found = map(json.loads, run(command).stdout.splitlines())
        for names, outcome in zip([[], *cases], [usual, *found], strict=True):
            assert not outcome["wrong"], f"without {names}:\n" + "\n".join(outcome["wrong"].values())
        without_kernels = {name for name, ops in usual["kernels"].items() if not ops}
        assert without_kernels == {"forward_mode_upper", "jit_trace"} & usual["kernels"].keys()
        assert usual["kernels"]["patched_backward"] == ["cholesky", "cholesky_backward"]
        return usual, found

    return run_cases


def assert_our_kernels_run(names, outcome, usual):
    assert set(outcome["unused"]) >= set(names)
    excused = set().union(*(LEFT_TO_TORCH.get(name, ()) for name in names))
    if {"torch._C._dispatch_keys", "torch._C._len_torch_dispatch_stack"} <= set(names):
        excused.add("patched_backward")  # nothing rules out a dispatch mode, which needs torch's own Autograd kernel
    lost = {program for program, ops in usual["kernels"].items() if set(ops) - set(outcome["kernels"][program])}
    assert lost == excused, f"without {names}"


def test_this_torch_has_every_private_name():
    """If this fails after an upgrade of torch, calls have become slower, and private_torch.py needs the new name."""
    assert len(NAMES) > 30
    assert [name for name in NAMES if not private_torch.FOUND[name]] == []


def test_one_name_hidden_and_then_all_at_once(outcomes):
    cases = [[random.Random(0).choice(NAMES)], NAMES]
    usual, found = outcomes(cases)
    for names, outcome in zip(cases, found, strict=True):
        assert_our_kernels_run(names, outcome, usual)


@pytest.mark.full
def test_with_no_way_below_autograd_our_operator_calls_torch(outcomes):
    _, (outcome,) = outcomes([["torch._C._AutoDispatchBelowAutograd", "torch.ExcludeDispatchKeyGuard"]], compiles=True)
    assert (outcome["kernels"]["plain"], outcome["kernels"]["func_grad"]) == (["cholesky"], [])


@pytest.mark.full
def test_each_name_hidden_in_turn(outcomes):
    cases = [*([name] for name in NAMES), NAMES]
    usual, found = outcomes(cases, compiles=True)
    for names, outcome in zip(cases, found, strict=True):
        assert_our_kernels_run(names, outcome, usual)


@pytest.mark.full
def test_names_that_take_other_arguments_now(outcomes):
    untried = "_SingleLevelFunction|_destroy|_get_blas|_version$|raw_repr|_compiled_autograd_key"
    names = [name for name in NAMES if not re.search(untried, name)]
    _, (outcome,) = outcomes([names], keep_name=True, compiles=True)
    only_arguments = {name for name in names if re.search("DispatchKey|_Frame", name)}  # tried through other names
    assert set(outcome["unused"]) >= set(names) - only_arguments


def test_a_gpu_without_torchs_bindings():
    class PublicOnly(EmulatedGpu):
        bindings = SimpleNamespace()

    gpu, a = PublicOnly(1), spd(2, 8)
    kernel = Kernel(CHOLESKY, binary_of(WARP, "emulator"), gpu)
    gpu.cuda.calls.clear()
    torch.testing.assert_close(kernel(a)[0], torch.linalg.cholesky(a))
    assert (gpu.cuda.calls, launched(kernel)[1]) == (["enter 1", "leave"], STREAM)


def test_without_fake_tensors_no_launcher_is_run_on_null_pointers(monkeypatch):
    monkeypatch.setattr(private_torch, "FOUND", {})
    with private_torch.tensors_without_data(), pytest.raises(RuntimeError):
        torch.empty(3).data_ptr()
    missing = hidden(["torch._subclasses.fake_tensor.FakeTensorMode"])
    with missing, pytest.raises(NotImplementedError), private_torch.tensors_without_data():
        pytest.fail("the block ran")


def test_there_is_no_device_time_without_a_kernel_that_waits(monkeypatch):
    assert DeviceClock(QueuedGpu()).time_us(lambda: QueuedGpu.cuda.launch(20, 5)) is not None
    monkeypatch.delattr(QueuedDriver, "_sleep")
    assert DeviceClock(QueuedGpu()).time_us(lambda: QueuedGpu.cuda.launch(20, 5)) is None


@pytest.mark.parametrize("way", [private_torch, torch_fallbacks])
def test_the_checks_of_a_kernel_still_see_misconduct(way):
    x, y = torch.ones(3), torch.ones(3)
    were_written = way.watch_for_writes([x, y])
    assert not were_written()
    y.add_(1).sub_(1)
    assert were_written()
    is_lazy_zeros = way.is_lazy_zeros if way is private_torch else way.has_no_memory
    assert list(map(is_lazy_zeros, (torch._efficientzerotensor(3), x, x[:0]))) == [True, False, False]
    shares = way.may_share_memory if way is private_torch else way.shares_memory
    assert (shares(x[1:], x[:1]), shares(x, y)) == (True, False)
    before = way.function_modes()
    with BaseTorchFunctionMode():
        assert way.function_modes() != before


@pytest.mark.parametrize("setting", ["no reduced reductions", "no split-k", "cublaslt"])
def test_both_ways_read_the_same_settings_for_products(setting):
    before = torch_fallbacks.product_settings()
    with MATMUL_FLAGS[setting]():
        assert before != torch_fallbacks.product_settings() == private_torch.product_settings()


def is_private(name):
    return bool(re.fullmatch(r"_[A-Za-z]\w*", name))


@functools.cache
def torchs_private_members():
    owners = [torch, torch._C, torch._C._dynamo.guards, torch.Tensor, torch.UntypedStorage, torch.nn.Module()]
    owners += [torch.library.Library, torch.ops.aten.add.Tensor, torch.autograd.forward_ad, torch.autograd.Function]
    owners += [torch.cuda, torch.cuda.Stream, torch.cuda.Event, torch.cuda.CUDAGraph]
    return {name for owner in owners for name in dir(owner) if is_private(name)} | {"raw_repr"}


def private_uses(source):
    """The private names of torch's in the source: imported, reached from an import, or members of torch's objects."""
    nodes, members = list(ast.walk(ast.parse(source))), torchs_private_members()
    from_torch, found = set(), set()
    pieces = {id(piece) for node in nodes if isinstance(node, ast.JoinedStr) for piece in node.values}
    for node in nodes:
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            parts = f"{getattr(node, 'module', None) or ''}.{alias.name}".strip(".").split(".")
            if parts[0] == "torch":
                from_torch.add(alias.asname or alias.name.partition(".")[0])
                found.update(filter(is_private, parts))
    for node in nodes:
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "cls"):
            is_torchs = re.match(r"\w*", ast.unparse(node))[0] in from_torch
            if node.attr in members or (is_private(node.attr) and is_torchs) or node.attr.startswith("_cuda_"):
                found.add(node.attr)
        text = node.value if isinstance(node, ast.Constant) and id(node) not in pieces else None
        if isinstance(text, str) and (text in members or PRIVATE_TEXT.fullmatch(text)):
            found.add(text)
    return found


def test_no_other_module_uses_a_private_name():
    paths = [path for folder in ("variants", "tuner", "store", "service") for path in (ROOT / folder).rglob("*.py")]
    assert len(paths) > 200
    uses = {str(path): private_uses(path.read_text()) for path in paths if path.resolve() != MODULE.resolve()}
    assert {path: names for path, names in uses.items() if names} == {}


def test_that_module_has_no_name_that_the_tests_above_do_not_hide():
    hidden_later = {"torch._subclasses.fake_tensor.FakeTensorMode", "torch._functorch.config.patch"}
    bindings = {"_C", "_sleep", "_cuda_getCurrentRawStream", "_cuda_exchangeDevice", "_cuda_maybeExchangeDevice"}
    read_directly = {"_current_level", "_version"}  # each is also in NAMES
    assert private_uses(MODULE.read_text()) - set(NAMES) == hidden_later | bindings | read_directly


@pytest.mark.parametrize(
    "source",
    [
        "import torch._dynamo",
        "from torch._C import DispatchKey",
        "from torch.autograd.function import _SingleLevelFunction as Function",
        "import torch; torch.ops.aten._not_there_yet()",
        "from torch.autograd import forward_ad as ad; ad._new_level",
        "def f(x): return x._version",
        "libraries.pop()._destroy()",
        "getattr(x, '_is_view')()",
        "importlib.import_module('torch._dynamo.config')",
        "vars(f)['_dynamo_marked_constant'] = True",
    ],
)
def test_the_check_finds_each_way_to_use_one(source):
    assert private_uses(source)
