"""`tuner verify`."""

from collections import Counter
from typing import TYPE_CHECKING, Any

from tuner.cli.filters import add_filters, key_filter
from tuner.cli.options import Commands, Options, command, is_release_number, whole
from tuner.cli.outcomes import UNDECIDED
from tuner.cli.output import print_json, print_table, warn
from tuner.formatting import count, device_text, first_line, shape_text, time_text
from tuner.store.files import store_folder
from tuner.store.safe_text import one_line
from tuner.variants.errors import InputError

if TYPE_CHECKING:
    from tuner.inspection.verify import Verified
    from tuner.store.rows import Contents

_NO_KERNEL_HERE = "no kernel of this table would serve on this machine"


def add_to(commands: Commands) -> None:
    summary = "check and time the table's kernels on this machine, and exit with 1 unless all are right and fast"
    examples = ("tuner verify", "tuner verify staging/dispatch.parquet --op cholesky")
    parser = command(commands, "verify", run, summary, examples, store=True)
    about_table = "a table's file or URL, a store's folder, or a release's number; default: the current table"
    parser.add_argument(
        "table", nargs="?", metavar="TABLE", help=f"{about_table}. A table holds code, and this runs it"
    )
    add_filters(parser)
    parser.add_argument(
        "--threads", type=whole(1, 1024), metavar="N", help="threads on the CPU; default: torch's, and each row's own"
    )


def run(options: Options) -> int:
    from tuner.cli.progress import Lines
    from tuner.inspection.serving_rows import ServingRows
    from tuner.inspection.verify import FAILING, devices_here, verify

    table, passes = _table(options), key_filter(options)
    rows = [row for row in table.rows if passes(row.key)]
    if table.rows and not rows:
        raise InputError(f"no row matches: release {table.release} has {count(len(table.rows), 'row')}")
    results = verify(rows, ServingRows(table.rows, devices_here(), options.threads), Lines())
    failed = [each for each in results if each.status in FAILING]
    undecided = [each for each in results if each.status == "undecided"]
    has_kernel_here = any(each.service and not each.service.why_unused for each in results)
    if not has_kernel_here:
        warn(_NO_KERNEL_HERE)
    if options.json:
        passed = has_kernel_here and not (failed or undecided)
        print_json({"release": table.release, "passed": passed, "results": list(map(_document, results))})
    else:
        _print(results, failed, undecided, has_kernel_here)
    return 1 if failed or not has_kernel_here else UNDECIDED if undecided else 0


def _table(options: Options) -> "Contents":
    from tuner.runtime.source import source_of
    from tuner.store.releases import Releases

    releases, name = Releases(store_folder(options.store)), options.table
    if name and is_release_number(name):
        return releases.read(int(name))
    if name is None and not releases.current_path.exists():
        raise InputError(f"nothing is published at {releases.current_path}")
    source = source_of(releases.current_path if name is None else name)
    loaded = source.read(allow_saved_copy=False)
    if loaded is None:
        raise InputError(f"nothing is published at {source.name}")
    return loaded.table


def _document(result: "Verified") -> dict[str, Any]:
    row, service = result.row, result.service
    return {
        **row.key._asdict(),
        "variant": row.variant,
        "status": result.status,
        "message": result.message,
        "time_us": result.time_us,
        "baseline_us": result.baseline_us,
        "ran": service
        and {"device_name": service.device.name, "threads": service.threads, "shape": dict(service.shape)},
    }


def _print(
    results: list["Verified"], failed: list["Verified"], undecided: list["Verified"], has_kernel_here: bool
) -> None:
    ran = [each for each in results if each.status != "unused"]
    if ran:
        print_table(
            ("op", "dtype", "accuracy", ">shape", "ran on", ">time", ">torch", ">speed-up", ">published", "status"),
            map(_cells, ran),
        )
        print()
    unused = Counter(each.message for each in results if each.status == "unused")
    for reason, rows in unused.items():
        print(one_line(f"{count(rows, 'row')} not timed: {reason}"))
    for each in [*undecided, *failed]:
        row, label = each.row, each.status.capitalize()
        where = f"{shape_text(row.shape, row.op)} on {device_text(row.device_name, row.threads)}"
        name = f"the row of {row.op} in {row.dtype}, {row.accuracy}, at {where} ({row.variant})"
        print(one_line(f"{label}: {name}: {first_line(each.message)}"))
    checked, bad, untimed = (len({each.row.key for each in group}) for group in (ran, failed, undecided))
    if bad:
        print(f"Failed: {bad:,} of {count(checked, 'row')}.")
    elif not has_kernel_here:
        print(f"Failed: {_NO_KERNEL_HERE}.")
    elif untimed:
        print(f"Undecided: {untimed:,} of {count(checked, 'row')}. Verify again when the machine is quieter.")
    else:
        print(f"Passed: {count(checked, 'row')}.")


def _cells(result: "Verified") -> list[object]:
    row, service = result.row, result.service
    shape = shape_text(row.shape, row.op)
    if service and service.shape != row.shape:
        shape += f", at {shape_text(service.shape.key, row.op)}"
    return [
        *(row.op, row.dtype, row.accuracy, shape),
        service and (count(service.threads, "thread") if service.threads else service.device.name),
        time_text(result.time_us),
        time_text(result.baseline_us),
        f"{result.baseline_us / result.time_us:.2f}×" if result.time_us and result.baseline_us else None,
        f"{row.baseline_us / row.time_us:.2f}×",
        result.status,
    ]
