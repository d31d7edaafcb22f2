"""The inverse of a subnormal diagonal element overflows, although the solution does not."""

import pytest
import torch

from tests.support.dense import factor
from tests.variants.ops.dense_cuda.parts import variant
from tuner.variants import load_variant

DEVICES = ["emulator", pytest.param("cuda", marks=pytest.mark.gpu)]
KERNELS = [
    variant("solve_triangular/tiled/edge=16,threads=128,rounds=1", "float64"),
    variant("solve_triangular/tiled/edge=32,threads=128,rounds=1"),
    variant("solve_triangular/vector/edge=32,threads=128"),
    variant("solve_triangular/vector/edge=8,threads=128", "float64"),
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("chosen", KERNELS, ids=str)
@pytest.mark.parametrize("upper", [False, True])
def test_rows_scaled_into_the_subnormals_leave_the_solution_as_it_was(chosen, device, upper):
    kernel = load_variant(chosen, device=device)
    dtype, place = kernel.op.precision.dtype, kernel.device.torch_device
    lower, b = factor(3, 70, dtype=dtype), torch.randn(3, 70, 2, dtype=dtype)
    a, scales = lower.mT if upper else lower, torch.ones(3, 70, 1, dtype=dtype)
    scales[1, [0, 7, 33, 69]] = torch.finfo(dtype).tiny / 32 * torch.tensor([[1], [-1], [1], [-1]], dtype=dtype)
    found = kernel((a * scales).to(place), (b * scales).to(place), upper=upper).cpu()
    torch.testing.assert_close(found, torch.linalg.solve_triangular(a, b, upper=upper), rtol=1e-3, atol=1e-3)
