"""`tuner releases`, `diff`, `rollback`, `export` and `merge`."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tuner.cli.options import Options
from tuner.cli.output import outside_store, print_json, print_table, remark, say
from tuner.cli.reading import is_release_number, key_filter
from tuner.formatting import count, device_text, shape_text, time_text, variant_text
from tuner.store.advice import command_for
from tuner.store.axis_columns import axis_columns
from tuner.store.csv_files import csv_text
from tuner.store.errors import TableError
from tuner.store.files import store_folder, write_atomically
from tuner.store.merging import LeftOut
from tuner.store.releases import Note, Releases
from tuner.store.rows import Key, Row, read_bytes
from tuner.store.table import Table, changes, decode, encode, entries_of, filtered, read_table, with_axis_columns
from tuner.variants.errors import InputError, KernelError, MachineError
from tuner.variants.load.archive import has_op_file

_KEY_HEADINGS = ("op", "dtype", "accuracy", ">shape", "device")
_WHY_LEFT_OUT = {
    "withdrawn": "a search found its kernel wrong",
    "held": "a rollback holds it back",
    "earlier": "it was not tuned later",
    "torch": "torch won, but not against this kernel",
    "slower": "it is slower, or gains less over torch",
}


def releases(options: Options) -> None:
    kept = Releases(store_folder(options.store))
    try:
        current = kept.current()
    except TableError as error:
        remark(f"{error}; to restore it, run {command_for(kept.store, 'rollback')}")
        current = Table()
    listed = {number: _description(kept.path(number)) for number in kept.numbers()}
    holds = sorted(kept.note(current).holds, key=str)
    if options.json:
        entries = [{"release": each, "current": each == current.release, **listed[each]} for each in listed]
        held = [{**key.document(), "variant": variant} for key, variant in holds]
        print_json(current=current.release, releases=entries, holds=held)
    elif not listed:
        print(f"There is no release in {kept.folder}.")
    else:
        rows = ((f"* {each}" if each == current.release else each, *listed[each].values()) for each in listed)
        print_table((">release", "created", "by", ">rows", "sha256"), rows)
        if holds:
            print("\nHeld back by rollbacks:")
            print_table(
                (*_KEY_HEADINGS, "variant"),
                ((*_key_cells(key), variant_text(each, with_op=True)) for key, each in holds),
            )
            _print_how_to_lift(kept)


def _description(release: Path) -> dict[str, Any]:
    try:
        table = decode(content := read_bytes(release), str(release))
    except TableError as error:
        return {"created": None, "action": f"unreadable: {error}", "rows": None, "sha256": None}
    note, digest = Note.of(table) or Note(created=""), hashlib.sha256(content).hexdigest()
    return {"created": note.created, "action": note.action, "rows": len(table.whole), "sha256": digest}


def diff(options: Options) -> int:
    kept = Releases(store_folder(options.store))
    before, after = _named(kept, options.before), _named(kept, options.after)
    _print_changes(before, after, options)
    # The entries include the rows of kinds that this package does not know.
    differs = changes(before, after) or set(entries_of(before.whole)) != set(entries_of(after.whole))
    return 1 if options.exit_code and differs else 0


def _named(kept: Releases, name: str | None) -> Table:
    if name is None:
        return kept.current()
    return kept.read(int(name)) if is_release_number(name) else read_table(Path(name))


def rollback(options: Options) -> None:
    kept = Releases(store_folder(options.store))
    try:
        before = kept.current()
    except TableError:
        before = Table()
    number = kept.lift_holds() if options.lift else kept.rollback(options.number)
    _print_changes(before, kept.read(number) if number else before, options, release=number)
    if not options.json:
        _print_release(kept, number)


def merge(options: Options) -> None:
    kept, tables = Releases(store_folder(options.store)), [read_table(path) for path in options.files]
    before, left_out = kept.current(), list[LeftOut]()
    number = kept.merge(tables, lambda old, new: options.latest or _op_has_changed(old, new), left_out.append)
    documents = [
        {"reason": reason, **entry.key.document(), "variant": entry.variant, "kept": stays and stays.variant}
        for reason, entry, _, stays in left_out
    ]
    if options.json or number or not left_out:
        _print_changes(before, kept.read(number) if number else before, options, release=number, left_out=documents)
    if options.json:
        return
    if left_out:
        print(f"Left out {count(len(left_out), 'row')}:")
        rows = (
            (*_key_cells(entry.key), _brief(row) or entry.variant, _brief(stays), _WHY_LEFT_OUT[reason])
            for reason, entry, row, stays in left_out
        )
        print_table((*_KEY_HEADINGS, "left out", "kept", "why"), rows)
    if any(each.reason in ("torch", "slower") for each in left_out):
        print("To take the later rows whatever their times, add --latest.")
    if any(each.reason == "held" for each in left_out):
        _print_how_to_lift(kept)
    _print_release(kept, number)


def _op_has_changed(old: Row, new: Row) -> bool:
    """Whether the rows are of two definitions of a user's op. Then their times are not of the same work."""
    if not (has_op_file(old.binary) and has_op_file(new.binary)):
        return False
    from tuner.runtime.table_ops import TableOps  # it imports torch

    try:
        return not TableOps([new]).named(new.op)[0].accepts(old.binary)
    except (InputError, KernelError, MachineError):  # its file does not load here
        return False


def export(options: Options) -> None:
    kept, path = Releases(store_folder(options.store)), options.file
    suffix = path.suffix.lower() if path else ".json" if options.json else ".csv"
    if suffix not in (".parquet", ".csv", ".json"):
        raise InputError(f"{path} must end in .parquet, .csv or .json")
    table = kept.current() if options.release is None else kept.read(options.release)
    wanted = key_filter(options)
    chosen = filtered(table.whole, lambda entry: wanted(entry.key))
    if not len(chosen):
        raise InputError("no row matches" if table.rows else f"nothing is published at {kept.current_path}")
    rows = [row for row in table.rows if wanted(row.key)]
    if options.library:
        _export_library(rows, table, options)
        return
    if options.accuracy:
        raise InputError("--accuracy goes with --library: a file has the rows of every accuracy")
    if suffix == ".parquet":
        content = encode(with_axis_columns(chosen), table.release or 0)
    elif suffix == ".json":
        document = {"release": table.release, "rows": [row.document() for row in rows]}
        content = f"{json.dumps(document, indent=2)}\n".encode()
    else:
        content = _sheet(rows).encode()
    if path is None:
        print(content.decode(), end="")
        return
    write_atomically(outside_store(path, options.store), content)
    digest = hashlib.sha256(content).hexdigest()
    if options.json:
        print_json(file=str(path), release=table.release, rows=len(chosen), sha256=digest)
    else:
        print(f"Wrote {count(len(chosen), 'row')} of release {table.release} to {path}\nsha256 {digest}")


def _export_library(rows: Sequence[Row], table: Table, options: Options) -> None:
    from tuner.library.export import HEADER, LIBRARY, library_of  # it imports torch

    paths = {name: outside_store(options.library / name, options.store) for name in (LIBRARY, HEADER)}
    try:
        options.library.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--library needs a folder, and cannot make {options.library}: {error.strerror}") from None
    library = library_of(rows, table.rows, options.accuracy or "strict")
    for name, path in paths.items():
        write_atomically(path, library.files[name])
    held, listed = len(rows) - len(library.left_out), {"left_out": library.left_out, "narrowed": library.narrowed}
    if options.json:
        documents = {
            name: [{**row.key.document(), "variant": row.variant, "reason": why} for row, why in each.items()]
            for name, each in listed.items()
        }
        files = {"library": str(paths[LIBRARY]), "header": str(paths[HEADER])}
        print_json(**files, release=table.release, rows=held, functions=library.functions, **documents)
        return
    for name, each in listed.items():
        if each:
            print(f"{name.replace('_', ' ').capitalize()} {count(len(each), 'row')}:")
            print_table((*_KEY_HEADINGS, "why"), ((*_key_cells(row.key), why) for row, why in each.items()))
    say(f"Wrote {count(held, 'row')} of release {table.release} to {paths[LIBRARY]}")
    say(f"{paths[HEADER]} declares {', '.join(library.functions) or 'no op'}")


def _sheet(rows: Sequence[Row]) -> str:
    documents = [row.document() | {"shape": shape_text(row.shape, row.op)} for row in rows]
    names = list(documents[0]) if rows else []
    axes = axis_columns([row.shape for row in rows], names)
    lines = ((*each.values(), *sizes) for each, *sizes in zip(documents, *axes.values(), strict=True))
    cells = ([json.dumps(cell) if isinstance(cell, dict) else cell for cell in line] for line in lines)
    return csv_text([*names, *axes], cells)


def _print_changes(before: Table, after: Table, options: Options, **first_fields: object) -> None:
    found = changes(before, after)
    if options.json:
        documents = [
            {"change": change, **key.document(), "before": was and was.document(), "after": now and now.document()}
            for change, key, was, now in found
        ]
        print_json(first_fields | {"from": before.release, "to": after.release, "changes": documents})
    elif found:
        rows = ((change, *_key_cells(key), _brief(was), _brief(now)) for change, key, was, now in found)
        print_table(("change", *_KEY_HEADINGS, "before", "after"), rows)
    else:
        print("No row differs.")


def _print_release(kept: Releases, number: int | None) -> None:
    print(f"Published release {number}: {kept.current_path}" if number else "No release was made.")


def _print_how_to_lift(kept: Releases) -> None:
    say(f"To end the holds, run {command_for(kept.store, 'rollback', '--lift')}")


def _key_cells(key: Key) -> tuple[str, ...]:
    return key.op, key.dtype, key.accuracy, shape_text(key.shape, key.op), device_text(key.device_name, key.threads)


def _brief(row: Row | None) -> str:
    return f"{variant_text(row.variant, with_op=True)} {time_text(row.time_us)}" if row else ""
