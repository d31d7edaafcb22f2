"""The dispatch table's format. See docs/table.md."""

import hashlib
import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from tuner.store.axis_columns import axis_columns
from tuner.store.errors import TableError
from tuner.store.rows import LARGEST_TABLE, Contents, as_stored, parsed, read_bytes
from tuner.store.rows import Key as Key
from tuner.store.rows import Row as Row  # users' pickles name it here
from tuner.values import ACCURACIES

FORMAT_VERSION = 1
KINDS = ("native", "builtin", "python", "triton")
REPLACED = "replaced_kernels"  # an optional column: see merging.py
_NOTE, _RELEASE = b"tuner.note", b"tuner.release"  # keys of the file's metadata
_TYPES: dict[object, pa.DataType] = {int: pa.int64(), float: pa.float64(), bytes | None: pa.binary()}
_ROW_COLUMNS = [(each.name, _TYPES.get(each.type, pa.string())) for each in fields(Row)]
_REQUIRED = pa.schema(
    [*_ROW_COLUMNS, ("binary_sha256", pa.string()), ("format_version", pa.int64()), ("release", pa.int64())]
)
_COPIED_AXES = ("batch", "n")  # these sizes get columns of their own for people who read the file
SCHEMA = pa.schema([*list(_REQUIRED)[:2], *((axis, pa.int64()) for axis in _COPIED_AXES), *list(_REQUIRED)[2:]])


@dataclass(frozen=True)
class Table(Contents):
    note: str = ""  # how the release was made; only releases.py reads it
    # The file as it was read, so that a merge keeps the rows and columns of later versions.
    whole: pa.Table = field(default_factory=lambda: pa.Table.from_batches([], SCHEMA), repr=False, compare=False)


class Entry(NamedTuple):
    """The fields that every row has, even one of a kind that this package does not know."""

    key: Key
    variant: str
    binary_sha256: str | None
    tuned_at: str


class Change(NamedTuple):
    kind: str  # added, removed or changed
    key: Key
    before: Row | None
    after: Row | None


def changes(before: Table, after: Table) -> list[Change]:
    old, new = ({row.key: row for row in table.rows} for table in (before, after))
    kinds = dict.fromkeys(old, "removed") | {key: "changed" if key in old else "added" for key in new}
    pairs = (Change(kind, key, old.get(key), new.get(key)) for key, kind in kinds.items())
    return [each for each in pairs if each.before != each.after]


def arrow_of(rows: Sequence[Row]) -> pa.Table:
    records = [as_stored(vars(row)) | {"binary_sha256": row.binary_sha256} for row in rows]
    for record, row in zip(records, rows, strict=True):
        record.update({axis: row.shape.get(axis) for axis in _COPIED_AXES})
    return pa.Table.from_pylist(records, SCHEMA)


def entries_of(table: pa.Table) -> list[Entry]:
    keys = zip(*table.select(Key._fields).to_pydict().values(), strict=True)
    return list(map(Entry, map(Key.parse, keys), *table.select(Entry._fields[1:]).to_pydict().values()))


def filtered(table: pa.Table, keep: Callable[[Entry], bool]) -> pa.Table:
    return table.filter(pa.array([keep(entry) for entry in entries_of(table)], pa.bool_()))


def joined(parts: Sequence[pa.Table]) -> pa.Table:
    """All their rows, with all their columns."""
    parts = [_with_column(part, "binary", part["binary"].cast(pa.binary())) for part in parts]
    try:
        return pa.concat_tables(parts, promote_options="permissive")
    except pa.ArrowException as error:
        raise TableError(f"the tables cannot be merged: {error}") from None


def with_axis_columns(table: pa.Table) -> pa.Table:
    """Adds a column for each axis. Readers ignore them, and a merge keeps them."""
    shapes = [entry.key.shape for entry in entries_of(table)]
    for name, sizes in axis_columns(shapes, [*_REQUIRED.names, REPLACED]).items():
        table = _with_column(table, name, pa.array(sizes, pa.int64()))
    return table


def _with_column(table: pa.Table, name: str, values: pa.Array | pa.ChunkedArray) -> pa.Table:
    if name in table.column_names:
        return table.set_column(table.column_names.index(name), name, values)
    return table.append_column(name, values)


def encode(table: pa.Table, release: int, note: str = "") -> bytes:
    for name, value in (("format_version", FORMAT_VERSION), ("release", release)):
        table = _with_column(table, name, pa.array([value] * len(table), pa.int64()))
    sink = pa.BufferOutputStream()
    # Shapes often share a winner. With Parquet's dictionary encoding, its binary is stored, read and hashed once.
    pq.write_table(
        table.replace_schema_metadata({_NOTE: note, _RELEASE: str(release)}),
        sink,
        compression="zstd",
        dictionary_pagesize_limit=LARGEST_TABLE,
        write_page_checksum=True,
        write_statistics=False,
    )
    return bytes(sink.getvalue())


def read_table(path: Path) -> Table:
    return decode(read_bytes(path), str(path))


def read_label(path: Path) -> tuple[int, str] | None:
    """A table's release number and note, from its footer alone. None if they are gone or cannot be read."""
    try:
        metadata = pq.read_metadata(path).metadata or {}
        return int(metadata[_RELEASE]), metadata[_NOTE].decode()
    except (pa.ArrowException, OSError, ValueError, LookupError):
        return None


def decode(content: bytes, name: str) -> Table:
    """Checks everything that can be checked without loading a binary."""
    try:
        shared = [name for name in pq.ParquetFile(pa.BufferReader(content)).schema.names if name == "binary"]
        file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True, read_dictionary=shared)
        found = file.read(use_threads=False)
        if len(found) != file.metadata.num_rows:
            raise ValueError("some of its rows are missing")
        found.validate(full=True)
    except (pa.ArrowException, OSError, ValueError, LookupError) as error:
        raise TableError(f"{name}: it is not a whole Parquet file: {' '.join(str(error).split())}") from None
    try:
        whole = _with_our_types(found)
        records = whole.select([name for name in _REQUIRED.names if name != "binary"]).to_pylist()
        pairs = enumerate(zip(records, _binaries(whole["binary"]), strict=True))
        rows = tuple(_row(number, record, *binary) for number, (record, binary) in pairs if _is_known(record))
        metadata = found.schema.metadata or {}
        # Only a table with no rows needs the metadata for its number.
        release = max((record["release"] or 0 for record in records), default=int(metadata.get(_RELEASE, 0)))
        return Table(rows, release or None, metadata.get(_NOTE, b"").decode(), whole)
    except (pa.ArrowException, ValueError) as error:
        raise TableError(f"{name}: {' '.join(str(error).split())}") from None


def _binaries(column: pa.ChunkedArray) -> Iterator[tuple[bytes | None, str | None]]:
    """Each row's binary and its hash."""
    for chunk in column.chunks:
        coded = chunk if pa.types.is_dictionary(chunk.type) else chunk.dictionary_encode()
        distinct = [(binary, hashlib.sha256(binary).hexdigest()) for binary in coded.dictionary.to_pylist()]
        yield from ((None, None) if index is None else distinct[index] for index in coded.indices.to_pylist())


def _with_our_types(found: pa.Table) -> pa.Table:
    """Checks the columns and restores their types, which pandas and DuckDB change when they save a table."""
    names = found.column_names
    if len(set(names)) < len(names):
        raise ValueError("two of its columns have one name")
    if "format_version" in names:
        versions = set(_cast(found["format_version"], pa.int64()).to_pylist())
        if unknown := [version for version in versions if version is None or not 1 <= version <= FORMAT_VERSION]:
            advice = "upgrade variant-tuner" if (unknown[0] or 0) > FORMAT_VERSION else "it is damaged"
            raise ValueError(f"its format version is {unknown[0]}, and this package reads {FORMAT_VERSION}: {advice}")
    if missing := [name for name in _REQUIRED.names if name not in names]:
        raise ValueError(f"it has no column {', '.join(missing)}")
    columns = {name: found[name] for name in names}
    for column in SCHEMA:
        stored = columns.get(column.name)
        if stored is not None and stored.type == pa.dictionary(pa.int32(), pa.binary()) and column.name == "binary":
            continue
        try:
            columns[column.name] = pa.nulls(len(found), column.type) if stored is None else _cast(stored, column.type)
        except pa.ArrowException:
            raise ValueError(f"its column {column.name} does not hold {column.type} values") from None
    return pa.Table.from_arrays(list(columns.values()), list(columns))


def _cast(column: pa.ChunkedArray, wanted: pa.DataType) -> pa.ChunkedArray:
    if column.type == wanted:  # a cast imports pyarrow.compute, which takes longer than reading the table
        return column
    if column.null_count == len(column):
        return pa.chunked_array([pa.nulls(len(column), wanted)])
    return column.cast(wanted)


def _is_known(record: dict[str, Any]) -> bool:
    """A later version may have further kinds, and further levels of accuracy."""
    return record["kind"] in KINDS and record["accuracy"] in (*ACCURACIES, None)


def _row(number: int, record: dict[str, Any], binary: bytes | None, digest: str | None) -> Row:
    has_binary = record["kind"] != "builtin"
    stored = {name: record.get(name) for name, _ in _ROW_COLUMNS} | {"binary": binary if has_binary else None}
    if empty := [name for name, value in stored.items() if value is None and (has_binary or name != "binary")]:
        raise ValueError(f"row {number} has no {', '.join(empty)}")
    if has_binary and digest != record["binary_sha256"]:
        raise ValueError(f"the binary in row {number} does not have the SHA-256 that the row states")
    try:
        row = Row(**parsed(stored))
        valid = row.serves.covers(row.shape) and isinstance(json.loads(row.params), dict)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        valid = False
    if not valid:
        raise ValueError(f"row {number} has a malformed shape, range or parameters")
    if not (0 < row.time_us < math.inf and 0 < row.baseline_us < math.inf and math.isfinite(row.spread + row.residual)):
        raise ValueError(f"row {number} has a figure that is not a positive number")
    return row
