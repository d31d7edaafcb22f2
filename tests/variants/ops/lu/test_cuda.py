"""What the gate does not show of `warp` and `block`. test_conformance.py puts them through it."""

import pytest
import torch

from benchmarks.counting_build import unchecked
from tests.support.dense import DTYPES
from tests.support.lu import OPS, regular
from tests.support.nvcc import TARGETS, compiled_together, opcodes, spilling
from tests.support.piped_calls import MAIN, assert_cases_pass
from tests.support.programs import SANITIZERS, program
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.build.toolchain import find_cuda_tool
from tuner.variants.load.devices import open_device
from tuner.variants.load.kernel import Kernel
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import get_target

STARTS = {"warp/warps=4": 20, "block/warps=8": 70}  # with an n for each
DEVICES = ["emulator", pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.device])]
pytestmark = pytest.mark.parametrize("variant", STARTS)


def run(name, variant, device, *inputs, **flags):
    op, opened = get_op(name, inputs[0].dtype), open_device(device)
    kernel = Kernel(op, build(recipe_for(op.variant(variant), opened.target)), opened)
    return tuple(x.cpu() for x in kernel(*(x.to(opened.torch_device) for x in inputs), **flags))


@pytest.mark.parametrize("device", DEVICES)
def test_the_first_of_equal_candidates_is_the_pivot(variant, device):
    """The columns of the identity plus a permutation keep every step exact, with many ties and some zero pivots."""
    n = STARTS[variant]
    a = torch.stack([torch.eye(n)[torch.randperm(n)] - torch.eye(n)[torch.randperm(n)] for _ in range(5)])
    found, theirs = run("lu_factor", variant, device, a), torch.linalg.lu_factor_ex(a)
    torch.testing.assert_close(found, tuple(theirs), rtol=0, atol=0)


@pytest.mark.parametrize("device", DEVICES)
def test_subnormal_pivots_give_a_finite_solution_and_a_doubt_only_if_checked(variant, device):
    a, x = regular(2, STARTS[variant]), torch.randn(2, STARTS[variant], 1)
    for checked in (False, True):
        found, info = run("solve", variant, device, a * 2.0**-130, a @ x * 2.0**-130, checked=checked)
        torch.testing.assert_close(found, x, rtol=0, atol=1e-3)
        assert info.tolist() == [-checked] * 2


@pytest.mark.parametrize("device", DEVICES)
def test_pivots_out_of_range_are_reported_and_not_followed(variant, device):
    n = STARTS[variant]
    (lu, pivots), b = torch.linalg.lu_factor(regular(4, n)), torch.randn(4, n, 1)
    expected = torch.linalg.lu_solve(lu, pivots, b)[0]
    pivots[1, 0], pivots[2, -1], pivots[3, 5] = 0, n + 1, -(2**31)
    x, info = run("lu_solve", variant, device, lu, pivots, b)
    torch.testing.assert_close(x[0], expected)
    assert info.tolist() == [0, -1, -1, -1]


@pytest.mark.full
def test_the_gate_passes_with_no_stray_access(variant, tmp_path):
    op = get_op("solve", "float64")
    recipe = unchecked(recipe_for(op.variant(variant), get_target("emulator")))
    command = ["env", "ASAN_OPTIONS=detect_stack_use_after_return=0", program(recipe, MAIN, tmp_path, *SANITIZERS)]
    assert_cases_pass(command, op, list(op.gate.hard_cases(Shape(op.axes, (1, 19, 5)), "strict", torch.device("cpu"))))


@pytest.mark.full
@pytest.mark.parametrize("target", TARGETS)
def test_no_kernel_spills_or_uses_a_generic_address(variant, target, nvcc):
    """`solve` has all the code of `lu_factor` and `inv`, so only one target compiles every op."""
    if not find_cuda_tool("nvdisasm"):
        pytest.skip("needs nvdisasm, which the test extra has")
    names = OPS if target == "sm_90" else ("solve",)
    compiled = compiled_together([get_op(name, dtype).variant(variant) for name in names for dtype in DTYPES], target)
    assert (spilling(compiled), "warning" in compiled.remarks) == ([], False)
    assert {kernel.static_shared_bytes for kernel in compiled.kernels} == {0}  # the constraints count on that
    used = {opcode.partition(".")[0] for code in opcodes(compiled.sass).values() for opcode in code}
    assert used & {"LD", "ST", "SHFL"} == {"SHFL"}
