"""A user's kernel is served only under conditions that it was checked for, whichever release published its row."""

import ctypes
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch

from tests.support.commands import python
from tests.support.emulated_gpu import STREAM, EmulatedGpu
from tests.support.op_files import binary_of, evaluator_of, gate, op_in, write
from tests.support.own_ops import row_of
from tuner import load_dispatch
from tuner.runtime.lookup import Lookup, checked_conditions
from tuner.store.releases import Releases
from tuner.store.rows import Serves
from tuner.variants.errors import InputError
from tuner.variants.load.devices import Device
from tuner.variants.load.kernel import Kernel
from tuner.variants.spec.shape import Shape

OP = """\
import torch
INTERFACE, NAME, AXES, VARYING = 2, "combine", ("n",), ("n",)
INPUTS, OUTPUTS = {"x": ("n",), "w": ("n",), "scale": float}, {"y": ("n",)}
KEPT = {}
def example(n):
    return torch.randn(n), torch.randn(n), 0.5
def reference(x, w, scale):
    return x * w * scale
def kernel(x, w, scale):
    pass
    return scale * w * x
FAMILIES = {
    "native": {"source": "k.cpp", "entry": "k", "arguments": ("y", "x", "w", "scale", "n")},
    "python": {"function": kernel},
}
"""
SOURCE = """\
#include <omp.h>
#include <unistd.h>
void k(float* y, float* x, float* w, float scale, long n) {
  for (long i = 0; i < n; ++i) y[i] = x[i] * w[i] * scale;
}
"""
LOOP = "  for (long i = 0; i < n; ++i) y[i] = x[i] * w[i] * scale;"
TWO_PARTS = """
#pragma omp parallel
  if (const long part = omp_get_thread_num(); part < 2)
    for (long i = n * part / 2; i < n * (part + 1) / 2; ++i) y[i] = x[i] * w[i] * scale;"""
WHOLE_LINES = "  w = (float*)((long)w / 64 * 64);\n" + LOOP
RESTORES = (
    "  for (long i = 0; i < n; ++i) { volatile float* p = x + i; *p = -*p; y[i] = -*p * w[i] * scale; *p = -*p; }"
)


@pytest.fixture(autouse=True)
def _two_threads():
    torch.set_num_threads(2)
    yield
    torch.set_default_dtype(torch.float32)


def native(folder, body, *changes):
    return op_in(folder, {"op.py": OP, "k.cpp": SOURCE}, (LOOP, body), *changes)


def function(folder, line, *changes):
    return op_in(folder, {"op.py": f"{OP}# {folder}\n", "k.cpp": SOURCE}, ("    pass", f"    {line}"), *changes)


def row(op, variant, *, earlier=True, shape="64"):
    made = replace(row_of(op, variant, Shape.parse(op.axes, shape)), time_us=1.0)
    checked = {} if earlier else checked_conditions(op, made.threads)
    return replace(made, serves=Serves(made.serves | checked))


def served(store, op, variant, **options):
    Releases(store).publish([row(op, variant, **options)])
    return load_dispatch()


def assert_right(dispatch, x=None, w=None, scale=0.5):
    x, w = (torch.randn(64, dtype=torch.float32) if each is None else each for each in (x, w))
    torch.testing.assert_close(dispatch.call("combine", x, w, scale), x * w * scale)


def kept_by(op, device=None):
    return Kernel(op, binary_of(op, "python"), device or Device()).contents.function.__globals__["KEPT"]


@pytest.mark.parametrize(
    ("body", "said"),
    [(TWO_PARTS, "with threads=1"), (WHOLE_LINES, "aligned to only 16 bytes"), (RESTORES, "put it back")],
    ids=["threads", "alignment", "writes"],
)
def test_the_gate_rejects_a_native_kernel_and_its_earlier_row_stays_right(tmp_path, store, body, said):
    op = native(tmp_path, body)
    assert said in gate(op, "native", "64").message
    dispatch, x = served(store, op, "native"), torch.randn(68)
    for threads in (2, 1, 3):
        torch.set_num_threads(threads)
        assert dispatch.select("combine", n=64).match == (
            "exact" if threads == 2 else "fallback" if body is TWO_PARTS else "nearest"
        )
        assert_right(dispatch, w=x[4:])
        assert_right(dispatch, x[:64], x[:64])


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("x = x * (torch.get_num_threads() < 4)", "with threads=4"),
        ("x = x * (x.data_ptr() % 32 == w.data_ptr() % 32)", "input 1 aligned"),
        ("import threading; x = x * (threading.current_thread() is threading.main_thread())", "another thread"),
        ("scale = abs(scale)", "scale=-0.5"),
        ("scale = scale or 1", "scale=0.0"),
        ("scale = min(scale, 8)", "scale=50.0"),
    ],
)
def test_the_gate_tries_the_worst_case(tmp_path, line, said):
    assert said in gate(function(tmp_path, line), "python", "64").message


def test_a_scalar_that_the_reference_or_the_kernel_refuses_is_not_held_against_it(tmp_path):
    assert gate(function(tmp_path, "assert scale > 0"), "python", "64").ok
    refusing = ("    return x * w", "    assert scale > 0\n    return x * w")
    assert gate(function(tmp_path, "scale = abs(scale) or 1", refusing), "python", "64").ok


def test_the_ends_of_a_range_are_checked_with_other_threads(tmp_path):
    op = function(tmp_path, "x = x * (len(x) >= 16 * torch.get_num_threads())")
    evaluator, binary = evaluator_of(op, "64"), binary_of(op, "python")
    assert evaluator.gate(binary).ok
    assert "at 32 with threads=4" in evaluator.check_range(binary, Shape.parse(op.axes, "32")).message


def test_a_checked_row_serves_the_thread_counts_and_alignment_that_the_gate_tried(tmp_path, store):
    op = function(tmp_path, "KEPT.setdefault('seen', set()).add((torch.get_num_threads(), x.data_ptr() % 64))")
    assert gate(op, "python", "64").ok
    tried, dispatch = kept_by(op).pop("seen"), served(store, op, "python", earlier=False)
    for threads in range(1, 7):
        torch.set_num_threads(threads)
        assert_right(dispatch, torch.randn(68)[4:])
    assert kept_by(op)["seen"] == {(threads, 16) for threads in (1, 2, 3, 4)}
    assert {threads for threads, _ in tried} == {1, 2, 3, 4}


def test_an_earlier_row_that_starts_no_threads_serves_any_number(tmp_path, store, launches):
    """The native kernel is right only if it is told the number that it was checked with."""
    serial = native(tmp_path / "serial", f"  scale *= omp_get_max_threads() == 2;\n{LOOP}")
    dispatches = [served(store, serial, "native")]
    Releases(store).publish([row(op_in(tmp_path, {"op.py": OP, "k.cpp": SOURCE}), "python")])
    dispatches.append(load_dispatch())
    for threads in (1, 5):
        torch.set_num_threads(threads)
        for dispatch in dispatches:
            assert_right(dispatch)
        assert torch.get_num_threads() == threads
    assert len(launches) == 4


@pytest.mark.full
@pytest.mark.parametrize("setting", ["OMP_THREAD_LIMIT=1", "OMP_DYNAMIC=true"])
def test_openmp_cannot_give_a_smaller_team_than_was_checked(tmp_path, store, monkeypatch, setting):
    served(store, native(tmp_path, TWO_PARTS), "native")
    monkeypatch.setenv(*setting.split("="))
    code = """
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # a dynamic team then has one thread
import torch, tuner
torch.set_num_threads(2)
x = torch.randn(64)
print(torch.equal(tuner.load_dispatch().call("combine", x, x, 1.0), x * x))
"""
    assert python(code) == "True"


def test_two_threads_run_a_native_kernel_at_once_with_a_workspace_each(tmp_path, store):
    """Each call fills the workspace, and then waits until the other has too. The scale is the address of a counter."""
    body = """  static float kept[64];
  for (long i = 0; i < n; ++i) kept[i] = x[i] * w[i];
  int* arrived = (int*)(long)scale;
  __atomic_add_fetch(arrived, 1, __ATOMIC_SEQ_CST);
  for (int wait = 0; wait < 60000 && __atomic_load_n(arrived, __ATOMIC_SEQ_CST) < 2; ++wait) usleep(1000);
  for (long i = 0; i < n; ++i) y[i] = kept[i] * *arrived;"""
    dispatch = served(store, native(tmp_path, body, ("float scale", "double scale")), "native")
    arrived, inputs, w = ctypes.c_int(), torch.randn(2, 64), torch.ones(64)
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda x: dispatch.call("combine", x, w, ctypes.addressof(arrived)), inputs))
    torch.testing.assert_close(torch.stack(results), 2 * inputs)


def test_two_threads_take_turns_in_a_function(tmp_path, store):
    """The first call gives the second every chance to overwrite its workspace."""
    op = function(tmp_path, "KEPT['x'] = x; KEPT.pop('meanwhile', int)(); x = KEPT['x']")
    dispatch, inputs = served(store, op, "python"), torch.randn(2, 64)
    other = threading.Thread(target=dispatch.call, args=("combine", inputs[1], torch.ones(64), 1.0))
    kept_by(op)["meanwhile"] = lambda: (other.start(), other.join(0.3))
    assert_right(dispatch, inputs[0])
    other.join()
    assert torch.equal(kept_by(op)["x"], inputs[1])


def test_a_call_on_another_stream_waits_for_the_call_before(tmp_path):
    gpu, x = EmulatedGpu(), torch.ones(64)
    op, cuda = function(tmp_path, "pass", ('"combine"', '"streamed"')), gpu.cuda
    plan, side = Kernel(op, binary_of(op, "python"), gpu).plan(x, x), cuda.Stream(0)
    cuda.calls.clear()
    for stream in (cuda.current, cuda.current, side, side, cuda.current):
        with cuda.stream(stream):
            plan(x, x, 1.0)
    waits = [(each[0], each[2]) for each in cuda.calls if "waits for" in each]
    assert waits == [(side.cuda_stream, STREAM), (STREAM, side.cuda_stream)]


def test_a_row_does_not_serve_another_model_of_gpu(tmp_path):
    op, gpu = function(tmp_path, "pass"), EmulatedGpu()
    theirs = replace(row(op, "python"), device="cuda", device_name="Another", threads=0, target=gpu.target.name)
    choice, kernel = Lookup([theirs], "strict")(op, Shape.parse(op.axes, "64"), gpu)
    assert (kernel, choice.reason.endswith("was not checked on Emulated GPU")) == (None, True)


def test_a_function_sees_no_mode_of_the_program(tmp_path, store, launches):
    line = "x = KEPT.setdefault('x', torch.empty(64)).copy_(torch.from_dlpack(x))"
    dispatch = served(store, function(tmp_path, line), "python")
    with torch.inference_mode():
        assert_right(dispatch)
    assert_right(dispatch)
    with torch.no_grad():
        assert_right(dispatch, torch.nn.Parameter(torch.randn(64)))
    assert len(launches) == 3


def test_a_function_updates_an_inference_tensor(tmp_path, store):
    mutated = ('"w": ("n",)', '"w": {"shape": ("n",), "mutated": True}')
    dispatch = served(store, function(tmp_path, "w += 1", mutated), "python")
    with torch.inference_mode():
        w = torch.zeros(80)
        dispatch.call("combine", torch.ones(64), w[16:], 1.0)
    assert w.tolist() == [0] * 16 + [1] * 64


def test_the_reference_runs_under_settings_that_a_function_was_not_checked_under(tmp_path, store):
    op = function(tmp_path, "x = KEPT['x'] = torch.empty(64).copy_(x)")
    dispatch = served(store, op, "python")
    torch.set_default_dtype(torch.bfloat16)
    assert_right(dispatch)
    torch.set_default_dtype(torch.float32)
    matmul = torch.backends.mkldnn.matmul
    usual, matmul.fp32_precision = matmul.fp32_precision, "bf16"
    try:
        assert_right(dispatch)
    finally:
        matmul.fp32_precision = usual
    assert not kept_by(op)
    assert_right(dispatch)
    assert kept_by(op)


def test_a_stride_along_a_size_of_one_is_the_usual_one(tmp_path, store):
    dispatch = served(store, function(tmp_path, "scale *= x.stride(0)"), "python", shape="1")
    assert_right(dispatch, torch.ones(8)[::8], torch.ones(1))


def test_a_result_is_never_an_input(tmp_path, store):
    dispatch, x = served(store, function(tmp_path, "if scale == 1: return x"), "python"), torch.randn(64)
    assert dispatch.call("combine", x, torch.ones(64), 1.0).data_ptr() != x.data_ptr()


@pytest.mark.parametrize(
    "changes",
    [
        [("return x * w * scale", "return (x * w * scale).abs().sign() + 1")],
        [
            ("return x * w * scale", "return (x * w * scale).softmax(0)"),
            ("randn(n), torch.randn", "ones(n), torch.ones"),
        ],
    ],
    ids=["any inputs", "one example"],
)
def test_an_op_that_a_constant_would_pass_is_refused(tmp_path, changes):
    with pytest.raises(InputError, match=r"reference gives one fixed output for every input at 64.*define example"):
        evaluator_of(function(tmp_path, "pass", *changes), "64")


LIBRARY = {
    "op.py": """\
from doubling.api import through_api, through_bound_method
from doubling.kernels import double, double_kernel
INTERFACE, NAME, AXES = 2, "double", ("n",)
INPUTS, OUTPUTS = {"x": ("n",)}, {"y": ("n",)}
def reference(x):
    return 2 * x
FAMILIES = {
    "direct": {"function": double, "autotuned": double_kernel},
    "api": {"function": lambda x: through_api(x), "autotuned": double_kernel},
    "bound": {"function": lambda x: through_bound_method(x), "autotuned": double_kernel},
    "undeclared": {"function": through_api},
}
""",
    "site/doubling/__init__.py": "",
    "site/doubling/api.py": """\
from doubling.kernels import double, double_kernel
def through_api(x):
    return double(x)
def through_bound_method(x, run=double_kernel.fn.run):
    y = x.clone()
    run(x, y, len(x), FACTOR=2, grid=(1,), warmup=False)
    return y
""",
    "site/doubling/kernels.py": """\
import torch, triton, triton.language as tl
LATER_IS_FASTER = iter(range(0, -1000, -1))
@triton.autotune(
    [triton.Config({"FACTOR": 2}), triton.Config({"FACTOR": 3})],
    key=["n"],
    do_bench=lambda call, quantiles: [next(LATER_IS_FASTER)],
)
@triton.jit
def double_kernel(x, y, n, FACTOR: tl.constexpr):
    i = tl.arange(0, 64)
    tl.store(y + i, tl.load(x + i, i < n) * FACTOR, i < n)
def double(x):
    y = torch.empty_like(x)
    double_kernel[(1,)](x, y, len(x))
    return y
""",
}
CONFIG = "FACTOR={},num_stages=3,num_warps=4".format
on_the_interpreter = pytest.mark.skipif(torch.cuda.is_available(), reason="the kernels are for the CPU")


@pytest.fixture
def installed(tmp_path, monkeypatch, triton):
    """Makes the op of an installed Triton kernel, for which Triton's own tuner chooses the config that is wrong."""

    def op_with(*changes):
        write(tmp_path, LIBRARY, *changes)
        monkeypatch.syspath_prepend(tmp_path / "site")
        return op_in(tmp_path, {"op.py": f"{(tmp_path / 'op.py').read_text()}# {tmp_path}\n"})

    yield op_with
    for name in ("doubling", "doubling.api", "doubling.kernels"):
        del sys.modules[name]


@on_the_interpreter
def test_a_config_runs_through_any_module_or_its_trial_fails(installed):
    op = installed()
    evaluator = evaluator_of(op, "50")
    variants = (f"api/{CONFIG(2)}", f"api/{CONFIG(3)}", "undeclared", f"bound/{CONFIG(3)}")
    findings = [evaluator.gate(binary_of(op, each)) for each in variants]
    assert [each.outcome for each in findings] == ["ok", "wrong", "ok", "launch_error"]
    assert "did not launch the kernel with this config" in findings[-1].message
    assert op.file.value["double"](torch.ones(5)).tolist() == [3] * 5  # the program's own calls are Triton's to tune


@on_the_interpreter
@pytest.mark.parametrize("mutates", [False, True])
def test_an_earlier_row_whose_config_never_ran_goes_to_the_reference(installed, store, mutates):
    changes = [
        ('{"x": ("n",)}', '{"x": {"shape": ("n",), "mutated": True}}'),
        ("return 2 * x", "return 2 * x.add_(1)"),
        ("    return double(x)", "    return double(x.add_(1))"),
    ]
    dispatch = served(store, installed(*changes if mutates else ()), f"api/{CONFIG(3)}", shape="50")
    for _ in range(2):
        x = torch.ones(50)
        assert (dispatch.call("double", x).unique(), x.unique()) == ((4, 2) if mutates else (2, 1))
