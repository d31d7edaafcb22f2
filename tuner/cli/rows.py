"""How rows of the dispatch table are shown."""

from collections.abc import Container, Sequence

from tuner.cli.output import print_table
from tuner.formatting import device_text, shape_text, time_text
from tuner.store.rows import Key, Row
from tuner.store.safe_text import one_line


def print_rows(rows: Sequence[Row], undecided: Container[Key] = ()) -> None:
    """Prints one table for each op, dtype, accuracy and device. The rows of `undecided` keys are marked."""
    groups: dict[str, list[Row]] = {}
    for row in rows:
        title = f"{row.op}, {row.dtype}, {row.accuracy}, on {device_text(row.device_name, row.threads)}"
        groups.setdefault(title, []).append(row)
    for title, group in groups.items():
        print(one_line(title))
        print_table(
            (">shape", "winner", ">time", ">torch", ">speed-up", ">residual"),
            (
                (
                    shape_text(row.shape, row.op),
                    one_line(row.variant.removeprefix(f"{row.op}/")) + (" (undecided)" if row.key in undecided else ""),
                    time_text(row.time_us),
                    time_text(row.baseline_us),
                    f"{row.baseline_us / row.time_us:.2f}×",
                    f"{row.residual:.2g}",
                )
                for row in group
            ),
        )
        print()
