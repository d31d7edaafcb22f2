"""A program's own recording of its calls, by op, dtype and shape."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from tuner.runtime.counting import collect_samples
from tuner.runtime.tally import Ledger
from tuner.store.workloads import Use, merged, write_workload

_LONGEST_BAR = 40  # characters


class Workload:
    """What `dispatch.record()` returns. Print it to see a table of its shapes, the costliest first."""

    def __init__(self, on_stop: "Callable[[Workload], None]", on_drop: Callable[[], None]) -> None:
        self._on_stop, self._id, self.ledger = on_stop, os.urandom(8).hex(), Ledger(on_drop)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self._on_stop(self)

    @property
    def uses(self) -> list[Use]:
        """One entry for each op, dtype, device, shape and match, the costliest first."""
        if any(kind.device != "cpu" for kind in list(self.ledger.tallies)):
            collect_samples(wait=True)
        return merged(tally.use(kind) for kind, tally in list(self.ledger.tallies.items()))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a CSV file for `tuner search --shapes`."""
        write_workload(Path(path).expanduser(), self.uses)

    def upload(self, url: str, *, token: str | None = None) -> None:
        """Sends the counts so far to a daemon. They replace any that this workload sent before.

        The token defaults to $TUNER_TOKEN. Raises ConnectionError if the daemon is down, ValueError if it refuses.
        """
        from tuner.http_client import upload_workload  # urllib3 is slow to import

        upload_workload(url, token, f"{self._id}-{os.getpid()}", self.uses)

    def histogram(self) -> str:
        """Each shape's share of the time, as bars."""
        uses = self.uses
        total = sum(use.time_us for use in uses) or 1
        longest = max((use.time_us for use in uses), default=0) or 1
        rows = [(use.op, use.dtype, use.shape, f"{use.time_us / total:.1%}") for use in uses]
        bars = ["#" * round(_LONGEST_BAR * use.time_us / longest) for use in uses]
        return "\n".join(f"{line}  {bar}".rstrip() for line, bar in zip(_aligned(rows), bars, strict=True))

    def __str__(self) -> str:
        rows = [
            (use.op, use.dtype, use.device, use.shape, use.match, f"{use.calls:,}", f"{use.time_us / 1e3:,.2f}")
            for use in self.uses
        ]
        lines = _aligned([("op", "dtype", "device", "shape", "match", "calls", "ms"), *rows])
        if dropped := self.ledger.dropped.calls:
            lines.append(f"and {dropped:,} calls at cheaper shapes, which were dropped")
        return "\n".join(lines)


def _aligned(rows: list[Any]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)) for row in rows]
