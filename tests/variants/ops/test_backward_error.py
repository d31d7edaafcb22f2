"""What docs/ops.md says of the backward pass's rounding."""

import numpy as np
import pytest

from benchmarks.backward_error import matrix_of, ratios
from tests.support.dense import serving_row
from tuner.variants.load.devices import Device
from tuner.variants.load.kernel import Kernel
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.precision import PRECISIONS


@pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="needs a long double that is wider than a double")
@pytest.mark.parametrize("kind", ["spectrum", "low rank", "RBF kernel"])
@pytest.mark.parametrize("precision", PRECISIONS, ids=str)
def test_from_the_matrix_the_gradient_is_as_accurate_as_torchs(precision, kind):
    op = get_op("cholesky_backward", precision.name)
    kernel = Kernel(op, serving_row(op.name, precision.dtype).binary, Device())
    for seed in range(4):
        ((_, from_the_matrix),) = ratios(op, [kernel], matrix_of(kind, 64, seed, precision), seed)
        assert from_the_matrix < 1.5
