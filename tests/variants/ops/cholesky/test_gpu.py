"""What only hardware can show."""

import pytest
import torch

from tests.support.matmul_flags import MATMUL_FLAGS
from tests.support.parts import ON_ANY_GPU, binary_of, hybrid, largest_n, shape, spd, tiled, variant_of
from tuner.measure.evaluator import Evaluator
from tuner.measure.experiment import Experiment
from tuner.variants import load_variant
from tuner.variants.load.devices import Gpu
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.family import family_of

pytestmark = [pytest.mark.gpu, pytest.mark.device]
EVERY = pytest.mark.parametrize(
    "variant", [*ON_ANY_GPU, hybrid(replay=1), variant_of("library", method="streams", streams=2)], ids=str
)


def loaded(variant, n=300):
    return load_variant(variant, device="cuda"), spd(4, min(n, largest_n(variant)), device="cuda")


def assert_factors(low, a):
    torch.testing.assert_close(low, torch.linalg.cholesky(a), atol=2e-5, rtol=0)


@pytest.mark.parametrize("text", ["4096x32", "1024x64", "64x256", "640x512", "2x2047", "1x8192"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_first_start_of_each_family_at_real_sizes(text, dtype):
    gpu, op = Gpu(), get_op("cholesky", dtype)
    evaluator = Evaluator(Experiment(op, shape(text), "strict"), gpu)
    firsts = {family_of(each): each for each in reversed(op.starting_variants(shape(text), gpu.target))}
    for variant in firsts.values():
        finding = evaluator.gate(binary_of(variant, gpu.target.name))
        assert finding.ok, f"{variant}: {finding.message}"


@pytest.mark.parametrize("variant", [*ON_ANY_GPU, hybrid(replay=1)], ids=str)
def test_work_is_ordered_on_the_callers_stream_and_the_host_does_not_wait(variant):
    (kernel, a), stream = loaded(variant), torch.cuda.Stream()
    late = torch.zeros_like(a)
    with torch.cuda.stream(stream):
        for _ in range(3):
            kernel(late)  # loads the module and fills this stream's pool, both of which may wait
        torch.cuda.synchronize()
        torch.cuda._sleep(1_000_000_000)
        low, info = kernel(late.copy_(a))
        assert not stream.query()
    stream.synchronize()
    assert not info.any()
    assert_factors(low, a)


@EVERY
def test_two_streams_share_nothing(variant):
    (kernel, one), streams = loaded(variant, 700), [torch.cuda.Stream() for _ in range(2)]
    inputs = [one, one.flip(0) * 2]
    alone, together = [kernel(a)[0] for a in inputs], []
    torch.cuda.synchronize()
    for a, stream in 5 * list(zip(inputs, streams, strict=True)):
        with torch.cuda.stream(stream):
            together.append(kernel(a)[0])
    torch.cuda.synchronize()
    assert all(map(torch.equal, together, 5 * alone))


@pytest.mark.parametrize("variant", [tiled("dataflow", blocks=3), tiled("persistent", blocks=2), hybrid()], ids=str)
def test_a_busy_gpu_and_a_failing_matrix_hang_nothing(variant):
    (kernel, a), other, load = loaded(variant, 2000), torch.cuda.Stream(), torch.ones(4096, 4096, device="cuda")
    a[1, 700, 700] = -1
    torch.cuda.synchronize()
    for _ in range(10):
        with torch.cuda.stream(other):
            load @ load
        low, info = kernel(a)
    assert info.tolist() == [0, 701, 0, 0]
    assert_factors(low[2:], a[2:])


@EVERY
def test_a_graph_captures_it(variant):
    (kernel, a), graph = loaded(variant), torch.cuda.CUDAGraph()
    kernel(a)
    with torch.cuda.graph(graph):
        low, _ = kernel(a)
    for _ in range(2):  # a second replay finds the counters of the first
        a.copy_(spd(*a.shape[:2], device="cuda"))
        graph.replay()
        assert_factors(low, a)


def test_graphs_that_go_take_nothing_from_those_that_stay():
    kernel, kept = loaded(hybrid("fma", width=128, replay=1), 1000)
    for n in range(400, 410):
        for a in 4 * [spd(1, n, device="cuda"), kept]:
            assert_factors(kernel(a)[0], a)
        torch.cuda.empty_cache()
        bystanders = [torch.zeros(1 << 23, device="cuda") for _ in range(4)]  # they may get any memory that was freed
        assert_factors(kernel(kept)[0], kept)
        assert not any(x.any() for x in bystanders)


@pytest.mark.parametrize("engine", ["fma", "mma_f16"])
@pytest.mark.parametrize("flags", MATMUL_FLAGS)
def test_hybrid_gives_float32_under_each_matmul_flag(engine, flags):
    kernel, a = loaded(hybrid(engine, replay=1))
    for batch in (a, a[:1]):  # torch has another route for a single product
        with MATMUL_FLAGS[flags]():
            factors = [kernel(batch)[0] for _ in range(4)]  # the last two may come from a graph
        for low in factors:
            assert_factors(low, batch)


@EVERY
def test_a_gpu_that_is_not_the_current_one(variant):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    a = spd(2, min(300, largest_n(variant)), device="cuda:1")
    assert_factors(load_variant(variant, device="cuda:1")(a)[0], a)
    assert torch.cuda.current_device() == 0
