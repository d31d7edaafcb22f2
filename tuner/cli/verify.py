"""`tuner verify`."""

from collections import Counter
from typing import Any

from tuner.cli.options import Options
from tuner.cli.output import UNDECIDED, print_json, print_table, warn
from tuner.cli.progress import Lines
from tuner.cli.reading import is_release_number, key_filter
from tuner.cli.show import place_text, time_cells
from tuner.formatting import count, first_line, shape_text, variant_text
from tuner.inspection import verify as verifying
from tuner.inspection.serving_rows import ServingRows
from tuner.inspection.verify import FAILING, Verified
from tuner.measure.preflight import one_of_each_kind
from tuner.runtime.source import source_of
from tuner.store.files import store_folder
from tuner.store.releases import Releases
from tuner.store.rows import Contents
from tuner.store.safe_text import one_line
from tuner.variants.errors import InputError
from tuner.variants.load.devices import Device, Gpu

_NO_KERNEL_HERE = "no kernel of this table would serve on this machine"


def verify(options: Options) -> int:
    table, passes = _table(Releases(store_folder(options.store)), options.table), key_filter(options)
    rows = [row for row in table.rows if passes(row.key)]
    if table.rows and not rows:
        raise InputError(f"no row matches: release {table.release} has {count(len(table.rows), 'row')}")
    serving = ServingRows(table.rows, [Device(), *one_of_each_kind(Gpu)], options.threads)
    results = verifying.verify(rows, serving, Lines())
    ran = [each for each in results if each.status != "unused"]
    failed = [each for each in results if each.status in FAILING]
    undecided = [each for each in results if each.status == "undecided"]
    has_kernel_here = any(each.service and not each.service.why_unused for each in results)
    has_kernel_here |= any(map(serving.is_for_triton_here, rows))
    if not has_kernel_here:
        warn(_NO_KERNEL_HERE)
    status = 1 if failed or not has_kernel_here else UNDECIDED if undecided else 0
    if options.json:
        print_json(release=table.release, passed=status == 0, results=list(map(_document, results)))
        return status

    if ran:
        figures = (">time", ">torch", ">speed-up", ">published")
        print_table(("op", "dtype", "accuracy", ">shape", "ran on", *figures, "status"), map(_cells, ran))
        print()
    for reason, number in Counter(each.message for each in results if each.status == "unused").items():
        print(one_line(f"{count(number, 'row')} not timed: {reason}"))
    for each in [*undecided, *failed]:
        row = each.row
        winner = variant_text(row.variant, with_op=True)
        name = f"the row of {row.op} in {row.dtype}, {row.accuracy}, at {place_text(row.key)} ({winner})"
        print(one_line(f"{each.status.capitalize()}: {name}: {first_line(each.message)}"))
    checked, bad, untimed = (len({each.row.key for each in group}) for group in (ran, failed, undecided))
    if status == 1:
        print(f"Failed: {bad:,} of {count(checked, 'row')}." if bad else f"Failed: {_NO_KERNEL_HERE}.")
    elif untimed:
        print(f"Undecided: {untimed:,} of {count(checked, 'row')}. Verify again when the machine is quieter.")
    else:
        print(f"Passed: {count(checked, 'row')}.")
    return status


def _table(releases: Releases, name: str | None) -> Contents:
    if name and is_release_number(name):
        return releases.read(int(name))
    if name is None and not releases.current_path.exists():
        raise InputError(f"nothing is published at {releases.current_path}")
    source = source_of(releases.current_path if name is None else name)
    loaded = source.read(allow_saved_copy=False)
    if loaded is None:
        raise InputError(f"nothing is published at {source.name}")
    return loaded.table


def _document(result: Verified) -> dict[str, Any]:
    row, service = result.row, result.service
    found = {name: getattr(result, name) for name in ("status", "message", "time_us", "baseline_us")}
    ran = service and {"device_name": service.device.name, "threads": service.threads, "shape": dict(service.shape)}
    return {**row.key.document(), "variant": row.variant, **found, "ran": ran}


def _cells(result: Verified) -> tuple[object, ...]:
    row, service = result.row, result.service
    shape = shape_text(row.shape, row.op)
    if service and service.shape != row.shape:
        shape += f", at {shape_text(service.shape.key, row.op)}"
    ran_on = service and (count(service.threads, "thread") if service.threads else service.device.name)
    figures = *time_cells(result.time_us, result.baseline_us), f"{row.baseline_us / row.time_us:.2f}×"
    return row.op, row.dtype, row.accuracy, shape, ran_on, *figures, result.status
