"""The options that `tuner bench` and `tuner profile` share."""

from typing import TYPE_CHECKING

from tuner.cli.options import Options, Parser, add_shapes, op_of, shapes_of, whole
from tuner.store.files import store_folder
from tuner.variants.errors import InputError
from tuner.variants.spec.family import ACCURACIES

if TYPE_CHECKING:
    from tuner.inspection.contenders import Comparison
    from tuner.variants.load.devices import Device


def add_comparison_options(parser: Parser, shape_help: str) -> None:
    add_shapes(parser, shape_help)
    parser.add_argument(
        "--variant", action="append", default=[], metavar="ID", help="also compare this variant; repeat it for more"
    )
    parser.add_argument(
        "--device", choices=("auto", "cpu", "cuda"), default="auto", help="default: auto, a GPU if there is one"
    )
    parser.add_argument(
        "--threads", type=whole(1, 1024), metavar="N", help="threads on the CPU; default: torch's, within limits"
    )
    parser.add_argument("--accuracy", choices=ACCURACIES, default="strict", help="default: strict")


def comparisons_of(options: Options) -> tuple["Device", list["Comparison"]]:
    import torch

    from tuner.inspection.contenders import plan_comparisons
    from tuner.store.releases import Releases
    from tuner.variants.load.devices import open_device
    from tuner.variants.load.host_limits import default_threads

    # A published row carries a user's op, but not the templates from which other variants would be built.
    op, device = op_of(options, published=not options.variant), open_device(options.device)
    shapes = shapes_of(options, op)
    if not shapes:
        raise InputError(f"name a shape, as in --shape {op.gate.check_shapes[0]}")
    torch.set_num_threads(options.threads or default_threads())
    rows = Releases(store_folder(options.store)).current().rows
    return device, plan_comparisons(op, shapes, options.accuracy, options.variant, rows, device)
