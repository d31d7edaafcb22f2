"""Triton kernels that have `@triton.autotune`. Without a GPU they run on Triton's interpreter."""

import importlib
import sys

import pytest
import torch

from tests.support.commands import python
from tests.support.op_files import binary_of, gate, op_in, publish, write
from tuner.measure.failures import Unsupported
from tuner.variants.load.devices import open_device
from tuner.variants.load.kernel import Kernel
from tuner.variants.spec.family import has_binary, why_illegal
from tuner.variants.spec.shape import Shape

pytestmark = [pytest.mark.device, pytest.mark.usefixtures("triton")]
SPLIT_K = {
    "op.py": """\
import torch
from split_k import matmul, matmul_kernel

INTERFACE = 2
NAME = "split_k"
AXES = ("m", "n", "k")
VARYING = ("k",)
DTYPES = ("float16",)
INPUTS = {"a": ("m", "k"), "b": ("k", "n")}
OUTPUTS = {"c": {"shape": ("m", "n"), "dtype": "float32"}}


def reference(a, b):
    return a.float() @ b.float()


FAMILIES = {"triton": {"function": matmul, "autotuned": matmul_kernel}}
""",
    "split_k.py": """\
import torch
import triton
import triton.language as tl


def whole_tiles(configs, named, **keywords):
    return [each for each in configs if named["k"] % each.kwargs["TILE"] == 0]


@triton.autotune(
    [triton.Config({"TILE": tile}, num_warps=2) for tile in (16, 32, 64)],
    key=["k"],
    prune_configs_by={"early_config_prune": whole_tiles},
    reset_to_zero=["c"],
)
@triton.heuristics({"SIDE": lambda named: 16})
@triton.jit
def matmul_kernel(a, b, c, k, TILE: tl.constexpr, SIDE: tl.constexpr):
    side, depth = tl.arange(0, SIDE), tl.program_id(0) * TILE + tl.arange(0, TILE)
    left, right = tl.load(a + side[:, None] * k + depth[None, :]), tl.load(b + depth[:, None] * SIDE + side[None, :])
    tl.atomic_add(c + side[:, None] * SIDE + side[None, :], tl.dot(left, right))


def matmul(a, b):
    c = torch.empty(16, 16, device=a.device)
    matmul_kernel[lambda meta: (len(b) // meta["TILE"],)](a, b, c, len(b))
    return c
""",
}
TILE_32 = "triton/TILE=32,num_stages=3,num_warps=2"


def tiles_at(op, k):
    legal = op.legal(Shape.parse(op.axes, f"16x16x{k}"), open_device("auto").target)
    return [variant.params["TILE"] for variant in legal if has_binary(variant)]


def test_the_configs_are_the_variants_and_pruning_decides_which_are_legal(tmp_path):
    op = op_in(tmp_path, SPLIT_K)
    assert [tiles_at(op, k) for k in (128, 96, 48, 40)] == [[16, 32, 64], [16, 32], [16], []]


def test_a_perf_model_narrows_the_search(tmp_path):
    model = '"perf_model": lambda TILE, **rest: -TILE, "top_k": 1, "early_config_prune"'
    op = op_in(tmp_path, SPLIT_K, ('"early_config_prune"', model))
    assert [tiles_at(op, k) for k in (128, 96)] == [[64], [32]]


def test_reset_to_zero_is_applied_although_there_is_one_config(tmp_path):
    finding = gate(op_in(tmp_path, SPLIT_K), TILE_32, "16x16x64", "auto")
    assert finding.ok, finding.message
    assert not gate(op_in(tmp_path, SPLIT_K, ('reset_to_zero=["c"],', "")), TILE_32, "16x16x64", "auto").ok


def test_a_launcher_that_does_not_launch_the_kernel_has_no_variants(tmp_path):
    op = op_in(tmp_path, SPLIT_K, ('"function": matmul', '"function": reference'))
    why = why_illegal(op.variant(TILE_32), Shape.parse(op.axes, "16x16x64"), open_device("auto").target)
    assert why == "the function does not launch the autotuned kernel"


@pytest.mark.skipif(torch.cuda.is_available(), reason="the row is made for the CPU")
@pytest.mark.parametrize("reads_values", [False, True])
def test_a_config_never_runs_at_a_size_where_it_is_pruned(tmp_path, store, reads_values):
    """If the launcher reads its tensors, the pruning cannot be known in advance, and is applied in the call."""
    changes = [("    c = torch.empty(", "    float(a.sum())\n    c = torch.empty(")] if reads_values else []
    dispatch = publish(store, op_in(tmp_path, SPLIT_K, *changes), TILE_32, "16x16x64")
    matches = [dispatch.select("split_k", m=16, n=16, k=k).match for k in (96, 80)]
    assert matches == ["nearest", "nearest" if reads_values else "fallback"]
    for k in (96, 80):
        assert dispatch.call("split_k", torch.ones(16, k).half(), torch.ones(k, 16).half()).unique() == k


def test_the_kernel_of_an_installed_module_is_left_as_it_was(tmp_path, monkeypatch):
    write(tmp_path / "site", SPLIT_K)
    monkeypatch.syspath_prepend(tmp_path / "site")
    theirs = importlib.import_module("split_k").matmul_kernel
    monkeypatch.setitem(sys.modules, "split_k", sys.modules.pop("split_k"))  # so that it is removed afterwards
    before, device = dict(vars(theirs)), open_device("auto")
    op = op_in(tmp_path / "ops", {"op.py": SPLIT_K["op.py"]})
    assert op.file.value["matmul_kernel"] is theirs
    kernels = [Kernel(op, binary_of(op, TILE_32.replace("32", tile), "auto"), device) for tile in ("32", "64")]
    ones = torch.ones(64, 16, dtype=torch.float16, device=device.torch_device)
    assert [kernel(ones.T, ones).unique() for kernel in kernels] == [64, 64]
    copies = [kernel.contents.function.__globals__["matmul_kernel"] for kernel in kernels]
    assert [each.best_config.kwargs for each in copies] == [{"TILE": 32}, {"TILE": 64}]
    assert (vars(theirs), len(theirs.configs), theirs.cache) == (before, 3, {})


def test_pruning_makes_no_context_on_a_gpu(tmp_path):
    """Here torch believes in a GPU, so making a context raises if there is none."""
    code = """
import sys, torch
from tuner.variants.ops.registry import named_op
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import get_target
op = named_op(sys.argv[1])
torch.cuda.is_available = lambda: True
legal = op.legal(Shape.parse(op.axes, "16x16x48"), get_target("sm_90"))
print([each.params["TILE"] for each in legal if each.family == "triton"], torch.cuda.is_initialized())
"""
    assert python(code, write(tmp_path, SPLIT_K)) == "[16] False"


@pytest.mark.gpu
@pytest.mark.parametrize("config", ["TILE=16,num_stages=3", "TILE=2048,num_stages=3"], ids=["assertion", "memory"])
def test_a_config_that_does_not_compile_for_a_real_gpu_spares_the_worker(tmp_path, config):
    changes = ("(16, 32, 64)", "(16, 2048)"), ("    side, depth", "    tl.static_assert(TILE > 16)\n    side, depth")
    wide = ("lambda named: 16", "lambda named: 64")
    finding = gate(op_in(tmp_path, SPLIT_K, *changes, wide), f"triton/{config},num_warps=2", "16x16x2048", "auto")
    assert isinstance(finding, Unsupported), finding
