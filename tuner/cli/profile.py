"""`tuner profile`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tuner.cli.contenders import add_contenders, fields_of
from tuner.cli.options import Commands, Options, command, outside_store, whole
from tuner.cli.output import plain, print_json, print_table
from tuner.formatting import device_text, time_text
from tuner.store.files import store_folder, write_atomically
from tuner.variants.errors import InputError

SHOWN = 8  # kernels of each contender


def add_to(commands: Commands) -> None:
    parser = command(commands, "profile", run, "show where a call's time goes, and write a Chrome trace", store=True)
    add_contenders(parser)
    parser.add_argument("--calls", type=whole(1, 100), default=5, metavar="N", help="of each; default: 5")
    parser.add_argument("--trace", type=Path, metavar="FILE", help="default: trace.json in the store")
    parser.add_argument("--ranges-only", action="store_true", help="only make the calls, in NVTX ranges, for Nsight")


def run(options: Options) -> None:
    from tuner.measure.device_lock import turn
    from tuner.measure.profiling import run_in_ranges, summary, traced
    from tuner.variants.load.kernel import Kernel

    path = outside_store(options.trace or store_folder(options.store) / "trace.json", options)
    op, device, (field, *more) = fields_of(options)
    if more:
        raise InputError("tuner profile takes one shape")
    roles = {each.variant: each.role for each in reversed(field.contenders)}
    kernels = {
        each.variant: Kernel(op, each.binary, device) for each in field.contenders if roles[each.variant] == each.role
    }
    inputs = op.gate.timing_case(field.shape, options.accuracy, device.place).inputs
    document: dict[str, Any] = {
        "op": op.name,
        "shape": dict(field.shape),
        "device": device.kind,
        "calls": options.calls,
    }
    with turn(device.identity()):
        if options.ranges_only:
            run_in_ranges(kernels, inputs, options.calls)
            print_json(document) if options.json else print(
                f"Made {options.calls} calls of each of {', '.join(kernels)}"
            )
            return
        trace = traced(kernels, inputs, options.calls)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, json.dumps(trace).encode())
    profiles = {name: summary(trace["traceEvents"], name, device.place.type == "cuda") for name in kernels}
    if options.json:
        listed = [{"role": roles[name], "variant": name, **asdict(each)} for name, each in profiles.items()]
        print_json(document | {"table": field.remark, "trace": str(path), "contenders": listed})
        return

    print(plain(f"{op.name} at {field.shape}, on {device_text(device.name, device.threads())}, for one call"))
    print_table(
        ("", ">host", ">device", ">allocations", ">MiB", ">copies to host", ">synchronisations"),
        (
            (
                roles[name],
                time_text(each.host_us),
                time_text(each.device_us),
                f"{each.allocations:g}",
                f"{each.allocated_bytes / 2**20:,.1f}",
                f"{each.copies_to_host:g}",
                f"{each.synchronisations:g}",
            )
            for name, each in profiles.items()
        ),
    )
    for name, each in profiles.items():
        print(plain(f"\n{roles[name]}: {name}"))
        print_table(
            ("kernel", ">calls", ">time", ">share"),
            (
                (one.name[:100], f"{one.calls:g}", time_text(one.time_us), f"{one.share:.1%}")
                for one in each.kernels[:SHOWN]
            ),
        )
        if rest := each.kernels[SHOWN:]:
            print(f"and {len(rest)} more, with {sum(one.share for one in rest):.1%}")
    print(plain(f"\nThe table's match is {field.remark}.\nThe trace is in {path}: open it in chrome://tracing."))
