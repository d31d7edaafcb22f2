import pytest

from tuner.measure.limits import Probes
from tuner.variants.load.devices import Device
from tuner.variants.spec.precision import PRECISIONS


@pytest.mark.parametrize("precision", PRECISIONS, ids=str)
def test_products_are_in_the_ops_dtype_and_the_copy_moves_its_traffic(precision):
    probes = Probes(Device(), precision, traffic=1 << 22)
    assert {str(each.call.args[0].dtype).removeprefix("torch.") for each in probes.products} == {precision.name}
    assert 2 * probes.calls[-1]().nbytes == 1 << 22
    limit = probes.limit([2e6, 1e6, 1e6])
    assert (limit.flops_per_s, limit.bytes_per_s) == (2 * 1536**3, 1 << 22)
