"""Reads the options that several commands share: which op, which shapes, and which rows."""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING

from tuner.cli.options import Options
from tuner.cli.output import log
from tuner.store.files import store_folder
from tuner.store.rows import Key
from tuner.values import Sizes
from tuner.variants.errors import InputError, choose
from tuner.variants.load import launches
from tuner.variants.ops.catalog import AXES, DEFAULT_OP, RESERVED_NAMES, is_file_name
from tuner.variants.spec.family import Family
from tuner.variants.spec.shape import Shape, written_shapes

if TYPE_CHECKING:
    from tuner.search.planning.shapes import Wanted
    from tuner.variants.spec.op import Op

DEVICE_TYPES = ("cpu", "cuda")


def op_of(options: Options, *, published: bool = False, only_described: bool = False) -> "Op":
    """The op that --op and --dtype name. It imports torch, which listings otherwise do without.

    A user's op is named by its file. With `published`, the name of one in the store's table will also do, and it is
    preferred to a built-in op of the same name. A program's Triton kernel is only for a command that runs nothing.
    """
    from tuner.runtime.table_ops import TableOps
    from tuner.store.releases import Releases
    from tuner.variants.ops.registry import in_dtype, named_op

    # A whole id is op/family/parameters, so a command that is given one needs no --op.
    given = getattr(options, "variant", None) or ""
    parts = (given if isinstance(given, str) else given[0]).strip().split("/")
    text = options.op or (parts[0] if len(parts) > 2 else "") or DEFAULT_OP
    name = text.strip().lower()  # the names of all ops, users' too, are in lower case
    if name.startswith(launches.PREFIX) and not is_file_name(name):
        return _launch_op(options, name, only_described)
    if not published or name in RESERVED_NAMES or is_file_name(name):
        return named_op(text, options.dtype)
    rows = Releases(store_folder(options.store)).current().rows
    return in_dtype(TableOps(rows).named(name), options.dtype)


def _launch_op(options: Options, name: str, only_described: bool) -> "Op":
    """It is read from the row at --shape, or else from the latest row."""
    from tuner.store.releases import Releases
    from tuner.variants.ops.custom.launch_op import ARGUMENTS_GONE, description_in, launch_op

    if not only_described:
        raise InputError(f"{name}: {ARGUMENTS_GONE}. A check with --target only compiles it")
    rows = [row for row in Releases(store_folder(options.store)).current().rows if row.kind == launches.KIND]
    choose("Triton kernel in the table", name, {row.op: row for row in rows})
    for row in sorted((row for row in rows if row.op == name), key=lambda row: row.tuned_at, reverse=True):
        op = launch_op(description_in(row.binary))
        with contextlib.suppress(InputError):  # the shape may have the axes of another of its keys
            if options.dtype in (None, row.dtype) and shapes_of(options, op) in ([], [op.shape]):
                return op
    raise InputError(f"{name} has no row with this shape and dtype")


def families_of(options: Options, op: "Op") -> list[Family]:
    """Those that --family names, or else all. Families for different devices may share a name."""
    if options.family:
        choose("family", options.family, {family.name: family for family in op.families})
    return [family for family in op.families if not options.family or family.name == options.family]


def shapes_of(options: Options, op: "Op") -> list[Shape]:
    """For a command that takes no range."""
    shapes = []
    for wanted in _shapes_and_ranges(options, op):
        if not isinstance(wanted, Shape):
            raise InputError(f"{wanted} is a range, and this command takes single shapes, such as {wanted.high}")
        shapes.append(wanted)
    return shapes


def small_shapes(op: "Op") -> list[Shape]:
    return [Shape.parse(op.axes, text) for text in op.gate.check_shapes]


def shapes_to_tune(options: Options, op: "Op") -> "tuple[Wanted, ...]":
    if wanted := _shapes_and_ranges(options, op):
        return tuple(wanted)
    raise InputError(f"name a shape to tune, as in --shape {op.gate.check_shapes[0]}, or give --shapes or --suite")


def _shapes_and_ranges(options: Options, op: "Op") -> "list[Wanted]":
    """Those of --shape, --shapes and --suite, each once."""
    from tuner.search.planning.shapes import gather  # it would slow the listings

    return gather(op, map(" ".join, options.shape), getattr(options, "shapes", ()), getattr(options, "suite", ()), log)


def op_name(options: Options) -> str | None:
    """The name under which the store holds the op of --op."""
    if not options.op:
        return None
    return op_of(options).name if is_file_name(options.op) else str(options.op).strip().lower()


def shape_keys(options: Options) -> list[Sizes]:
    """The shapes of --shape, as the store holds them."""
    texts, name = list(map(" ".join, options.shape)), op_name(options)
    written = [shape for text in texts for shape in written_shapes(text)]
    named = [sizes for sizes in written if isinstance(sizes, dict)]
    if len(named) == len(written) and name not in RESERVED_NAMES and not is_file_name(options.op or ""):
        # Sizes that are named, as in rows=5, need no op. So a user's op need not be published, or even given.
        lowered = ({axis.lower(): size for axis, size in sizes.items()} for sizes in named)
        return list(dict.fromkeys(map(Sizes, (*named, *lowered))))
    # A name that is not reserved may belong to a user's op, with axes of its own.
    name = name or DEFAULT_OP
    axes = AXES[name] if name in RESERVED_NAMES else op_of(options, published=True).axes
    return [shape.key for text in texts for shape in Shape.parse_all(axes, text)]


def key_filter(options: Options) -> Callable[[Key], bool]:
    """Returns a function that says whether a row's key passes all the filters."""
    op, shapes, device = op_name(options), shape_keys(options), (options.device or "").lower()

    def passes(key: Key) -> bool:
        on_device = device == key.device if device in DEVICE_TYPES else device in key.device_name.lower()
        at_shape = not shapes or key.shape in shapes
        return op in (None, key.op) and options.dtype in (None, key.dtype) and at_shape and on_device

    return passes


def is_release_number(table_name: str) -> bool:
    """Where a command takes a release or a file, a short run of digits is the release. Write `./7` for the file."""
    return table_name.isdecimal() and len(table_name) < 10
