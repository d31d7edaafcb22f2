"""`tuner releases`, `diff`, `rollback`, `export` and `merge`."""

import hashlib
import itertools
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner.cli.filters import add_filters, key_filter
from tuner.cli.options import Commands, Options, command, is_release_number, outside_store, whole
from tuner.cli.output import plain, print_json, print_table
from tuner.formatting import count, device_text, shape_text, time_text
from tuner.store.advice import command_for
from tuner.store.axis_columns import axis_columns
from tuner.store.csv_files import csv_text
from tuner.store.errors import TableError
from tuner.store.files import store_folder, write_atomically
from tuner.store.rows import Key, Row, read_bytes
from tuner.variants.errors import InputError, KernelError, MachineError

if TYPE_CHECKING:
    from tuner.store.merging import LeftOut
    from tuner.store.releases import Releases
    from tuner.store.table import Table

NUMBER = whole(0, 10**9)
_KEY_HEADINGS = ("op", "dtype", "accuracy", ">shape", "device")
_WHY_LEFT_OUT = {
    "withdrawn": "a search found its kernel wrong",
    "held": "a rollback holds it back",
    "earlier": "it was not tuned later",
    "torch": "torch won, but not against this kernel",
    "slower": "it is slower, or gains less over torch",
}


def add_to(commands: Commands) -> None:
    summary = "list the releases, and the variants that rollbacks hold back"
    command(commands, "releases", list_releases, summary, ["tuner releases"], store=True)

    examples = ["tuner diff 3 4", "tuner diff other.parquet --exit-code"]
    parser = command(commands, "diff", diff, "show what differs between two tables", examples, store=True)
    parser.add_argument("before", metavar="A", help="a release's number, or a table's file")
    parser.add_argument("after", metavar="B", nargs="?", help="the same; default: the current table")
    parser.add_argument("--exit-code", action="store_true", help="exit with 1 if a row differs")

    summary = "release an earlier table again, and hold back the variants that this removes"
    examples = ["tuner rollback", "tuner rollback 3", "tuner rollback --lift"]
    choice = command(commands, "rollback", rollback, summary, examples, store=True).add_mutually_exclusive_group()
    choice.add_argument(
        "number", type=NUMBER, metavar="N", nargs="?", help="a release, or 0 for an empty table; default: one step back"
    )
    choice.add_argument("--lift", action="store_true", help="keep the table, and let searches publish anything again")

    examples = ["tuner export dispatch.parquet", "tuner export rows.csv --device H100 --dtype float64"]
    parser = command(commands, "export", export, "write a table, or some of its rows, to a file", examples, store=True)
    parser.add_argument(
        "file", type=Path, metavar="FILE", nargs="?", help="a program can load .parquet; .csv and .json are for reading"
    )
    parser.add_argument("--release", type=NUMBER, metavar="N", help="default: the current one")
    add_filters(parser)

    examples = ["tuner merge h100.parquet b200.parquet"]
    parser = command(commands, "merge", merge, "add the rows of tables made on other machines", examples, store=True)
    parser.add_argument(
        "files", type=Path, metavar="FILE", nargs="+", help="a table holds code, so merge only those that you trust"
    )
    parser.add_argument("--latest", action="store_true", help="take a later row even if it is torch, or is slower")


def list_releases(options: Options) -> None:
    from tuner.store.releases import Note
    from tuner.store.table import Table, decode

    releases, listed = _releases(options), []
    try:
        current = releases.current()
    except TableError as error:
        print(plain(f"tuner: {error}; to restore it, run {command_for(releases.store, 'rollback')}"), file=sys.stderr)
        current = Table()
    for number in releases.numbers():
        entry: dict[str, Any] = {"release": number, "current": number == current.release}
        try:
            content = read_bytes(releases.path(number))
            table = decode(content, str(releases.path(number)))
            note = Note.of(table) or Note(created="")
            entry |= {"created": note.created, "action": note.action, "rows": len(table.whole)}
            listed.append(entry | {"sha256": hashlib.sha256(content).hexdigest()})
        except TableError as error:
            listed.append(entry | {"created": None, "action": f"unreadable: {error}", "rows": None, "sha256": None})
    holds = sorted(releases.note(current).holds, key=str)
    if options.json:
        held = [{**key.document(), "variant": variant} for key, variant in holds]
        print_json({"current": current.release, "releases": listed, "holds": held})
        return
    if not listed:
        print(f"There is no release in {releases.folder}.")
        return
    print_table(
        (">release", "created", "by", ">rows", "sha256"),
        (
            (
                f"{'* ' if each['current'] else ''}{each['release']}",
                *(each[name] for name in ("created", "action", "rows", "sha256")),
            )
            for each in listed
        ),
    )
    if holds:
        print("\nHeld back by rollbacks:")
        print_table((*_KEY_HEADINGS, "variant"), ((*_key_cells(key), variant) for key, variant in holds))
        _print_how_to_lift(releases)


def diff(options: Options) -> int:
    from tuner.store.table import changes, entries_of

    releases = _releases(options)
    before, after = _named(releases, options.before), _named(releases, options.after)
    _print_changes(before, after, options.json, {})
    # The entries include the rows of kinds that this package does not know.
    differs = changes(before, after) or set(entries_of(before.whole)) != set(entries_of(after.whole))
    return 1 if options.exit_code and differs else 0


def rollback(options: Options) -> None:
    from tuner.store.table import Table

    releases = _releases(options)
    try:
        before = releases.current()
    except TableError:
        before = Table()
    _report(releases, before, releases.lift_holds() if options.lift else releases.rollback(options.number), options)


def merge(options: Options) -> None:
    from tuner.store.table import read_table

    releases, tables = _releases(options), [read_table(path) for path in options.files]
    before, left_out = releases.current(), list["LeftOut"]()
    number = releases.merge(tables, lambda old, new: options.latest or _op_has_changed(old, new), left_out.append)
    _report(releases, before, number, options, left_out)


def _op_has_changed(old: Row, new: Row) -> bool:
    """Whether the rows are of two definitions of a user's op. Then their times are not of the same work."""
    from tuner.variants.load.archive import has_op_file

    if not (has_op_file(old.binary) and has_op_file(new.binary)):
        return False
    from tuner.runtime.table_ops import TableOps

    try:
        return not TableOps([new]).named(new.op)[0].accepts(old.binary)
    except (InputError, KernelError, MachineError):  # its file does not load here
        return False


def export(options: Options) -> None:
    from tuner.store.table import encode, filtered, with_axis_columns

    releases, path = _releases(options), options.file
    default_suffix = ".json" if options.json else ".csv"
    suffix = path.suffix.lower() if path else default_suffix
    if suffix not in (".parquet", ".csv", ".json"):
        raise InputError(f"{path} must end in .parquet, .csv or .json")
    table = releases.current() if options.release is None else releases.read(options.release)
    wanted = key_filter(options)
    chosen = filtered(table.whole, lambda entry: wanted(entry.key))
    if not len(chosen):
        raise InputError("no row matches" if table.rows else f"nothing is published at {releases.current_path}")
    documents = [row.document() for row in table.rows if wanted(row.key)]
    if suffix == ".parquet":
        content = encode(with_axis_columns(chosen), table.release or 0)
    elif suffix == ".json":
        content = (json.dumps({"release": table.release, "rows": documents}, indent=2) + "\n").encode()
    else:
        flat = [{**each, "shape": shape_text(each["shape"], each["op"])} for each in documents]
        for name, sizes in axis_columns([each["shape"] for each in documents], {*itertools.chain(*flat)}).items():
            for each, size in zip(flat, sizes, strict=True):
                each[name] = size
        rows = ([json.dumps(cell) if isinstance(cell, dict) else cell for cell in each.values()] for each in flat)
        content = csv_text(list(flat[0]) if flat else [], rows).encode()
    if path is None:
        sys.stdout.write(content.decode())
        return
    write_atomically(outside_store(path, options), content)
    digest = hashlib.sha256(content).hexdigest()
    if options.json:
        print_json({"file": str(path), "release": table.release, "rows": len(chosen), "sha256": digest})
    else:
        print(f"Wrote {count(len(chosen), 'row')} of release {table.release} to {path}\nsha256 {digest}")


def _releases(options: Options) -> "Releases":
    from tuner.store.releases import Releases

    return Releases(store_folder(options.store))


def _named(releases: "Releases", name: str | None) -> "Table":
    from tuner.store.table import read_table

    if name is None:
        return releases.current()
    return releases.read(int(name)) if is_release_number(name) else read_table(Path(name))


def _report(
    releases: "Releases", before: "Table", number: int | None, options: Options, left_out: "list[LeftOut] | None" = None
) -> None:
    more: dict[str, Any] = {"release": number}
    if left_out is not None:
        more["left_out"] = [
            {"reason": reason, **entry.key.document(), "variant": entry.variant, "kept": kept and kept.variant}
            for reason, entry, _, kept in left_out
        ]
    if options.json or number is not None or not left_out:
        _print_changes(before, before if number is None else releases.read(number), options.json, more)
    if not options.json:
        if left_out:
            _print_left_out(releases, left_out)
        print("No release was made." if number is None else f"Published release {number}: {releases.current_path}")


def _print_left_out(releases: "Releases", left_out: "list[LeftOut]") -> None:
    print(f"Left out {count(len(left_out), 'row')}:")
    rows = (
        (*_key_cells(entry.key), _brief(row) or entry.variant, _brief(kept), _WHY_LEFT_OUT[reason])
        for reason, entry, row, kept in left_out
    )
    print_table((*_KEY_HEADINGS, "left out", "kept", "why"), rows)
    if any(each.reason in ("torch", "slower") for each in left_out):
        print("To take the later rows whatever their times, add --latest.")
    if any(each.reason == "held" for each in left_out):
        _print_how_to_lift(releases)


def _print_how_to_lift(releases: "Releases") -> None:
    print(plain(f"To end the holds, run {command_for(releases.store, 'rollback', '--lift')}"))


def _print_changes(before: "Table", after: "Table", as_json: bool, more: dict[str, Any]) -> None:
    from tuner.store.table import changes as changes_between

    changes = changes_between(before, after)
    if as_json:
        documents = [
            {
                "change": change,
                **key.document(),
                "before": was.document() if was else None,
                "after": now.document() if now else None,
            }
            for change, key, was, now in changes
        ]
        print_json({**more, "from": before.release, "to": after.release, "changes": documents})
    elif changes:
        rows = ((change, *_key_cells(key), _brief(was), _brief(now)) for change, key, was, now in changes)
        print_table(("change", *_KEY_HEADINGS, "before", "after"), rows)
    else:
        print("No row differs.")


def _key_cells(key: Key) -> tuple[str, ...]:
    return key.op, key.dtype, key.accuracy, shape_text(key.shape, key.op), device_text(key.device_name, key.threads)


def _brief(row: Row | None) -> str:
    return f"{row.variant} {time_text(row.time_us)}" if row else ""
