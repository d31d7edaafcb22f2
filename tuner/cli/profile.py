"""`tuner profile`."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner.cli.comparing import add_comparison_options, comparisons_of
from tuner.cli.options import Commands, Options, command, outside_store, whole
from tuner.cli.output import plain, print_json, print_table
from tuner.formatting import device_text, time_text
from tuner.store.files import store_folder
from tuner.variants.errors import InputError

if TYPE_CHECKING:
    from tuner.inspection.contenders import Contender
    from tuner.inspection.profiling import Profile

SHOWN = 8  # how many of each contender's kernels are listed


def add_to(commands: Commands) -> None:
    examples = ("tuner profile --shape 8x2048 --trace trace.json",)
    summary = "show where a call's time goes, and write a Chrome trace"
    parser = command(commands, "profile", run, summary, examples, store=True)
    add_comparison_options(parser, "the one shape to profile")
    parser.add_argument("--calls", type=whole(1, 100), default=5, metavar="N", help="calls of each kernel; default: 5")
    parser.add_argument("--trace", type=Path, metavar="FILE", help="default: trace.json in the store")
    parser.add_argument("--ranges-only", action="store_true", help="only make the calls, in NVTX ranges, for Nsight")


def run(options: Options) -> None:
    from tuner.inspection import profiling

    path = outside_store(options.trace or store_folder(options.store) / "trace.json", options)
    device, (comparison, *more) = comparisons_of(options)
    if more:
        raise InputError("tuner profile takes one shape")
    op = comparison.op
    document: dict[str, Any] = {
        "op": op.name,
        "dtype": op.precision.name,
        "shape": dict(comparison.shape),
        "device": device.kind,
        "calls": options.calls,
    }
    if options.ranges_only:
        profiling.run_in_ranges(comparison, device, options.calls)
        if options.json:
            print_json(document)
        else:
            variants = ", ".join(profiling.distinct_contenders(comparison))
            print(plain(f"Made {options.calls} calls of each of {variants}"))
        return

    profiles = profiling.profile(comparison, device, options.calls, path)
    if options.json:
        listed = [{"role": each.role, "variant": each.variant, **asdict(profile)} for each, profile in profiles]
        print_json(document | {"table": comparison.table_match, "trace": str(path), "contenders": listed})
        return
    where = f"at {comparison.shape}, on {device_text(device.name, device.threads())}"
    print(plain(f"{op.name} in {op.precision} {where}, for one call"))
    _print(profiles)
    print(plain(f"\nThe table's match is {comparison.table_match}."))
    print(plain(f"The trace is in {path}: open it in chrome://tracing."))


def _print(profiles: Sequence[tuple["Contender", "Profile"]]) -> None:
    print_table(
        ("", ">host", ">device", ">allocations", ">MiB", ">copies to host", ">synchronisations"),
        (
            (
                contender.role,
                time_text(profile.host_us),
                time_text(profile.device_us),
                f"{profile.allocations:g}",
                f"{profile.allocated_bytes / 2**20:,.1f}",
                f"{profile.copies_to_host:g}",
                f"{profile.synchronisations:g}",
            )
            for contender, profile in profiles
        ),
    )
    for contender, profile in profiles:
        print(plain(f"\n{contender.role}: {contender.variant}"))
        print_table(
            ("kernel", ">calls", ">time", ">share"),
            (
                (kernel.name[:100], f"{kernel.calls:g}", time_text(kernel.time_us), f"{kernel.share:.1%}")
                for kernel in profile.kernels[:SHOWN]
            ),
        )
        if rest := profile.kernels[SHOWN:]:
            print(f"and {len(rest)} more, with {sum(kernel.share for kernel in rest):.1%} of the time")
