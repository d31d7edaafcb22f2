"""The options with which a listing is narrowed to some ops, dtypes, shapes and devices."""

import argparse
from collections.abc import Callable

from tuner.cli.options import Options, Parser, add_shape_option, op_of, typed_shapes
from tuner.store.rows import Key
from tuner.values import Sizes
from tuner.variants.errors import InputError, choose
from tuner.variants.ops.catalog import AXES, DEFAULT_OP, RESERVED_NAMES, is_file_name
from tuner.variants.spec.precision import ALL_PRECISIONS, dtype_name
from tuner.variants.spec.shape import Shape, written_shapes

DEVICE_TYPES = ("cpu", "cuda")


def add_filters(parser: Parser) -> None:
    parser.add_argument("--op", metavar="NAME|FILE.py", help="only this op")
    parser.add_argument("--dtype", type=_known_dtype, help="only this dtype, such as float64")
    add_shape_option(parser, "only this shape; repeat it for more")
    parser.add_argument("--device", metavar="TEXT", help="only cpu, only cuda, or only devices with this in their name")


def op_name(options: Options) -> str | None:
    """The name under which the store holds the op of --op."""
    if not options.op:
        return None
    return op_of(options).name if is_file_name(options.op) else str(options.op).strip().lower()


def shape_keys(options: Options) -> list[Sizes]:
    """The shapes of --shape, as the store holds them."""
    texts, name = typed_shapes(options), op_name(options)
    written = [shape for text in texts for shape in written_shapes(text)]
    named = [sizes for sizes in written if isinstance(sizes, dict)]
    if len(named) == len(written) and name not in RESERVED_NAMES and not is_file_name(options.op or ""):
        # Sizes that are named, as in rows=5, need no op. So a user's op need not be published, or even given.
        return list(map(Sizes, named))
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


def _known_dtype(text: str) -> str:
    try:
        return choose("dtype", dtype_name(text), {precision.name: precision for precision in ALL_PRECISIONS}).name
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
