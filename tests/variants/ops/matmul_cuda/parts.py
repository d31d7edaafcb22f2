"""CUDA variants of `matmul`, and a judge of their results."""

import torch

from tuner.variants.ops.registry import get_op
from tuner.variants.spec.family import family_of

OPS = [get_op("matmul", dtype) for dtype in ("float32", "float64")]


def variant(text, dtype="float32"):
    return get_op("matmul", dtype).variant(text)


def op_of(variant):
    return get_op("matmul", variant.dtype)


def tiled(engine, tile=64, chunks=1, stages=3, access="async", dtype="float32"):
    split = int(engine in ("mma", "wgmma", "tcgen05"))
    pipeline = f"tile={tile},chunks={chunks},stages={stages},access={access}"
    return variant(f"tiled/{pipeline},engine={engine},split_tf32={split},split_to=128", dtype)


TINY, DIRECT = variant("tiny/elements=512"), variant("direct/rows=8,columns=32,split_to=512")
HALVES, WARPGROUPS = tiled("mma_f16", chunks=2), tiled("wgmma_f16", tile=128, stages=4, access="bulk")
FLOAT64 = (
    variant("tiny/elements=2048", "float64"),
    variant("direct/rows=64,columns=32,split_to=512", "float64"),
    tiled("fma", stages=4, dtype="float64"),
)
ON_ANY_GPU = (TINY, DIRECT, HALVES, tiled("mma"), *FLOAT64)


def operands(variant, batch, m, n, k, device="cpu"):
    like = {"dtype": family_of(variant).precision.dtype, "device": device}
    return torch.randn(batch, m, k, **like), torch.randn(batch, k, n, **like)


def assert_is_product(result, a, b, c=None, alpha=1, beta=0):
    """Each element is within 5 ε of its own |A|·|B|, and is NaN or infinite exactly where the true one is."""
    a, b, c = a.double(), b.double(), beta * c.double() if beta else result.new_zeros(())
    expected, scale = alpha * (a @ b) + c, abs(alpha) * (a.abs() @ b.abs()) + c.abs()
    finite = expected.isfinite()
    torch.testing.assert_close(result[~finite].double(), expected[~finite], equal_nan=True)
    within = (result - expected).abs() <= 5 * torch.finfo(result.dtype).eps * scale
    assert within[finite].all(), f"{int((~within & finite).sum())} elements are wrong"
