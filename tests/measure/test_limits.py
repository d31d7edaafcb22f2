import pytest
import torch

from tuner.measure.limits import Probes
from tuner.variants.load.devices import Device
from tuner.variants.spec.precision import PRECISIONS


@pytest.mark.parametrize("precision", PRECISIONS, ids=str)
def test_without_the_extension_products_are_in_the_ops_dtype_and_the_copy_moves_its_traffic(precision, monkeypatch):
    monkeypatch.setattr("tuner.variants.load.native.WHY_ABSENT", "it is not built")
    probes = Probes(Device(), precision, traffic=1 << 22)
    assert {str(each.call.args[0].dtype).removeprefix("torch.") for each in probes.products} == {precision.name}
    assert 2 * probes.calls[-1]().nbytes == 1 << 22
    limit = probes.limit([2e6, 1e6, 1e6])
    assert (limit.flops_per_s, limit.bytes_per_s) == (2 * 1536**3, 1 << 22)


def test_the_loop_of_multiply_adds_counts_each_thread_and_half_as_many_doubles():
    def flops(threads, precision):
        torch.set_num_threads(threads)
        return Probes(Device(), precision, traffic=0).limit([1e6, 1e6]).flops_per_s

    single, double = PRECISIONS
    assert flops(1, single) == flops(2, double) == flops(2, single) / 2 > 0
