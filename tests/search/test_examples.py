"""The worked examples of docs/own-ops.md: each is tuned, and then called from its table."""

import json
import re

import pytest
import torch

from tests.support.clocks import StatedClock
from tests.support.commands import ROOT, python
from tests.support.emulated_gpu import EmulatedGpu
from tuner import load_dispatch
from tuner.search.request import Request
from tuner.search.run import search_on
from tuner.store.trials import TrialLog
from tuner.variants.load.devices import Device, Gpu
from tuner.variants.ops.registry import named_op
from tuner.variants.spec.shape_range import parse_shape_or_range
from tuner.workers.local import local_pool
from tuner.workers.progress import Progress

EXAMPLES = {
    "stencil": ("diffuse_op.py", "diffuse.cu"),
    "embedding_bag": ("embedding_bag_op.py", "embedding_bag.cpp"),
    "rms_norm": ("rms_norm_op.py", "rms_norm.py"),
}
EVERY_SIZE = """
import collections, json, sys, torch, tuner
torch.set_num_threads(1)
dispatch, table, matches = tuner.load_dispatch(), torch.randn(50, 24), collections.Counter()
with dispatch.record() as workload:
    for bags in range(1, int(sys.argv[1]) + 1):
        indices, weights = torch.randint(50, (bags, 3)), torch.rand(bags, 3)
        expected = torch.nn.functional.embedding_bag(indices, table, mode="sum", per_sample_weights=weights)
        assert torch.allclose(dispatch.call("embedding_bag", table, indices, weights), expected, atol=1e-5)
print(json.dumps([use.match for use in workload.uses]))
"""


def tune(store, name, text, device_type):
    op = named_op(str(ROOT / "examples" / name / EXAMPLES[name][0]))
    TrialLog(store).create()
    wanted, clock = parse_shape_or_range(op.axes, text), StatedClock()
    with local_pool([device_type()], 1, Progress()) as pool:
        report = search_on(pool, Request(store, op, (wanted,), device_type, trials=3, clock_for=clock), Progress())
    assert not report.errors
    assert [each.row.variant for each in report.results if each.trials_failed or "library" in each.row.variant] == []
    torch.set_num_threads(1)
    return op


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_op_file_is_short_and_the_kernel_knows_nothing_of_it(name):
    op_file, source = ((ROOT / "examples" / name / each).read_text() for each in EXAMPLES[name])
    assert len(op_file.splitlines()) < 35
    assert not re.search("(?i)tuner", source)


@pytest.mark.parametrize("most", [100, pytest.param(4096, marks=pytest.mark.full)])
def test_the_embedding_bag_serves_its_whole_range_with_no_compiler(store, tmp_path, most):
    tune(store, "embedding_bag", f"1..{most}x3x50x24", Device)
    matches = json.loads(python(EVERY_SIZE, most, PATH="", CXX="none", TUNER_CACHE=tmp_path / "empty"))
    assert (len(matches), set(matches)) == (most, {"exact", "nearest"})


@pytest.mark.parametrize(
    "device_type",
    [pytest.param(EmulatedGpu, marks=pytest.mark.full), pytest.param(Gpu, marks=[pytest.mark.gpu, pytest.mark.device])],
)
def test_the_stencil(store, launches, device_type):
    op, device = tune(store, "stencil", "20x40", device_type), device_type()
    dispatch = load_dispatch()
    dispatch._router._open = lambda torch_device: device
    for size in ((22, 42), (33, 35)):
        field = torch.randn(size, device=device.torch_device)
        torch.testing.assert_close(dispatch.call("diffuse", field, rate=0.1), *op.binding.baseline(field, 0.1))
    assert len(launches) == 2


@pytest.mark.device
def test_the_rms_norm(store, launches, triton):
    device_type = Gpu if torch.cuda.is_available() else Device
    op, dispatch = tune(store, "rms_norm", "2x300", device_type), load_dispatch()
    x, residual = torch.randn(2, 3, 300, dtype=torch.bfloat16, device=device_type().torch_device)
    updated, weight = residual.clone(), torch.ones_like(x[0])
    (expected,) = op.binding.baseline(x, updated, weight, 1e-6)
    normed = dispatch.call("add_and_norm", x, residual, weight, eps=1e-6)
    torch.testing.assert_close((normed, residual), (expected, updated), rtol=0.03, atol=0.01)
    assert launches == [(3, 300)]
