"""The options that commands share, and the functions that read their values."""

import argparse
import functools
import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from tuner.cli.output import plain, warn
from tuner.formatting import seconds_of
from tuner.search.defaults import DEFAULT_BUDGET_S
from tuner.store.files import TABLE_NAME, store_folder
from tuner.variants.errors import InputError
from tuner.variants.ops.catalog import AXES, DEFAULT_OP, RESERVED_NAMES, is_file_name
from tuner.variants.spec.family import ACCURACIES
from tuner.variants.spec.precision import DEFAULT_PRECISION, PRECISIONS, dtype_name
from tuner.variants.spec.shape import Shape

if TYPE_CHECKING:
    from tuner.search.planning.shapes import Wanted
    from tuner.variants.spec.op import Op

Options = argparse.Namespace
Commands: TypeAlias = "argparse._SubParsersAction[Parser]"

# How the names of a store's own files start. SQLite keeps journals beside each database.
_STORE_FILES = (TABLE_NAME, "trials.sqlite", "finals.sqlite", "jobs.sqlite", "workloads.sqlite")
_DAEMON_FILES = (
    "tuner.toml",
    "token",
    "read-token",
    "program-token",
    "night.json",
    "night-workloads.json",
    "daemon.url",
    "daemon.lock",
    "running.lock",
)


class _LastValue(argparse.Action):
    """If an option is given twice, the last value counts, so that a script can override an alias, with a warning."""

    def __call__(self, parser: argparse.ArgumentParser, options: Options, value: Any, flag: str | None = None) -> None:
        given, before = vars(options).setdefault("given", set()), getattr(options, self.dest)
        if self.dest in given and value != before:
            warn(f"{flag} takes one value, so {value} is used and {before} is not")
        given.add(self.dest)
        setattr(options, self.dest, value)


class Parser(argparse.ArgumentParser):
    """Reports bad usage in one line. It takes no abbreviations, which a new option could make ambiguous."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings, allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter)
        self.register("action", None, _LastValue)

    def error(self, message: str) -> NoReturn:
        raise InputError(plain(f"{message} (see {self.prog} --help)"))


def command(
    commands: Commands,
    name: str,
    run: Callable[[Options], int | None],
    summary: str,
    examples: Sequence[str],
    *,
    store: bool = False,
) -> Parser:
    """Adds a command with --json, and with --store if `store` is set. Its help ends with the `examples`."""
    description = f"{summary[0].upper()}{summary[1:]}."
    parser = commands.add_parser(name, help=summary, description=description, epilog=examples_text(examples))
    parser.set_defaults(run=functools.partial(_run_on_store, run) if store else run)
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    if store:
        add_store(parser)
    return parser


def examples_text(examples: Sequence[str]) -> str:
    return "\n  ".join(["examples:", *examples])


def add_store(parser: Parser) -> None:
    parser.add_argument(
        "--store",
        metavar="DIR",
        help="the folder of trials and tables; default: $TUNER_STORE, or one in your data folder",
    )


def _run_on_store(run: Callable[[Options], int | None], options: Options) -> int | None:
    """Warns if the store does not exist, as a mistyped one looks empty. It checks last, since `run` may create it."""
    status = run(options)
    store = store_folder(options.store)
    is_named = options.store or os.environ.get("TUNER_STORE")
    if is_named and not any(os.path.lexists(store / name) for name in (*_STORE_FILES, *_DAEMON_FILES, "releases")):
        warn(f"there is no store at {store}: check {'--store' if options.store else '$TUNER_STORE'}")
    return status


def add_shapes(parser: Parser, summary: str) -> None:
    """Adds --op, --dtype and --shape, for a command that works on one op."""
    parser.add_argument(
        "--op", metavar="NAME|FILE.py", help=f"{', '.join(AXES)}, or your own op; default: {DEFAULT_OP}"
    )
    dtypes = " or ".join(precision.name for precision in PRECISIONS)
    about_dtype = f"{dtypes}, or one of your op's DTYPES; default: {DEFAULT_PRECISION}, or the first of those"
    parser.add_argument("--dtype", type=dtype_name, help=about_dtype)
    add_shape_option(parser, summary)


def add_shape_option(parser: Parser, summary: str) -> None:
    ops_with_axes: dict[str, list[str]] = {}
    for name, axes in AXES.items():
        optional = "".join(f" [x {axis}]" for axis in axes[len(axes.required) :])
        ops_with_axes.setdefault(" x ".join(axes.required) + optional, []).append(name)
    listing = "; ".join(f"{axes} for {', '.join(names)}" for axes, names in ops_with_axes.items())
    # It takes several words, because an unquoted `8 x 2048` is three.
    parser.add_argument(
        "--shape", action="append", nargs="+", default=[], metavar="8x2048", help=f"{summary}. The axes are {listing}"
    )


def add_work(parser: Parser) -> None:
    """Adds the options that say what to tune, and for how long."""
    add_shapes(parser, "a shape to tune, or a range such as 1..4096x32; repeat it for more")
    parser.add_argument(
        "--shapes", action="append", type=Path, default=[], metavar="FILE", help="a list of shapes, or a workload"
    )
    parser.add_argument("--suite", action="append", default=[], metavar="NAME", help="a named list of the op's shapes")
    parser.add_argument("--accuracy", choices=ACCURACIES, default="strict", help="default: strict")
    trials = "the trials for each shape, counting reused ones; default: until more no longer pay"
    parser.add_argument("--trials", type=whole(1, 10**6), metavar="N", help=trials)
    budget = f"the most time for each shape's trials; default: {DEFAULT_BUDGET_S:.0f} s, or no limit with --trials"
    parser.add_argument("--budget", type=duration, metavar="90s", help=budget)


def add_cluster(parser: Parser) -> None:
    """Adds the options that say where the devices come from, and how many are taken."""
    parser.add_argument("--ray-address", metavar="HOST:PORT", help="tune on an existing Ray cluster")
    most = "the most GPUs, or CPU nodes of a cluster, to hold at one time; default: as many as the work can use"
    parser.add_argument("--max-devices", type=whole(1, 10**6), metavar="N", help=most)


def add_config(parser: Parser) -> None:
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help="a TOML file; default: tuner.toml in the store, if it exists"
    )


def op_of(options: Options, *, published: bool = False) -> "Op":
    """The op that --op and --dtype name.

    A user's op is named by its file. With `published`, the name of one in the store's table will also do, and it is
    preferred to a built-in op of the same name.
    """
    from tuner.runtime.table_ops import TableOps
    from tuner.store.releases import Releases
    from tuner.variants.ops.registry import in_dtype, named_op

    text = options.op or _op_in_variant_id(options) or DEFAULT_OP
    name = text.strip().lower()  # the names of all ops, users' too, are in lower case
    if not published or name in RESERVED_NAMES or is_file_name(name):
        return named_op(text, options.dtype)
    rows = Releases(store_folder(options.store)).current().rows
    return in_dtype(TableOps(rows).named(name), options.dtype)


def _op_in_variant_id(options: Options) -> str | None:
    """A whole id is op/family/parameters, so a command that is given one needs no --op."""
    given: str | list[str] | None = getattr(options, "variant", None)
    if not given:
        return None
    parts = (given if isinstance(given, str) else given[0]).strip().split("/")
    return parts[0] if len(parts) > 2 else None


def typed_shapes(options: Options) -> list[str]:
    """The text of each --shape."""
    return [" ".join(words) for words in options.shape]


def shapes_of(options: Options, op: "Op") -> tuple[Shape, ...]:
    """For a command that takes no range."""
    shapes = []
    for wanted in _shapes_and_ranges(options, op):
        if not isinstance(wanted, Shape):
            raise InputError(f"{wanted} is a range, and this command takes single shapes, such as {wanted.high}")
        shapes.append(wanted)
    return tuple(shapes)


def shapes_to_tune(options: Options, op: "Op") -> "tuple[Wanted, ...]":
    if wanted := _shapes_and_ranges(options, op):
        return tuple(wanted)
    raise InputError(f"name a shape to tune, as in --shape {op.gate.check_shapes[0]}, or give --shapes or --suite")


def _shapes_and_ranges(options: Options, op: "Op") -> "list[Wanted]":
    """Those of --shape, --shapes and --suite, each once."""
    from tuner.search.planning.shapes import gather

    files, suites = getattr(options, "shapes", ()), getattr(options, "suite", ())
    return gather(op, typed_shapes(options), files, suites, lambda text: print(plain(text), file=sys.stderr))


def outside_store(path: Path, options: Options) -> Path:
    """Returns the path of an export, unless writing there would replace one of the store's own files."""
    store, resolved = store_folder(options.store).resolve(), path.resolve()
    if resolved.parent == store / "releases" or (
        resolved.parent == store and (resolved.name.startswith(_STORE_FILES) or resolved.name in _DAEMON_FILES)
    ):
        raise InputError(f"{path} belongs to the store: export to another file")
    return path


def whole(least: int, most: int) -> Callable[[str], int]:
    """An argparse type for whole numbers in this range."""

    def read(text: str) -> int:
        if not re.fullmatch(r"\s*[0-9]{1,19}\s*", text) or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} to {most:,}")
        return int(text)

    return read


def is_release_number(table_name: str) -> bool:
    """Where a command takes a release or a file, a short run of digits is the release. Write `./7` for the file."""
    return table_name.isdecimal() and len(table_name) < 10


def duration(text: str) -> float:
    try:
        return seconds_of(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


SEED = whole(0, 2**32 - 1)
