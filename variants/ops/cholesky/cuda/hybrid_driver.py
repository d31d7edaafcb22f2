"""`hybrid`: left-looking by wide block columns. torch makes the products, and hybrid.cuh each panel.

Every batch here is column-major, and so is indexed [matrix, column, row].
"""

from typing import Any

import torch

LEADING = 32  # columns whose products the panel kernel subtracts itself: kLeading in problem.cuh


def run(host: Any, a: torch.Tensor, factor: torch.Tensor, info: torch.Tensor) -> None:
    (batch, n, _), params = a.shape, host.params
    width, depth, halved = params["width"], params["depth"], params["engine"].endswith("_f16")
    if a.dtype == torch.float32 and not halved and not host.exact_products:
        torch.linalg.cholesky_ex(a, out=(factor, info))
        return
    pitch, columns = -(-n // 64) * 64, range(0, n, width)
    used = batch if n > width else 0
    ahead = params["lookahead"] and len(columns) > 2
    sums = host.scratch((2 if ahead else 1, used, width, pitch), a.dtype)
    high, low = host.scratch((2, used if halved else 0, pitch, pitch), torch.float16)

    def add_products(target: torch.Tensor, first: int, since: int, until: int) -> None:
        """Of columns [since, until), for the block column at `first`. The first of all overwrite the target."""
        last, whole = min(first + width, n), high if halved else factor.mT
        # Tensor cores truncate as they add. So the small products come first, and each large one is short.
        terms = [(low, high, since, until), (high, low, since, until)] if halved else []
        terms += [(whole, whole, k, min(k + depth, until)) for k in range(since, until, depth)]
        out = target[:, : last - first, first:n]
        for number, (left, right, k, end) in enumerate(terms):
            add = since > LEADING or number > 0
            _multiply(host, out, left[:, k:end, first:last].mT, right[:, k:end, first:n], add=add)

    for step, first in enumerate(columns):
        own, following, after = sums[step % len(sums)], sums[(step + 1) % len(sums)], first + width
        # The next block column's products with the columns before this one need not wait for this panel.
        early = bool(ahead) and first > 0 and after < n
        if early:
            host.fork(1)
        host.launch((batch, n, first, width, pitch, early), a.stride(), a, factor, info, own, high, low)
        if early:
            with host.beside(0):
                add_products(following, after, LEADING, first)
            host.join()
        if after < n:
            add_products(following, after, first if early else LEADING, after)


def _multiply(host: Any, out: torch.Tensor, left: torch.Tensor, right: torch.Tensor, *, add: bool) -> None:
    if left.dtype != torch.float16:
        out.baddbmm_(left, right, beta=int(add))
    elif not left.is_cpu:
        torch.baddbmm(out, left, right, out_dtype=torch.float32, beta=int(add), out=out)
    else:  # on the CPU, where the emulator runs, torch has no product of halves into float32
        exact = torch.float32 if host.exact_products else torch.float64
        out.copy_(torch.baddbmm(out.to(exact), left.to(exact), right.to(exact), beta=int(add)))
