"""`tuner bench` and `tuner profile`, which compare the baseline, the published winner and the variants named."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

import torch

from tuner.cli.options import Options
from tuner.cli.output import UNDECIDED, outside_store, print_json, print_table, say
from tuner.cli.progress import Lines, cause_text
from tuner.cli.reading import op_of, shapes_of
from tuner.formatting import device_text, time_text, variant_text
from tuner.inspection import profiling
from tuner.inspection.bench import Benchmark, bench_all
from tuner.inspection.contenders import Comparison, Contender, plan_comparisons
from tuner.measure.limits import precision_of_products
from tuner.store.files import store_folder
from tuner.store.releases import Releases
from tuner.variants.errors import InputError
from tuner.variants.load.devices import Device, open_device
from tuner.variants.load.host_limits import default_threads

SHOWN = 8  # how many of each contender's kernels a profile lists
_BINS, _EMPTY_BIN, _BARS = 24, "·", "▁▂▃▄▅▆▇█"


def bench(options: Options) -> int:
    device, comparisons = _comparisons_of(options)
    used, benchmarks, undecided = bench_all(comparisons, device, options.threads, Lines())
    op = comparisons[0].op
    if options.json:
        where = {"device": used.kind, "device_name": used.name, "threads": used.threads}
        results, waiting = [each.document() for each in benchmarks], [each.document() for each in undecided]
        print_json(op=op.name, dtype=op.precision.name, **where, results=results, undecided=waiting)
    else:
        for benchmark in benchmarks:
            say(_title(benchmark.comparison, used.name, used.threads))
            print_benchmark(benchmark)
        for each in undecided:
            say(f"Undecided: {each}. Run the command again when the machine is quieter.")
    return 1 if any(benchmark.failures for benchmark in benchmarks) else UNDECIDED if undecided else 0


def profile(options: Options) -> None:
    path = outside_store(options.trace or store_folder(options.store) / "trace.json", options.store)
    device, (comparison, *more) = _comparisons_of(options)
    if more:
        raise InputError("tuner profile takes one shape")
    op, shape, calls = comparison.op, dict(comparison.shape), options.calls
    document = {"op": op.name, "dtype": op.precision.name, "shape": shape, "device": device.kind, "calls": calls}
    if options.ranges_only:
        called = profiling.run_in_ranges(comparison, device, calls)
        if options.json:
            print_json(document)
        else:
            say(f"Made {calls} calls of each of {', '.join(each.variant for each in called)}")
        return

    profiles = profiling.profile(comparison, device, calls, path)
    if options.json:
        listed = [{"role": each.role, "variant": each.variant, **asdict(found)} for each, found in profiles.items()]
        print_json(**document, table=comparison.table_match, trace=str(path), contenders=listed)
    else:
        say(f"{_title(comparison, device.name, device.threads())}, for one call")
        _print_profiles(profiles)
        say(f"\nThe table's match is {comparison.table_match}.\nThe trace is in {path}: open it in chrome://tracing.")


def _comparisons_of(options: Options) -> tuple[Device, list[Comparison]]:
    # A published row carries a user's op, but not the templates from which other variants would be built.
    op, device = op_of(options, published=not options.variant), open_device(options.device)
    shapes = shapes_of(options, op)
    if not shapes:
        raise InputError(f"name a shape, as in --shape {op.gate.check_shapes[0]}")
    torch.set_num_threads(options.threads or default_threads())
    rows = Releases(store_folder(options.store)).current().rows
    return device, plan_comparisons(op, shapes, options.accuracy, options.variant, rows, device)


def _title(comparison: Comparison, device_name: str, threads: int) -> str:
    op = comparison.op
    return f"{op.name} in {op.precision} at {comparison.shape}, on {device_text(device_name, threads)}"


def histogram(samples: Sequence[float]) -> str:
    """Draws the samples as one line of bars, from the least to the greatest, on a logarithmic axis."""
    low, span = min(samples), math.log(max(samples) / min(samples)) or 1
    counts = Counter(min(int(_BINS * math.log(sample / low) / span), _BINS - 1) for sample in samples)
    heights = (math.ceil(len(_BARS) * counts[index] / max(counts.values())) for index in range(_BINS))
    return "".join(_BARS[height - 1] if height else _EMPTY_BIN for height in heights)


def print_benchmark(benchmark: Benchmark) -> None:
    timings, limit, on_gpu = benchmark.timings, benchmark.limit, benchmark.on_gpu
    figures, histograms = [], []
    for each in timings:
        times = map(time_text, [each.time_us, each.device_time_us] if on_gpu else [each.time_us])
        ratios = f"{each.spread:.1%}", f"{each.speedup:.2f}×", each.share_of_limit and f"{each.share_of_limit:.0%}"
        figures.append((each.role, variant_text(each.variant), *times, *ratios))
        samples = each.samples_us
        histograms.append((each.role, time_text(min(samples)), histogram(samples), time_text(max(samples))))
    print_table(("", "variant", ">time", *[">device time"] * on_gpu, ">spread", ">speed-up", ">of limit"), figures)
    print()
    print_table(("", ">least", f"{len(timings[0].samples_us)} samples", ">greatest"), histograms)
    if limit is None:
        print("\nThe machine was too busy to measure the device's limit.")
    else:
        precision = precision_of_products(benchmark.comparison.op.precision, on_gpu=on_gpu)
        print(
            f"\nThe limit is {time_text(benchmark.least_time_us)}, set by {benchmark.bound}: this device reached "
            f"{limit.flops_per_s / 1e9:,.0f} GFLOP/s in {precision}, "
            f"and {limit.bytes_per_s / 1e9:,.0f} GB/s in a copy."
        )
    if on_gpu and any(each.device_time_us is None for each in timings):
        print("A call has no device time if the host waits for the GPU during it.")
    say(f"The table's match is {benchmark.comparison.table_match}.")
    for contender, finding in benchmark.failures:
        say(f"{contender.variant} was not timed, because it failed its check ({cause_text(finding)}).")
    print()


def _print_profiles(profiles: dict[Contender, profiling.Profile]) -> None:
    rows = []
    for contender, each in profiles.items():
        memory = f"{each.allocations:g}", f"{each.allocated_bytes / 2**20:,.1f}"
        waits = f"{each.copies_to_host:g}", f"{each.synchronisations:g}"
        rows.append((contender.role, time_text(each.host_us), time_text(each.device_us), *memory, *waits))
    print_table(("", ">host", ">device", ">allocations", ">MiB", ">copies to host", ">synchronisations"), rows)
    for contender, found in profiles.items():
        say(f"\n{contender.role}: {variant_text(contender.variant, with_op=True)}")
        shown, rest = found.kernels[:SHOWN], found.kernels[SHOWN:]
        cells = ((each.name[:100], f"{each.calls:g}", time_text(each.time_us), f"{each.share:.1%}") for each in shown)
        print_table(("kernel", ">calls", ">time", ">share"), cells)
        if rest:
            print(f"and {len(rest)} more, with {sum(kernel.share for kernel in rest):.1%} of the time")
