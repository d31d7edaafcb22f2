"""What the runtime costs beside torch: small calls, a training step, 20,000 shapes, and `tuner run`'s start."""

import contextlib
import itertools
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import psutil
import torch

from benchmarks.common import ROOT, TUNER, medians_us
from benchmarks.quick_rows import quick_row
from benchmarks.scratch_rows import scratch_rows
from tuner import load_dispatch
from tuner.measure.timing import Scoped
from tuner.runtime.dispatch import Dispatch
from tuner.store.releases import Releases
from tuner.store.rows import Serves
from tuner.store.table import Row
from tuner.variants.load import native
from tuner.variants.load.devices import Device
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.shape import Shape

SIZES, OTHER_SIZE, SHAPES = (3, 8, 24), 64, 20_000
OPS = ("cholesky", "solve_triangular", "cholesky_solve", "cholesky_inverse")
TORCH = SimpleNamespace(
    **{name: getattr(torch.linalg, name) for name in ("cholesky", "cholesky_ex", "solve_triangular")},
    **{name: getattr(torch, name) for name in ("cholesky_solve", "cholesky_inverse")},
)
PROGRAMS = {"a torch program": "import torch; torch.linalg.cholesky(torch.eye(4))", "any Python": ""}
Use = Callable[[Any], Callable[[], Any]]  # from torch's functions or a dispatch, to one call


def row_at(name: str, n: int, device: Device, count: int = 1) -> Row:
    """The fastest starting point. It serves even if torch is faster, so that the path can be timed."""
    op = get_op(name)
    shape = Shape(op.axes, (count, n, count)[: len(op.axes)])
    row = quick_row(op, shape, op.gate.timing_case(shape, "relaxed", device.torch_device), device, with_torch=False)
    return replace(row, baseline_us=100 * row.time_us)


def dispatch_of(rows: Iterable[Row]) -> Dispatch:
    with tempfile.TemporaryDirectory() as store:
        Releases(Path(store)).publish(list(rows))
        return load_dispatch(store)


def uses_at(n: int, *, gradients: bool = False) -> dict[str, Use]:
    a = 2 * torch.eye(n) + 0.1
    factor, b = torch.linalg.cholesky(a), torch.ones(n, 1)
    calls: dict[str, tuple[tuple[torch.Tensor, ...], dict[str, Any]]] = {
        "cholesky": ((a,), {}),
        "cholesky_ex": ((a,), {}),
        "solve_triangular": ((factor, b), {"upper": False}),
        "cholesky_solve": ((b, factor), {}),
        "cholesky_inverse": ((factor,), {}),
    }

    def use(name: str, inputs: Sequence[torch.Tensor], options: dict[str, Any], face: Any) -> Callable[[], Any]:
        call = partial(getattr(face, name), *inputs, **options)
        if not gradients:
            return call
        first: Callable[[], Any] = (lambda: call()[0]) if name == "cholesky_ex" else call
        cotangent = torch.ones_like(first())
        return lambda: torch.autograd.grad(first(), inputs, cotangent)

    uses: dict[str, Use] = {}
    for name, (inputs, options) in calls.items():
        uses[name] = partial(use, name, [x.requires_grad_(gradients) for x in inputs], options)
        if not gradients:
            out = getattr(TORCH, name)(*inputs, **options)
            out = tuple(out) if isinstance(out, tuple) else out
            uses[f"{name}, out"] = partial(use, name, inputs, options | {"out": out})
    return uses


def small_calls(device: Device) -> None:
    rows = [row_at(name, n, device) for name in OPS for n in SIZES]
    served, recorded = dispatch_of(rows), dispatch_of(rows)
    elsewhere = dispatch_of(row_at(name, OTHER_SIZE, device) for name in (*OPS, "cholesky_backward"))
    workload = recorded.record()
    print(f"{'torch':>36}{'served, × torch':>20}{'fallback, + µs':>18}{'recording':>11}{'backward, × torch':>20}")
    print(f"{'µs':>36}{'directly  patched':>20}{'directly patched':>18}{'+ µs':>11}{'directly  patched':>20}")
    for n in SIZES:
        with_gradients = uses_at(n, gradients=True)
        for name, use in uses_at(n).items():
            theirs, *ours = medians_us(
                device,
                use(TORCH),
                *(way for each in (served, elsewhere) for way in (use(each), Scoped(use(TORCH), each.patch_torch))),
                Scoped(use(TORCH), recorded.patch_torch),
            )
            line = f"{name:22}n={n:<3}{theirs:9.2f}{ours[0] / theirs:11.2f}{ours[1] / theirs:9.2f}"
            line += f"{ours[2] - theirs:+10.2f}{ours[3] - theirs:+8.2f}{ours[4] - ours[1]:+11.2f}"
            if both := with_gradients.get(name):
                theirs, *ours = medians_us(
                    device, both(TORCH), both(elsewhere), Scoped(both(TORCH), elsewhere.patch_torch)
                )
                line += f"{ours[0] / theirs:11.2f}{ours[1] / theirs:9.2f}"
            print(line)
    assert {use.match for use in workload.uses} == {"exact"}


def products(device: Device) -> None:
    op = get_op("matmul")
    served, elsewhere = (dispatch_of([product_row(Shape(op.axes, (1, n, n, n)), device)]) for n in (4, OTHER_SIZE))
    (a, b, c), batch = torch.randn(3, 4, 4), torch.randn(1, 4, 4)
    calls = {
        "mm": partial(torch.mm, a, b),
        "mm, out": partial(torch.mm, a, b, out=c),
        "bmm": partial(torch.bmm, batch, batch),
        "addmm": partial(torch.addmm, c[0], a, b, alpha=0.5),
        "baddbmm": partial(torch.baddbmm, c, batch, batch),
        "mm in bfloat16": partial(torch.mm, a.bfloat16(), b.bfloat16()),
    }
    print(f"{'4x4x4':22}{'torch, µs':>10}{'served, × torch':>17}{'fallback, + µs':>16}")
    for name, call in calls.items():
        theirs, ours, fallback = medians_us(device, call, *(Scoped(call, x.patch_torch) for x in (served, elsewhere)))
        print(f"{name:22}{theirs:10.2f}{ours / theirs:17.2f}{fallback - theirs:+16.2f}")


def product_row(shape: Shape, device: Device, *, with_torch: bool = False) -> Row:
    op = get_op("matmul")
    case = op.gate.timing_case(shape, "relaxed", device.torch_device)
    return quick_row(op, shape, case, device, with_torch=with_torch)


def training_step(device: Device) -> None:
    """`tuned` has a row at each shape that the step calls, from the fastest starting point or else torch."""
    layer = torch.nn.TransformerEncoderLayer(128, 4, 512, dropout=0.1, batch_first=True)
    model, x = torch.nn.TransformerEncoder(layer, 2), torch.randn(8, 64, 128)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def step() -> None:
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    axes, recorded = get_op("matmul").axes, dispatch_of([row_at("cholesky", 8, device)])
    untuned = dispatch_of([product_row(Shape(axes, (1, 3, 3, 3)), device)])  # its row makes the patch hook products
    workload = recorded.record()
    with recorded.patch_torch():
        step()
    tuned = dispatch_of(product_row(Shape.parse(axes, use.shape), device, with_torch=True) for use in workload.uses)
    ways = {"untuned": untuned, "recording": recorded, "tuned": tuned}
    theirs, *ours = medians_us(device, step, *(Scoped(step, each.patch_torch) for each in ways.values()))
    ratios = ", ".join(f"{name} {time_us / theirs:.3f}×" for name, time_us in zip(ways, ours, strict=True))
    print(f"a transformer's step, with {len(workload.uses)} shapes of products: torch {theirs / 1e3:.1f} ms; {ratios}")


def many_shapes(device: Device) -> None:
    """Each shape is called once in an epoch, so its tensors, and ours and torch's tables, are all out of the caches."""
    factors, sides = torch.eye(16).repeat(50, 1, 1).mT, torch.ones(50, 16, 25)
    sizes = list(itertools.product(range(1, 51), range(1, 17), range(1, 26)))
    random.Random(0).shuffle(sizes)
    calls = [(sides[:batch, :n, :k], factors[:batch, :n, :n]) for batch, n, k in sizes]
    assert len(calls) == SHAPES

    def epoch(scope: Callable[[], Any] = contextlib.nullcontext) -> float:
        with scope():
            start = time.thread_time()
            for inputs in calls:
                torch.cholesky_solve(*inputs)
            return (time.thread_time() - start) / SHAPES * 1e6

    row = row_at("cholesky_solve", 8, device, count=16)
    everywhere = replace(row, serves=Serves({"batch": (1, 50), "n": (1, 16), "k": (1, 25)}))
    for what, rows in (("served", [everywhere]), ("fallback", [row_at("cholesky_solve", OTHER_SIZE, device)])):
        dispatch, before = dispatch_of(rows), psutil.Process().memory_info().rss
        theirs, first = epoch(), epoch(dispatch.patch_torch)
        pairs = [(epoch(), epoch(dispatch.patch_torch)) for _ in range(5)]
        later = statistics.median(ours - torchs for torchs, ours in pairs)
        megabytes = (psutil.Process().memory_info().rss - before) / 1e6
        print(
            f"{SHAPES:,} shapes, {what}: torch {theirs:.1f} µs; the first epoch {first - theirs:+.1f} µs, "
            f"later ones {later:+.2f} µs; {megabytes:.0f} MB"
        )


def start_up(device: Device) -> None:
    def seconds(*command: str) -> float:
        start = time.perf_counter()
        subprocess.run(command, cwd=ROOT, check=True)
        return time.perf_counter() - start

    with tempfile.TemporaryDirectory() as store:
        Releases(Path(store)).publish(scratch_rows(device))
        under = (*TUNER, "run", "--store", store, "--")
        for what, code in PROGRAMS.items():
            program = (sys.executable, "-c", code)
            added = statistics.median(seconds(*under, *program) - seconds(*program) for _ in range(11))
            print(f"tuner run with 1,000 rows adds {added:.2f} s to {what}")


def main() -> None:
    torch.set_num_threads(1)
    device = Device()
    print(f"{device.name}, one thread, torch {torch.__version__}")
    if native.WHY_ABSENT:
        print(f"The native cache is not in use, because {native.WHY_ABSENT}")
    for part in (small_calls, products, training_step, many_shapes, start_up):
        part(device)


if __name__ == "__main__":
    main()
