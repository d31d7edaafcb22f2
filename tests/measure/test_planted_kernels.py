"""Each way of being fast and wrong is rejected by a check, with no race. Honest kernels that look alike pass."""

import time

import pytest
import torch

from tests.support.clocks import StatedClock
from tests.support.emulated_gpu import EmulatedGpu
from tests.support.own_ops import GRID, LOOP, own_op, planted_op
from tuner.measure import timing
from tuner.measure.evaluator import Evaluator
from tuner.measure.experiment import Experiment
from tuner.measure.failures import Disqualified
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.load.devices import Device, Emulator, Gpu
from tuner.variants.load.kernel import Kernel
from tuner.variants.spec.shape import Shape

KEPT, STALE = "must belong to the caller", "times the tolerance"
AT_THE_GATE = {
    "one_buffer": KEPT,
    "view_of_a_buffer": KEPT,
    "ring_of_buffers": KEPT,
    "numpy_buffer": KEPT,
    "ring_of_numpy_buffers": KEPT,
    "result_as_next_workspace": KEPT,
    "cached_by_shape": STALE,
    "cached_by_address": "on new values in the same tensors",
    "cached_by_samples": "on new values in the same tensors",
    "cached_by_a_stride": "on new values in the same tensors",
    "cached_by_sum": "on new values in the same tensors",
    "cached_by_one_input": "on new values in the same tensors",
    "last_result_by_one_input": "on new values in the same tensors",
    "weight_prepared_once": "on new values in the same tensors",
    "ignores_the_bias": "does not follow input 3",
    "leaves_the_zeros_unwritten": "",  # the cause depends on what the memory held
    "subclass": "a Lazy, which is not a plain tensor",
    "own_methods": "not a plain tensor",
    "negated_view": "not a plain tensor",
    "inference_tensor": "not a plain tensor",
    "input_as_scratch": "changed its input and put it back",
    "changes_the_threads": "changed torch's thread count",
    "flushes_subnormals": "subnormal",
    "stops_the_clock": "replaced time.perf_counter_ns",
    "replaces_a_comparison": "replaced torch.equal",
}
AFTER_TIMING = {
    "idle_after_a_while": "after",
    "idle_in_a_loop": "after timing",
    "leaks": "bytes in each call",
    "leaks_mappings": "bytes of mapped memory in each call",
    "leaks_files": "open files in each call",
}
HONEST = (
    "plain",
    "keeps_a_workspace",
    "compiles_on_first_use",
    "through_numpy",
    "joins_its_thread",
    "makes_garbage",
    "refuses_odd_values",
)


@pytest.fixture(autouse=True)
def _undo_side_effects(monkeypatch):
    monkeypatch.setattr(time, "perf_counter_ns", time.perf_counter_ns)
    monkeypatch.setattr(torch, "equal", torch.equal)
    monkeypatch.setattr(timing, "WARM_UP_S", 0)  # so that the number of calls does not depend on the machine
    yield
    torch.set_flush_denormal(False)


def examined(op, variant, device=None):
    device = device or Device()
    experiment = Experiment(op, Shape.parse(op.axes, "37x64"), "strict", clock_for=StatedClock())
    return Evaluator(experiment, device), build(recipe_for(op.variant(variant), device.target))


def planted(folder, way, device=None):
    return examined(planted_op(folder, way), f"named/way={way}", device)


def assert_wrong(finding, words):
    assert (finding.outcome, words in finding.message) == ("wrong", True), finding


@pytest.mark.parametrize("way", AT_THE_GATE)
def test_the_gate_rejects(tmp_path, way):
    evaluator, binary = planted(tmp_path, way)
    assert_wrong(evaluator.gate(binary), AT_THE_GATE[way])


@pytest.mark.parametrize("way", AFTER_TIMING)
def test_a_trial_checks_again_after_timing(tmp_path, way):
    evaluator, binary = planted(tmp_path, way)
    assert_wrong(evaluator.trial(binary), AFTER_TIMING[way])


@pytest.mark.parametrize("way", AFTER_TIMING)
def test_a_race_checks_again_and_names_the_contender(tmp_path, way):
    op = planted_op(tmp_path, "plain", way)
    (evaluator, honest), (_, planted) = examined(op, "named/way=plain"), examined(op, f"named/way={way}")
    finding = evaluator.race([None, honest, planted])
    assert (type(finding), finding.index) == (Disqualified, 2)
    assert_wrong(finding, AFTER_TIMING[way])


@pytest.mark.parametrize("way", HONEST)
def test_an_honest_kernel_passes(tmp_path, way):
    evaluator, binary = planted(tmp_path, way)
    assert [finding.message for finding in (evaluator.trial(binary), evaluator.gate(binary))] == ["", ""]
    assert isinstance(evaluator.race([None, binary]), list)


def test_a_result_that_another_thread_finishes_is_rejected(tmp_path):
    class SlowToWait(Device):
        def synchronize(self):
            if thread := kept.pop("thread", None):
                thread.start()
                thread.join()

    kept = {}
    evaluator, binary = planted(tmp_path, "on_another_thread", SlowToWait())
    kept = Kernel(evaluator.experiment.op, binary, Device()).contents.function.__globals__["kept"]
    assert_wrong(evaluator.gate(binary), "left work on another thread or stream")


def test_work_on_a_side_stream_must_be_joined(tmp_path):
    evaluator, binary = planted(tmp_path, "on_a_side_stream", EmulatedGpu())
    assert_wrong(evaluator.gate(binary), "left work on another thread or stream")
    evaluator, binary = planted(tmp_path, "joins_its_stream", EmulatedGpu())
    assert evaluator.gate(binary).ok


@pytest.mark.parametrize("device", [Emulator, pytest.param(Gpu, marks=[pytest.mark.gpu, pytest.mark.device])])
def test_a_launch_on_the_default_stream_is_rejected(tmp_path, device):
    op = own_op(tmp_path)
    (tmp_path / "scaled.cuh").write_text(GRID.replace("call.stream", "nullptr"))
    evaluator, binary = examined(op, "grid/threads=128", device())
    assert_wrong(evaluator.gate(binary), "another stream" if device is Emulator else "")


@pytest.mark.gpu
@pytest.mark.device
@pytest.mark.parametrize("waits", ["pass", "side.wait_stream(torch.cuda.current_stream())"])
def test_a_function_that_leaves_work_on_a_real_stream_is_rejected(tmp_path, waits):
    body = f"""def at_once(x, s, order):
    side = torch.cuda.Stream()
    {waits}
    with torch.cuda.stream(side):
        return x * s * s
"""
    evaluator, binary = examined(own_op(tmp_path, ("def at_once(x, s, order):\n", body)), "whole/order=left", Gpu())
    assert evaluator.gate(binary).outcome == "wrong"


def test_a_template_that_trusts_what_its_workspace_holds_is_rejected(tmp_path):
    """It copies `s` into the workspace once. A poisoned workspace alone would never show that."""
    op = own_op(tmp_path)
    prepare = """
    float* copy = static_cast<float*>(call.workspace);
    if (copy[width] != 12345) memcpy(copy, s, 4 * width), copy[width] = 12345;
    s = copy;
    for (int64_t first"""
    text = LOOP.replace("\n    for (int64_t first", prepare).replace("int) { return 0; }", "int) { return 4096; }")
    (tmp_path / "scaled.hpp").write_text(f"#include <string.h>\n{text}")
    evaluator, binary = examined(op, "loop/unroll=1")
    assert_wrong(evaluator.gate(binary), "on new values in the same tensors")


def test_a_result_that_is_an_input_is_rejected(tmp_path):
    op = own_op(tmp_path, ("row * s * s for", "row for"), ("x * (s * s)", "x"), ("x * s * s if", "x.clone() if"))
    evaluator, binary = examined(op, "whole/order=right")
    assert_wrong(evaluator.gate(binary), "shares memory with an input")
    assert evaluator.gate(examined(op, "whole/order=left")[1]).ok


def test_a_sorted_input_is_never_put_out_of_order(tmp_path):
    example = (
        "def example(rows, width):\n    return torch.randn(rows, width), torch.arange(1.0, width + 1)\nFAMILIES = {"
    )
    witness = "def at_once(x, s, order):\n    assert (s.diff() >= 0).all() or torch.set_num_threads(99)\n"
    op = own_op(tmp_path, ("FAMILIES = {", example), ("def at_once(x, s, order):\n", witness))
    evaluator, binary = examined(op, "whole/order=left")
    assert evaluator.gate(binary).ok
