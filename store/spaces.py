"""Recorded search spaces: a Parquet, CSV or JSON file with one row for each configuration. See docs/measuring.md."""

import functools
import gzip
import itertools
import json
import math
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tuner.store.axis_columns import axis_columns
from tuner.store.csv_files import cells, csv_text, read_lines
from tuner.store.errors import FileError
from tuner.store.files import write_atomically
from tuner.store.foreign_spaces import measurements_in, parse_json
from tuner.store.headings import SEPARATORS, Heading
from tuner.store.numerals import Numerals, number_of
from tuner.store.rows import as_stored
from tuner.store.safe_text import plain
from tuner.store.sheets import MOST_LINES_ABOVE, Remark, Remarks, read_sheet
from tuner.store.trials import Outcome, Trial

FORMAT_VERSION = 1  # a file without the column is of this version too
MOST_ROWS = 2_000_000
LARGEST_TEXT = 1 << 30  # bytes of CSV, or of JSON after unpacking
MOST_LEVELS = 1000  # distinct values, summed over all parameters
ABSENT = -1  # the value of a parameter that the configuration's family does not have
SUFFIXES = (".parquet", ".csv", ".tsv", ".json")  # a file with any other suffix is taken for Parquet
_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_PREFIX, _WORDS = "param.", "word."
_NEEDED = f"a space needs the columns {_PREFIX}<name> and time_ms"
_NULLS = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-")  # how other tools write a number that is missing
_SETTING_COLUMNS = ("op", "dtype", "accuracy", "device_name", "threads")
_STATUS = {Outcome.OK: "ok", Outcome.BUILD_ERROR: "compile_error"}
_DECODING_ERRORS = pa.ArrowException, OSError, json.JSONDecodeError, UnicodeError, RecursionError, EOFError, zlib.error


@dataclass(frozen=True)
class Recorded:
    """A recorded space: each parameter's value in each configuration, and each configuration's time."""

    columns: dict[str, list[int | str | None]]
    times_ms: list[float | None]  # None for a configuration that failed


def write_space(path: Path, trials: Sequence[Trial]) -> int:
    """Writes the latest trial of each variant in each setting, and returns how many those are."""
    latest = list({(trial.setting, trial.variant): trial for trial in trials}.values())
    points = [trial.point for trial in latest]
    columns = {}
    for name in dict.fromkeys(name for point in points for name in point):
        values = [point.get(name) for point in points]
        # The format's parameters are integers. A word is numbered, and is also kept in a column of its own, since
        # its number may differ between two files.
        if any(isinstance(value, str) for value in values):
            words = [None if value is None else str(value) for value in values]
            known = sorted(set(filter(None, words)))
            columns[_WORDS + name] = pa.array(words, pa.string())
            values = [None if word is None else known.index(word) for word in words]
        columns[_PREFIX + name] = pa.array([ABSENT if value is None else value for value in values], pa.int64())
    samples_ms = [[each / 1e3 for each in trial.finding.samples_us] for trial in latest]
    columns |= {
        "time_ms": pa.array([each.finding.time_us and each.finding.time_us / 1e3 for each in latest], pa.float64()),
        "status": [_STATUS.get(trial.finding.outcome, "runtime_error") for trial in latest],
        "samples_ms": pa.array(samples_ms, pa.list_(pa.float64())),
        "compile_ms": pa.array([trial.build_s and trial.build_s * 1e3 for trial in latest], pa.float64()),
        "variant": [trial.variant for trial in latest],
        "setting": [" ".join(map(str, as_stored(vars(trial.setting)).values())).strip() for trial in latest],
        "format_version": [FORMAT_VERSION] * len(latest),
    }
    columns |= {name: [getattr(trial.setting, name) for trial in latest] for name in _SETTING_COLUMNS}
    sizes = axis_columns([trial.setting.shape for trial in latest], columns)
    columns |= {name: pa.array(values, pa.int64()) for name, values in sizes.items()}
    write_atomically(path, _encoded(pa.table(columns), path.suffix.lower()))
    return len(latest)


def _encoded(table: pa.Table, suffix: str) -> bytes:
    if suffix in _SEPARATORS:
        rows = (list(row.values()) for row in table.to_pylist())
        return csv_text(table.column_names, rows, _SEPARATORS[suffix]).encode()
    if suffix == ".json":
        return (json.dumps(table.to_pylist()) + "\n").encode()
    pq.write_table(table, sink := pa.BufferOutputStream())
    return bytes(sink.getvalue())


def read_space(path: Path, remark: Remark | None = None) -> Recorded:
    """`remark` is told of a row that is skipped, and of an ambiguous time, which is otherwise refused."""
    suffix = ".parquet"
    try:
        if not path.is_file():
            raise ValueError("there is no such file")
        with path.open("rb") as file:
            is_parquet = file.read(4) == b"PAR1"  # it is read under any name
        if not is_parquet:
            suffix = next((each for each in (*SUFFIXES, ".json.gz") if path.name.lower().endswith(each)), suffix)
        if suffix.startswith(".json"):
            return _read_json(path, is_packed=suffix.endswith(".gz"))
        if suffix != ".parquet":
            return _recorded(_csv_columns(path, Remarks(path, remark)))
        with pq.ParquetFile(path) as table:
            _check_length(table.metadata.num_rows)
            return _recorded(table.read(_wanted(table.schema_arrow.names)).to_pydict())
    except _DECODING_ERRORS as error:
        kind = "Parquet" if suffix == ".parquet" else suffix[1:].upper()
        raise FileError(f"{path}: it is not a whole {kind} file: {plain(error)}") from None
    except ValueError as error:
        raise FileError(f"{path}: {error}") from None


def _read_json(path: Path, *, is_packed: bool) -> Recorded:
    with gzip.open(path) if is_packed else path.open("rb") as file:
        content = file.read(LARGEST_TEXT + 1)
    if len(content) > LARGEST_TEXT:
        raise ValueError(f"it is larger than the limit of {LARGEST_TEXT >> 20} MiB")
    rows = parse_json(content)
    if isinstance(rows, dict):
        measured = list(measurements_in(rows))
        _check_length(len(measured))
        names = dict.fromkeys(name for point, _ in measured for name in point)
        columns = {name: [point.get(name) for point, _ in measured] for name in names}
        _check_levels(columns)
        return Recorded(columns, [time for _, time in measured])
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise ValueError("a space in JSON is a list with an object for each row")
    _check_length(len(rows))
    table = pa.table({name: [row.get(name) for row in rows] for name in _wanted(itertools.chain(*rows))})
    return _recorded(table.to_pydict())


def _csv_columns(path: Path, remarks: Remarks) -> dict[str, list[object]]:
    lines = read_lines(path, LARGEST_TEXT)
    heading = _heading_in(lines)
    words = [name for name in heading.places if name.startswith(_WORDS)]
    counts = [name for name in heading.places if name.startswith(_PREFIX) or name == "format_version"]
    rows, numerals = read_sheet(lines, heading, (), "time_ms", remarks, words=words, counts=counts)
    columns: dict[str, list[object]] = {name: [] for name in heading.places}
    value_of = functools.cache(functools.partial(_value_of, numerals))
    for number, row in rows:
        try:
            time = row.pop("time_ms")
            has_time = time.lower() not in _NULLS and row.get("status", "ok").lower() == "ok"
            on_ambiguity = functools.partial(remarks.ambiguity, number)
            columns["time_ms"].append(numerals.time(time, on_ambiguity) if has_time else None)
            for name, cell in row.items():
                columns[name].append(value_of(name, cell))
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
    _check_length(len(columns["time_ms"]))
    return columns


def _heading_in(lines: Iterator[tuple[int, str]]) -> Heading:
    """Takes the lines up to the heading, above which anything may stand."""
    for _, line in itertools.islice(lines, MOST_LINES_ABOVE):
        for separator in SEPARATORS:
            written = cells(line, separator)
            names = [re.sub(r"^time\W+ms\W*$", "time_ms", cell.lower()).replace(" ", "_") for cell in written]
            if "time_ms" in names and any(name.startswith(_PREFIX) for name in names):
                # A parameter's name keeps its case, by which a prior's parameters are matched.
                for place, name in enumerate(names):
                    if name.startswith((_PREFIX, _WORDS)):
                        names[place] = f"{name.partition('.')[0]}.{written[place].partition('.')[2]}"
                if twice := [name for name in _wanted(names) if names.count(name) > 1]:
                    raise ValueError(f"two columns are named {twice[0]!r}")
                return Heading(separator, written, {name: names.index(name) for name in _wanted(names)})
    raise ValueError(_NEEDED)


def _value_of(numerals: Numerals, column: str, cell: str) -> object:
    """A cell of any column but that of the times."""
    if column in ("status", "setting") or column.startswith(_WORDS):
        return cell or None
    sign, digits = (-1, cell[1:]) if cell.startswith(("-", "\u2212")) else (1, cell)
    if (text := numerals.size(column, digits)).isdecimal():
        return sign * int(text)
    if (fraction := number_of(digits, ".") or number_of(digits, ",")) is not None:
        return sign * fraction
    return None if cell.lower() in ("", "nan") else cell


def _wanted(names: Iterable[str]) -> list[str]:
    fixed = ("time_ms", "status", "setting", "format_version")
    return [name for name in dict.fromkeys(names) if name in fixed or name.startswith((_PREFIX, _WORDS))]


def _check_length(rows: int) -> None:
    if not 1 <= rows <= MOST_ROWS:
        raise ValueError(f"it has {rows:,} rows, and a space has from 1 to {MOST_ROWS:,}")


def _check_levels(columns: dict[str, list[int | str | None]]) -> None:
    if (levels := sum(len(set(values)) for values in columns.values())) > MOST_LEVELS:
        raise ValueError(f"its parameters have {levels:,} values in all, and the limit is {MOST_LEVELS:,}")


def _recorded(found: dict[str, list[object]]) -> Recorded:
    if newer := set(found.get("format_version", ())) - {FORMAT_VERSION, None}:
        raise ValueError(f"its format version is {newer.pop()}, and this package reads {FORMAT_VERSION}")
    if len(settings := set(found.get("setting", ())) - {None}) > 1:
        raise ValueError(
            f"it mixes {len(settings)} shapes or devices: export one, with --shape, --device and --threads"
        )
    names = [name.removeprefix(_PREFIX) for name in found if name.startswith(_PREFIX)]
    if not names or "time_ms" not in found:
        raise ValueError(_NEEDED)
    columns = {
        name: [_level(name, row, value) for row, value in enumerate(found.get(_WORDS + name) or found[_PREFIX + name])]
        for name in names
    }
    _check_levels(columns)
    times: list[float | None] = []
    statuses = found.get("status") or ["ok"] * len(found["time_ms"])
    for row, (time, status) in enumerate(zip(found["time_ms"], statuses, strict=True)):
        if _is_null(time) or str(status).strip().lower() != "ok":
            times.append(None)
        elif isinstance(time, int | float) and 0 < time < math.inf:
            times.append(float(time))
        else:
            raise ValueError(f"time_ms in row {row} is {time!r}, not a positive number")
    return Recorded(columns, times)


def _is_null(value: object) -> bool:
    """pandas writes a null as NaN."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def _level(name: str, row: int, value: object) -> int | str | None:
    if _is_null(value) or value == ABSENT:
        return None
    if isinstance(value, str):
        return value
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    raise ValueError(f"{_PREFIX}{name} in row {row} is {value!r}, not a whole number")
