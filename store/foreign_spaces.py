"""Reads the JSON files of other tuners as recorded spaces: Kernel Tuner's cache files, and the T4 results format."""

import contextlib
import json
import math
import re
import statistics
from collections.abc import Iterator, Mapping
from typing import Any

Point = dict[str, int | str | None]
Measured = tuple[Point, float | None]  # a configuration and its milliseconds, or None if it failed

_FAILED_MS = 1e20  # old versions of Kernel Tuner give a failure this time
_MILLISECONDS_IN = {  # in the singular; the misspelling is found in published files
    **dict.fromkeys(("s", "sec", "second"), 1e3),
    **dict.fromkeys(("ms", "msec", "millisecond", "milisecond"), 1.0),
    **dict.fromkeys(("us", "µs", "μs", "usec", "microsecond"), 1e-3),
    **dict.fromkeys(("ns", "nsec", "nanosecond"), 1e-6),
}


def parse_json(content: bytes) -> Any:
    """Kernel Tuner appends to its cache as it runs, and closes the last two braces only when it ends."""
    try:
        return json.loads(content)
    except json.JSONDecodeError:
        with contextlib.suppress(json.JSONDecodeError):
            if "cache" in (closed := json.loads(content.rstrip().removesuffix(b",") + b"}}")):
                return closed
        raise


def measurements_in(document: Mapping[str, Any]) -> Iterator[Measured]:
    """One for each configuration, in the file's order. It raises ValueError if the document is of neither format."""
    if isinstance(document.get("cache"), dict) and "tune_params_keys" in document:
        what, entries, read = "Kernel Tuner's cache", document["cache"].values(), _cached
    elif isinstance(document.get("results"), list):
        what, entries, read = "the T4 results", document["results"], _t4_result
    else:
        raise ValueError("it is not a list of rows, a cache file of Kernel Tuner, or T4 results")
    for row, entry in enumerate(entries):
        try:
            yield read(entry, document)
        except KeyError as error:
            raise ValueError(f"row {row} of {what} has no {error}") from None
        except (TypeError, AttributeError, ValueError, OverflowError) as error:
            raise ValueError(f"row {row} of {what} is malformed: {error}") from None


def _cached(entry: Mapping[str, Any], document: Mapping[str, Any]) -> Measured:
    """A failure has a word such as `CompilationFailedConfig`, in `__error__` or in the place of its objective."""
    point = {str(name): _level(entry[name]) for name in document["tune_params_keys"]}
    words = (value for name, value in entry.items() if name not in point and isinstance(value, str))
    if "__error__" in entry or any(word.endswith("Config") for word in words):
        return point, None
    return point, _time(entry["time"], "ms")


def _t4_result(entry: Mapping[str, Any], document: Mapping[str, Any]) -> Measured:
    """The time is the measurement named `time`, or else an objective that is a time, or else the mean run time."""
    point = {name: _level(value) for name, value in entry["configuration"].items()}
    if entry["invalidity"] != "correct" or entry.get("correctness") == 0:
        return point, None
    measurements = entry.get("measurements") or ()
    timed = [each for each in measurements if _milliseconds_in(each.get("unit") or "")]
    named = [each for each in measurements if each["name"].lower() == "time"]
    named += [each for each in timed if each["name"] in (entry.get("objectives") or ())]
    if named and named[0].get("unit"):
        return point, _time(named[0]["value"], named[0]["unit"])
    if not (unit := (document.get("metadata") or {}).get("timeunit")):
        if len({_milliseconds_in(each["unit"]) for each in timed}) > 1:
            raise ValueError("its times have several units: name that of the run times in metadata.timeunit")
        unit = timed[0]["unit"] if timed else "ms"
    return point, _time(named[0]["value"] if named else entry["times"]["runtimes"], unit)


def _milliseconds_in(unit: str) -> float | None:
    name = unit.strip().lower()
    return _MILLISECONDS_IN.get(name) or _MILLISECONDS_IN.get(name.removesuffix("s"))


def _time(value: Any, unit: str) -> float | None:
    if isinstance(value, str) and value.endswith("Config"):
        return None
    if not (scale := _milliseconds_in(unit)):
        raise ValueError(f"{unit!r:.40} is not a unit of time")
    number = statistics.fmean(value) if isinstance(value, list) and value else value
    if not isinstance(number, int | float) or number <= 0:
        raise ValueError(f"its time is {number!r:.40}, not a positive number")
    return None if math.isnan(number) or number >= _FAILED_MS else number * scale


def _level(value: object) -> int | str | None:
    """A parameter may have any value there. One that is not a whole number becomes a word."""
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    if isinstance(value, str) and re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value):
        return int(value)
    return value if value is None or isinstance(value, str) else json.dumps(value)
