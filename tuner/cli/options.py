"""The options that commands share, and the reading of what people type."""

import argparse
import functools
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from tuner.cli.output import plain, warn
from tuner.formatting import seconds_of
from tuner.search.defaults import DEFAULT_BUDGET_S, DEFAULT_TRIALS
from tuner.search.shapes import gather
from tuner.store.files import TABLE_NAME, store_folder
from tuner.variants.errors import InputError
from tuner.variants.ops.catalog import AXES, DEFAULT_OP, RESERVED_NAMES, is_file_name
from tuner.variants.spec.family import ACCURACIES
from tuner.variants.spec.precision import DEFAULT_PRECISION
from tuner.variants.spec.shape import Shape, key_of, written_shapes

if TYPE_CHECKING:
    from tuner.variants.spec.op import Op

Options = argparse.Namespace
Commands: TypeAlias = "argparse._SubParsersAction[Parser]"

# How the names of a store's own files start. SQLite keeps journals beside each database.
_STORE_FILES = (TABLE_NAME, "trials.sqlite", "finals.sqlite", "jobs.sqlite", "workloads.sqlite")
_DAEMON_FILES = ("tuner.toml", "token", "read-token", "night.json", "daemon.url", "daemon.lock", "running.lock")


class _LastValue(argparse.Action):
    """An option that takes one value. The last one counts, so that a script can override an alias, but not silently."""

    def __call__(self, parser: argparse.ArgumentParser, options: Options, value: Any, flag: str | None = None) -> None:
        given, before = vars(options).setdefault("given", set()), getattr(options, self.dest)
        if self.dest in given and value != before:
            warn(f"{flag} takes one value, so {value} is used and {before} is not")
        given.add(self.dest)
        setattr(options, self.dest, value)


class Parser(argparse.ArgumentParser):
    """Reports bad usage in one line. It takes no abbreviations, which a new option could make ambiguous."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings, allow_abbrev=False)
        self.register("action", None, _LastValue)

    def error(self, message: str) -> NoReturn:
        raise InputError(plain(f"{message} (see {self.prog} --help)"))


def command(
    commands: Commands, name: str, run: Callable[[Options], int | None], summary: str, *, store: bool = False
) -> Parser:
    parser = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
    parser.set_defaults(run=functools.partial(_run_on_store, run) if store else run)
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    if store:
        add_store(parser)
    return parser


def add_store(parser: Parser) -> None:
    parser.add_argument("--store", metavar="DIR", help="default: $TUNER_STORE, or else your data folder")


def _run_on_store(run: Callable[[Options], int | None], options: Options) -> int | None:
    """A mistyped store reads as an empty one. The warning comes last, because some commands make their store."""
    status = run(options)
    store = store_folder(options.store)
    is_named = options.store or os.environ.get("TUNER_STORE")
    if is_named and not any(os.path.lexists(store / name) for name in (*_STORE_FILES, *_DAEMON_FILES, "releases")):
        warn(f"there is no store at {store}: check {'--store' if options.store else '$TUNER_STORE'}")
    return status


def add_shapes(parser: Parser, summary: str) -> None:
    parser.add_argument("--op", metavar="NAME|FILE.py", help=f"{', '.join(AXES)} or your own; default: {DEFAULT_OP}")
    # Several words, because an unquoted `8 x 2048` is three.
    parser.add_argument("--shape", action="append", nargs="+", default=[], metavar="8x2048", help=summary)


def add_work(parser: Parser) -> None:
    """What to tune, and for how long."""
    add_shapes(parser, "the op's axes, such as batch x n; repeat it for more")
    parser.add_argument(
        "--shapes", action="append", type=Path, default=[], metavar="FILE", help="a list, or a recorded workload"
    )
    parser.add_argument("--suite", action="append", default=[], metavar="NAME", help="a named list of the op's shapes")
    parser.add_argument("--dtype", default="float32", help="only float32 has kernels")
    parser.add_argument("--accuracy", choices=ACCURACIES, default="strict", help="default: strict")
    parser.add_argument("--trials", type=whole(1, 10**6), metavar="N", help="for each shape, reused ones counted")
    neither = f"with neither limit, {DEFAULT_TRIALS} trials within {DEFAULT_BUDGET_S:.0f} s"
    parser.add_argument("--budget", type=duration, metavar="90s", help=f"for each shape's trials; {neither}")


def add_config(parser: Parser) -> None:
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help="TOML; default: tuner.toml in the store, if it is there"
    )


def op_of(options: Options, *, published: bool = False) -> "Op":
    """A variant's id may start with its op. A user's op goes by its file, or by its name if `published` will do."""
    from tuner.runtime.table_ops import TableOps
    from tuner.store.releases import Releases
    from tuner.variants.ops.registry import in_dtype, named_op

    given = getattr(options, "variant", None) or ""  # one id, or a list
    named = (given if isinstance(given, str) else given[0]).strip().split("/")
    text = options.op or (named[0] if len(named) > 2 else DEFAULT_OP)
    dtype = getattr(options, "dtype", DEFAULT_PRECISION.name)
    if text.lower() in RESERVED_NAMES or is_file_name(text) or not published:
        return named_op(text, dtype)
    return in_dtype(TableOps(Releases(store_folder(options.store)).current().rows).named(text.lower()), dtype)


def op_name(options: Options) -> str | None:
    """That of --op, for a filter."""
    return op_of(options).name if options.op and is_file_name(options.op) else options.op


def shapes_of(options: Options, op: "Op") -> tuple[Shape, ...]:
    """Those of --shape, --shapes and --suite, each once."""
    typed, files, suites = (
        [" ".join(words) for words in options.shape],
        *(getattr(options, name, ()) for name in ("shapes", "suite")),
    )
    return tuple(gather(op, typed, files, suites, lambda text: print(plain(text), file=sys.stderr)))


def shape_keys(options: Options) -> list[str]:
    """Those of --shape as the store holds them, for a filter."""
    texts = [" ".join(words) for words in options.shape]
    written = [shape for text in texts for shape in written_shapes(text)]
    named = [sizes for sizes in written if isinstance(sizes, dict)]
    if len(named) == len(written) and options.op not in AXES and not is_file_name(options.op or ""):
        return list(map(key_of, named))  # named sizes need no op, so a user's need not be published or given
    axes = AXES.get(options.op or DEFAULT_OP) or op_of(options, published=True).axes
    return [shape.key for text in texts for shape in Shape.parse_all(axes, text)]


def required_shapes(options: Options, op: "Op") -> tuple[Shape, ...]:
    if shapes := shapes_of(options, op):
        return shapes
    raise InputError("name a shape to tune, as in --shape 8x2048, or --shapes, or a --suite")


def outside_store(path: Path, options: Options) -> Path:
    """An export must not replace the store's own files."""
    store, resolved = store_folder(options.store).resolve(), path.resolve()
    if resolved.parent == store / "releases" or (
        resolved.parent == store and (resolved.name.startswith(_STORE_FILES) or resolved.name in _DAEMON_FILES)
    ):
        raise InputError(f"{path} belongs to the store: export to another file")
    return path


def whole(least: int, most: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not re.fullmatch(r"\s*[0-9]{1,19}\s*", text) or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} to {most:,}")
        return int(text)

    return read


def duration(text: str) -> float:
    try:
        return seconds_of(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


SEED = whole(0, 2**32 - 1)
