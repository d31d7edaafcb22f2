"""The least jitter that each Cholesky family needs to factor a singular matrix, as a multiple of torch's.

Jitter is what a program adds to the diagonal. The kernels run alone, with no fallback to torch. A figure is a geometric
mean over seeded matrices. The last table has the error on well-conditioned input, also as a multiple of torch's.
"""

import argparse
import math
import statistics
from collections.abc import Callable, Iterable
from functools import partial

import torch

from benchmarks.common import OP
from tuner.cli.output import print_table
from tuner.variants import load_variant
from tuner.variants.load.devices import Device, open_device
from tuner.variants.ops.cholesky.residuals import residual
from tuner.variants.ops.dense.matrices import matrix
from tuner.variants.spec.family import why_illegal
from tuner.variants.spec.precision import FLOAT32
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.signature import Tensors

Factor = Callable[[torch.Tensor], Tensors]

SIZES = (8, 16, 32, 64, 128, 256, 512, 1024)
EXPONENTS = (-24.0, -14.0)  # of two, between which the least jitter is sought. Less is lost in a diagonal of ones.
HALVINGS = 7


def _distances(x: torch.Tensor) -> torch.Tensor:
    return torch.cdist(x, x, compute_mode="donot_use_mm_for_euclid_dist")


def rbf(x: torch.Tensor, length: float) -> torch.Tensor:
    return torch.exp(-((_distances(x) / length) ** 2))


def matern(x: torch.Tensor, length: float) -> torch.Tensor:
    r = math.sqrt(5) / length * _distances(x)
    return (1 + r + r**2 / 3) * torch.exp(-r)


def low_rank(n: int, rank: int) -> torch.Tensor:
    x = torch.randn(n, max(rank, 1))
    return x @ x.mT / x.shape[1]


def _twice(n: int, dimensions: int) -> torch.Tensor:
    return torch.rand(n, dimensions)[torch.randperm(n) // 2]


KINDS: dict[str, dict[str, Callable[[int], torch.Tensor]]] = {
    "smooth": {
        "RBF, 1-d, length 1": lambda n: rbf(torch.rand(n, 1), 1),
        "RBF, 1-d, length 0.2": lambda n: rbf(torch.rand(n, 1), 0.2),
        "RBF, 3-d, length 2": lambda n: rbf(torch.rand(n, 3), 2),
        "RBF, 8-d, length 8": lambda n: rbf(torch.rand(n, 8), 8),
        "Matérn 5/2, 1-d, length 1": lambda n: matern(torch.rand(n, 1), 1),
        "Matérn 5/2, 2-d, length 3": lambda n: matern(torch.rand(n, 2), 3),
    },
    "sorted": {
        "RBF, sorted, length 0.1": lambda n: rbf(torch.rand(n, 1).sort(0).values, 0.1),
        "Matérn 5/2, sorted, length 0.5": lambda n: matern(torch.rand(n, 1).sort(0).values, 0.5),
    },
    "low rank": {
        "rank 3": lambda n: low_rank(n, 3),
        "rank n/8": lambda n: low_rank(n, n // 8),
        "rank n/2": lambda n: low_rank(n, n // 2),
    },
    "duplicates": {
        "RBF, 3-d, each point twice": lambda n: rbf(_twice(n, 3), 0.3),
        "Matérn 5/2, 8-d, each point twice": lambda n: matern(_twice(n, 8), 1),
    },
}


def singular(kind: Callable[[int], torch.Tensor], count: int, n: int, seed: int) -> torch.Tensor:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(n + (seed << 24))
        return torch.stack([kind(n) for _ in range(count)])


def least_jitter(factor: Factor, a: torch.Tensor) -> float:
    """The geometric mean over a batch, each matrix by its own bisection."""
    low, high = (torch.full((len(a),), exponent, device=a.device) for exponent in EXPONENTS)
    for _ in range(HALVINGS):
        middle, damped = (low + high) / 2, a.clone()
        damped.diagonal(dim1=1, dim2=2).add_(middle.exp2()[:, None])
        factored = factor(damped)[1] == 0
        low, high = low.where(factored, middle), middle.where(factored, high)
    return float(high.mean().exp2())


def variants_for(device: Device) -> dict[str, str]:
    """By label, strict variants that have every family and every engine between them."""
    if device.target.platform == "cpu":
        lanes = FLOAT32.lanes(device.target)
        return {
            "interleaved": f"interleaved/lanes={lanes},rows=4,columns=3,prefetch=1",
            "packed": f"packed/lanes={lanes},vectors=3,columns=4,block=384,depth=256,sharing=matrices",
        }
    found = {"warp": "warp/rank=4,matrices=4", "resident": "resident/rank=4,threads=256"}
    for family, engine, tile, more in (
        ("fused", "fma", 64, ""),
        ("fused", "wgmma", 128, ""),
        ("dataflow", "mma_f16", 64, ",blocks=1"),
        ("blocked", "mma", 32, ""),
        ("persistent", "tcgen05", 64, ",blocks=1"),
        ("hybrid", "mma_f16", 64, ",width=128,depth=512,lookahead=0,replay=0"),
    ):
        split = int(engine not in ("fma", "mma_f16"))
        settings = f"tile={tile},rank=4,stages=2,engine={engine},split_tf32={split},access=async{more}"
        found[f"{family}, {engine}"] = f"{family}/{settings}"
    return {**found, "library, blocked": "library/method=blocked,width=64"}


def _mean(ratios: Iterable[float]) -> str:
    found = list(ratios)
    return f"{statistics.geometric_mean(found):.2f}" if found else ""


def compare(device: Device, variants: dict[str, str], sizes: list[int], rows: int, seed: int) -> None:
    kinds = {name: kind for group in KINDS.values() for name, kind in group.items()}
    jitter: dict[str, dict[tuple[str, int], float]] = {label: {} for label in variants}
    errors: dict[str, dict[int, float]] = {label: {} for label in variants}
    for n in sizes:
        count = min(math.ceil(rows / n), 64)
        kernels = {
            label: load_variant(
                OP.variant(text), device="emulator" if device.target.is_emulator else device.torch_device
            )
            for label, text in variants.items()
            if why_illegal(OP.variant(text), Shape(OP.axes, (count, n)), device.target) is None
        }
        for name, kind in kinds.items():
            a = singular(kind, count, n, seed).to(device.torch_device)
            theirs = least_jitter(torch.linalg.cholesky_ex, a)
            for label, kernel in kernels.items():
                jitter[label][name, n] = least_jitter(kernel, a) / theirs
        a = torch.stack([matrix("dense", n, device.torch_device, seed + each) for each in range(count)])
        error = partial(residual, a, unit_diagonal=True)
        for label, kernel in kernels.items():
            errors[label][n] = error(kernel(a)[0]) / error(torch.linalg.cholesky(a))

    def by_size(label: str, names: Iterable[str]) -> list[str]:
        own = {key: ratio for key, ratio in jitter[label].items() if key[0] in names}
        return [*(_mean(own[key] for key in own if key[1] == n) for n in sizes), _mean(own.values())]

    heads = [f">{n}" for n in sizes]
    print(f"{device.name}, torch {torch.__version__}, threads={torch.get_num_threads()}")
    for label in variants:
        print(f"\n{variants[label]}")
        print_table(("kind", *heads, ">all"), [(name, *by_size(label, [name])) for name in kinds])
    print("\nJitter by size, and then by kind")
    print_table(
        ("family", *heads, ">all", *(f">{group}" for group in KINDS)),
        [(each, *by_size(each, kinds), *(by_size(each, names)[-1] for names in KINDS.values())) for each in variants],
    )
    print("\nError on well-conditioned input")
    print_table(
        ("family", *heads),
        [(label, *(f"{own[n]:.2f}" if n in own else "" for n in sizes)) for label, own in errors.items()],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="cpu, emulator or cuda")
    parser.add_argument("--variant", nargs="+", help="ids, in the place of one for each family")
    parser.add_argument("--n", type=int, nargs="+", help="by default from 8 to 1024, or to 512 on the emulator")
    parser.add_argument("--rows", type=int, help="for each kind and n, matrices with so many rows in all; 64 at most")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    device = open_device(options.device)
    variants = {text: text for text in options.variant} if options.variant else variants_for(device)
    sizes, rows = (SIZES[:-1], 512) if device.target.is_emulator else (SIZES, 4096)
    compare(device, variants, options.n or list(sizes), options.rows or rows, options.seed)


if __name__ == "__main__":
    main()
