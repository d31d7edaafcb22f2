"""A training script whose layer is an autotuned Triton product, forward and backward. It knows nothing of the tuner.

It prints its last loss, the configs that Triton timed, and the seconds of its first step and of each later one.
"""

import json
import sys
import time
from typing import Any

import torch
import triton
import triton.language as tl
from triton.testing import do_bench

ON_GPU = torch.cuda.is_available()
SIDES, DEPTHS, STAGES = ((64, 128, 256), (32, 64), (2, 4)) if ON_GPU else ((16, 32), (16,), (2,))
CONFIGS = [
    triton.Config({"ROWS": rows, "COLUMNS": columns, "DEPTH": depth}, num_warps=warps, num_stages=stages)
    for rows in SIDES
    for columns in SIDES
    for depth in DEPTHS
    for stages in STAGES
    for warps in ((4, 8) if ON_GPU else (4,))
]
timed: list[None] = []


def counted_bench(call: Any, quantiles: Any) -> Any:
    """Triton's own timer needs a GPU."""
    print("Triton is timing a config", file=sys.stderr, flush=True)
    timed.append(None)
    return do_bench(call, quantiles=quantiles) if ON_GPU else [call() or 1.0] * 3


@triton.autotune(CONFIGS, key=["m", "n", "k"], do_bench=counted_bench)  # type: ignore[untyped-decorator]
@triton.jit  # type: ignore[untyped-decorator]
def product_kernel(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """The sizes must be multiples of the blocks."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for first in range(0, k, DEPTH):
        depth = first + tl.arange(0, DEPTH)
        total += tl.dot(tl.load(a + rows * k + depth[None, :]), tl.load(b + depth[:, None] * n + columns))
    tl.store(c + rows * n + columns, total.to(tl.float16))


def product(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    product_kernel[lambda meta: (m // meta["ROWS"], n // meta["COLUMNS"])](a.contiguous(), b.contiguous(), c, m, n, k)
    return c


def main() -> None:
    device, batch, width, steps = ("cuda", 8192, 2048, 200) if ON_GPU else ("cpu", 32, 32, 2)
    torch.manual_seed(0)
    x, target = torch.randn(2, batch, width, dtype=torch.float16, device=device)
    weight, seconds = torch.zeros(width, width, dtype=torch.float16, device=device), []
    for _ in range(steps):
        start = time.perf_counter()
        error = product(x, weight) - target
        weight -= product(x.mT, error) * (0.1 / batch)
        loss = float(error.float().square().mean())
        seconds.append(time.perf_counter() - start)
    later = sorted(seconds[1:])[(steps - 1) // 2]
    print(json.dumps({"loss": loss, "timed": len(timed), "first_step_s": seconds[0], "later_step_s": later}))


if __name__ == "__main__":
    main()
