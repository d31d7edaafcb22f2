"""`tuner bench`."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tuner.cli.comparing import add_comparison_options, comparisons_of
from tuner.cli.options import Commands, Options, command
from tuner.cli.outcomes import UNDECIDED
from tuner.cli.output import plain, print_json, print_table
from tuner.formatting import device_text, first_line, time_text

if TYPE_CHECKING:
    from tuner.inspection.bench import Benchmark

_BINS, _EMPTY_BIN, _BARS = 24, "·", "▁▂▃▄▅▆▇█"


def add_to(commands: Commands) -> None:
    examples = ("tuner bench --shape 8x2048", "tuner bench --op solve_triangular --dtype float64 --shape 4096x32x8")
    summary = "time the published winner beside torch and other variants"
    parser = command(commands, "bench", run, summary, examples, store=True)
    add_comparison_options(parser, "the shape to time; repeat it for more")


def run(options: Options) -> int:
    from tuner.cli.progress import Lines
    from tuner.inspection.bench import bench

    device, comparisons = comparisons_of(options)
    used, benchmarks, undecided = bench(comparisons, device, options.threads, Lines())
    op = comparisons[0].op
    if options.json:
        print_json(
            {
                "op": op.name,
                "dtype": op.precision.name,
                "device": used.kind,
                "device_name": used.name,
                "threads": used.threads,
                "results": [benchmark.document() for benchmark in benchmarks],
                "undecided": [each.document() for each in undecided],
            }
        )
    else:
        for benchmark in benchmarks:
            where = f"at {benchmark.comparison.shape}, on {device_text(used.name, used.threads)}"
            print(plain(f"{op.name} in {op.precision} {where}"))
            _print(benchmark)
        for each in undecided:
            print(plain(f"Undecided: {each}. Run the command again when the machine is quieter."))
    return 1 if any(benchmark.failures for benchmark in benchmarks) else UNDECIDED if undecided else 0


def histogram(samples: Sequence[float]) -> str:
    """Draws the samples as one line of bars, from the least to the greatest, on a logarithmic axis."""
    low, span = min(samples), math.log(max(samples) / min(samples)) or 1
    counts = Counter(min(int(_BINS * math.log(sample / low) / span), _BINS - 1) for sample in samples)
    heights = (math.ceil(len(_BARS) * counts[index] / max(counts.values())) for index in range(_BINS))
    return "".join(_BARS[height - 1] if height else _EMPTY_BIN for height in heights)


def _print(benchmark: "Benchmark") -> None:
    from tuner.measure.limits import precision_of_products

    timings, limit, on_gpu = benchmark.timings, benchmark.limit, benchmark.on_gpu
    precision = precision_of_products(benchmark.comparison.op.precision, on_gpu=on_gpu)
    print_table(
        ("", "variant", ">time", *([">device time"] if on_gpu else []), ">spread", ">speed-up", ">of limit"),
        (
            (
                each.role,
                each.variant.partition("/")[2],
                time_text(each.time_us),
                *([None if each.device_time_us is None else time_text(each.device_time_us)] if on_gpu else []),
                f"{each.spread:.1%}",
                f"{each.speedup:.2f}×",
                None if each.share_of_limit is None else f"{each.share_of_limit:.0%}",
            )
            for each in timings
        ),
    )
    print()
    print_table(
        ("", ">least", f"{len(timings[0].samples_us)} samples", ">greatest"),
        (
            (each.role, time_text(min(each.samples_us)), histogram(each.samples_us), time_text(max(each.samples_us)))
            for each in timings
        ),
    )
    if limit is None:
        print("\nThe machine was too busy to measure the device's limit.")
    else:
        print(
            f"\nThe limit is {time_text(benchmark.least_time_us)}, set by {benchmark.bound}: this device reached "
            f"{limit.flops_per_s / 1e9:,.0f} GFLOP/s in {precision} matrix products, "
            f"and {limit.bytes_per_s / 1e9:,.0f} GB/s in a copy."
        )
    if on_gpu and any(each.device_time_us is None for each in timings):
        print("A call has no device time if the host waits for the GPU during it.")
    print(plain(f"The table's match is {benchmark.comparison.table_match}."))
    for contender, finding in benchmark.failures:
        cause = f"{finding.outcome}: {first_line(finding.message)}"
        print(plain(f"{contender.variant} was not timed, because it failed its check ({cause})."))
    print()
