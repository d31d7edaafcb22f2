"""How times, shapes and devices are written for people, and read from them."""

import math
import re
from collections.abc import Mapping
from typing import Any

from tuner.store.jobs import IMPLIED_DTYPE
from tuner.store.safe_text import one_line
from tuner.values import Sizes
from tuner.variants.errors import InputError
from tuner.variants.ops.catalog import AXES, DEFAULT_OP

_MICROSECONDS = {"µs": 1, "ms": 1e3, "s": 1e6}
_SECONDS = {"ms": 1e-3, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}


def time_text(time_us: float | None) -> str:
    if time_us is None:
        return ""
    unit = "µs" if time_us < 1e3 else "ms" if time_us < 1e6 else "s"
    value = time_us / _MICROSECONDS[unit]
    return f"{value:.{2 if value < 10 else 1}f} {unit}"


def shape_text(sizes: Mapping[str, int], op: str | None = None) -> str:
    """Writes a stored shape as it is typed, such as 8x2048.

    The store does not know the order of the axes of a user's op, so those are named, as in `m=512 n=64`. Without `op`,
    a shape that has the axes of a built-in op is taken to belong to that op.
    """
    for name, axes in AXES.items():
        if op in (None, name) and set(axes[: len(sizes)]) == set(sizes) and len(sizes) >= len(axes.required):
            return "x".join(str(sizes[axis]) for axis in axes[: len(sizes)])
    return one_line(" ".join(f"{axis}={size}" for axis, size in sizes.items()))


def variant_text(variant: str, *, with_op: bool = False) -> str:
    """A variant's id. The baseline's is a plain word, because it is no kernel of ours."""
    brief = variant.partition("/")[2] or variant
    if re.fullmatch(r"library/method=\w+", brief):
        return "reference" if brief.endswith("=reference") else "torch"
    return variant if with_op else brief


def job_work(kind: str, request: Mapping[str, Any]) -> str:
    """What one of the daemon's jobs is to do: a search's op, dtype, accuracy and shapes, or else the job's kind."""
    listed = [shape_text(Sizes.parse(text), request.get("op")) for text in request.get("shapes", ())]
    if not (shapes := " ".join([*listed, *request.get("ranges", ())])):
        return kind
    op, dtype = request.get("op", DEFAULT_OP), request.get("dtype", IMPLIED_DTYPE)
    return one_line(f"{request.get('accuracy', 'strict')} search: {op} in {dtype} at {shapes}")


def device_text(name: str, threads: int) -> str:
    return one_line(f"{name}, {count(threads, 'thread')}" if threads else name)


def status_text(status: int) -> str:
    """How a process ended. The status is negative for a signal."""
    return f"signal {-status}" if status < 0 else f"exit status {status}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_line(message: str) -> str:
    """The very first line, unless that is no sentence and another mentions an error, as in a compiler's message."""
    first, *others = message.splitlines() or [""]
    if first.endswith(".") or "error" in first:
        return first.strip()
    return next((line for line in others if "error" in line), first).strip()


def seconds_of(text: str) -> float:
    """Reads a length of time such as `90`, `90s`, `1.5 min` or `1h30m`."""
    part = r"([0-9]+\.?[0-9]*|\.[0-9]+)\s*(ms|sec|min|s|m|h)\s*"
    spelt = text.strip().lower()
    if re.fullmatch(r"[0-9.]+", spelt):  # a bare number counts seconds
        spelt += "s"
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, spelt))
    if not re.fullmatch(f"(?:{part})+", spelt) or not 0 < seconds < math.inf:
        raise InputError(f"{text!r} is not a length of time above zero, such as 90s, 5m or 1h30m")
    return seconds


def job_detail(job: Mapping[str, Any]) -> str:
    """Says how far one of the daemon's jobs has come, or how it ended."""
    if job["error"]:
        return first_line(job["error"])
    if job["state"] == "running" and (progress := job["progress"]):
        if not progress["shape"]:  # as while it waits for its first device
            return str(progress["doing"])
        op = f"{progress['op']} in {progress.get('dtype')} at " if job["kind"] == "nightly" and "op" in progress else ""
        return f"{op}{progress['shape']}: {progress['trials']} of up to {progress['most']} trials, {progress['doing']}"
    if result := job["result"]:
        shapes = [str(each.get("shape")) for each in result.get("undecided", ())]
        shapes += [shape_text(each["shape"]) for each in result.get("results", ()) if each.get("noisy")]
        parts = [] if result["release"] is None else [f"published release {result['release']}"]
        if shapes:
            parts.append(one_line(f"undecided at {', '.join(shapes)}: the machine was too busy"))
        return "; ".join(parts) or "nothing changed"
    return ""
