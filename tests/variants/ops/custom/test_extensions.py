"""Torch extensions. Each kind of target compiles torch's headers once, which takes some 15 s."""

import contextlib
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from tests.support.clocks import StatedClock
from tests.support.commands import ROOT
from tests.support.op_files import gate, op_in, publish
from tests.support.own_ops import row_of
from tests.variants.ops.custom.test_styles import CASES, op_of
from tuner import load_dispatch
from tuner.search.request import Request
from tuner.search.run import search_on
from tuner.store.releases import Releases
from tuner.store.trials import TrialLog
from tuner.variants.build import extensions
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.errors import KernelError, NotStarted
from tuner.variants.load import archive
from tuner.variants.load.devices import Device
from tuner.variants.load.extensions import on_default_stream
from tuner.variants.load.kernel import Kernel
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import get_target
from tuner.workers.local import local_pool
from tuner.workers.progress import Progress

DISTANCE = {name: (ROOT / "examples/distance" / name).read_text() for name in ("distance_op.py", "distance.cpp")}
# It takes its output and its scratch memory, mutates an input, and has a registration that would end the process.
IN_PLACE = {
    "op.py": """\
import torch

INTERFACE, NAME, AXES = 2, "accumulate", ("n",)
INPUTS = {"total": {"shape": ("n",), "mutated": True}, "x": ("n",), "times": int}
OUTPUTS = {"before": ("n",)}
example = lambda n: (torch.randn(n), torch.randn(n), 3)

def reference(total, x, times):
    return total.add_(x, alpha=times) - times * x

FAMILIES = {"f": {"source": "k.cpp", "entry": "accumulate", "extension": True, "parameters": {"rows": (2, 3)},
                  "arguments": ("before", "total", "x", "spare", "times", "rows", 0.5),
                  "scratch": {"spare": {"shape": ("rows", "n"), "zeroed": True}}}}
""",
    "k.cpp": """\
#include <ATen/ATen.h>
#include <torch/library.h>

at::Tensor& accumulate(at::Tensor& before, at::Tensor& total, const at::Tensor& x, at::Tensor spare, short times,
                       int64_t rows, double half) {
  before.copy_(total);
  spare.select(0, rows - 1).add_(x, times * half);
  return total.add_(spare.sum(0), 2);
}

at::Tensor in_another_file(at::Tensor);
#define MY_LIBRARY(space) TORCH_LIBRARY(space, m)
MY_LIBRARY(aten) { m.def("other", &in_another_file); }
""",
}


@pytest.mark.full
def test_an_extension_is_tuned_and_called_and_its_row_names_its_torch(tmp_path, store, launches):
    op = op_in(tmp_path, DISTANCE, ("(8, 16, 64)", "(8,)"))
    TrialLog(store).create()
    request = Request(store, op, (Shape.parse(op.axes, "9x70"),), Device, trials=2, clock_for=StatedClock())
    with local_pool([Device()], 1, Progress()) as pool:
        (result,) = search_on(pool, request, Progress()).results
    assert result.row.variant == "distance/lanes/LANES=8"
    assert result.row.toolchain.endswith(f"for torch {torch.__version__}")
    assert archive.needed_torch(result.row.binary) == torch.__version__

    torch.set_num_threads(1)
    dispatch, (a, b) = load_dispatch(), torch.randn(2, 70, 9).mT
    torch.testing.assert_close(dispatch.call("distance", a, b), (a - b).square().sum(1))
    dispatch.call("distance", a.requires_grad_(), b).sum().backward()
    torch.testing.assert_close(a.grad, 2 * (a - b))
    assert len(launches) == 2


@pytest.mark.full
def test_a_write_past_a_tensor_that_the_extension_made_is_rejected(tmp_path):
    store = "result.data_ptr<float>()[row] = sum;"
    op = op_in(tmp_path, DISTANCE, (store, f"{store} result.data_ptr<float>()[row + 1] = 0;"))
    assert "wrote outside its buffers" in gate(op, "lanes/LANES=8", "9x70").message


@pytest.mark.full
def test_outputs_scratch_and_numbers_may_be_passed(tmp_path, store):
    op = op_in(tmp_path, IN_PLACE)
    for rows in (2, 3):  # they share a library, which is registered once
        assert (finding := gate(op, f"f/rows={rows}", "10")).ok, finding.message
    dispatch = publish(store, op, "f/rows=2", "10")
    for times in (2, 1 << 20):  # the second does not fit, so it goes to the reference
        total = torch.ones(10)
        assert dispatch.call("accumulate", total, torch.ones(10), times).eq(1).all()
        assert total.eq(1 + times).all()


@pytest.mark.full
def test_a_cuda_extension_compiles_for_sm_90_without_nvcc_reading_torch(tmp_path, nvcc, monkeypatch):
    if torch.version.cuda is None:
        pytest.skip("needs a CUDA build of torch")
    ways = extensions.ways
    monkeypatch.setattr(extensions, "ways", lambda *given: [next(ways(*given))])
    binary = build(recipe_for(op_of(tmp_path, "inline").variant(CASES["inline"][1]), get_target("sm_90")))
    assert all(b"scale_kernelI" + dtype in binary for dtype in (b"f", b"d", b"N3c104Half"))


def test_another_torch_skips_the_row(tmp_path, store):
    op = op_in(tmp_path, DISTANCE)
    texts = recipe_for(op.variant("lanes/LANES=8"), Device().target).archived
    binary = archive.pack({name: text.replace(torch.__version__, "2.0.1") for name, text in texts.items()}, b"ELF")
    row = row_of(op, "library/method=reference", Shape.parse(op.axes, "9x70"))
    Releases(store).publish([replace(row, variant="distance/lanes/LANES=8", binary=binary)])
    dispatch = load_dispatch()
    assert "is an extension for torch 2.0.1" in dispatch.select("distance", rows=9, width=70).reason
    assert dispatch.call("distance", torch.ones(9, 70), torch.zeros(9, 70)).eq(70).all()
    with pytest.raises(KernelError, match=r"for torch 2\.0\.1"):
        Kernel(op, binary, Device())


def test_on_another_stream_it_runs_on_the_default_one_between_two_waits():
    log, state = [], SimpleNamespace(stream="own", is_live=True)

    def stream(name):
        return SimpleNamespace(name=name, wait_stream=lambda other: log.append(f"{name} waits for {other.name}"))

    @contextlib.contextmanager
    def switched(to):
        state.stream = to.name
        yield
        state.stream = "own"

    def extension():
        log.append(f"it runs on {state.stream}")
        return (SimpleNamespace(record_stream=lambda user: log.append(f"its result is kept for {user.name}")),)

    cuda = SimpleNamespace(current_stream=lambda _: stream("own"), default_stream=lambda _: stream("default"))
    gpu = SimpleNamespace(index=0, cuda=cuda, stream=lambda: state.stream == "own", can_capture=lambda: state.is_live)
    cuda.stream, call = switched, on_default_stream(extension, gpu)
    call()
    assert log == ["default waits for own", "it runs on default", "own waits for default", "its result is kept for own"]
    state.is_live = False
    with pytest.raises(NotStarted, match="CUDA graph"):
        call()
