"""What `bench` and `profile` compare: the published winner, the baseline, and named variants."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tuner.cli.options import Options, Parser, add_shapes, op_of, shapes_of, whole
from tuner.store.files import store_folder
from tuner.variants.errors import InputError
from tuner.variants.spec.family import ACCURACIES, has_binary, objection
from tuner.variants.spec.shape import Shape

if TYPE_CHECKING:
    from tuner.variants.load.devices import Device
    from tuner.variants.spec.op import Op

MOST_NAMED = 16


@dataclass(frozen=True)
class Contender:
    role: str  # baseline, published or named
    variant: str
    binary: bytes | None


@dataclass(frozen=True)
class Field:
    shape: Shape
    contenders: list[Contender]  # the baseline comes first
    remark: str  # on what the table has for the shape


def add_contenders(parser: Parser) -> None:
    add_shapes(parser, "repeat it for more")
    parser.add_argument("--variant", action="append", default=[], metavar="ID", help="this one too; repeatable")
    parser.add_argument(
        "--device", choices=("auto", "cpu", "cuda"), default="auto", help="auto: a GPU, or else the CPU"
    )
    parser.add_argument("--threads", type=whole(1, 1024), metavar="N", help="on the CPU; default: torch's")
    parser.add_argument("--accuracy", choices=ACCURACIES, default="strict", help="default: strict")


def fields_of(options: Options) -> tuple["Op", "Device", list[Field]]:
    import torch

    from tuner.runtime.lookup import Lookup
    from tuner.search.run import require_fit
    from tuner.store.releases import Releases
    from tuner.variants.build.ninja import build
    from tuner.variants.build.recipe import recipe_for
    from tuner.variants.load.devices import open_device

    op, device = op_of(options, published=not options.variant), open_device(options.device)
    if not (shapes := shapes_of(options, op)):
        raise InputError("name a shape, as in --shape 8x2048")
    if len(options.variant) > MOST_NAMED:
        raise InputError(f"{len(options.variant)} variants are more than the limit of {MOST_NAMED}")
    require_fit(op, shapes, device.name, device.memory())
    variants = list(filter(has_binary, dict.fromkeys(map(op.variant, options.variant))))
    for variant, shape in ((variant, shape) for variant in variants for shape in shapes):
        if reason := objection(variant, shape, device.target):
            raise InputError(f"{variant} is not legal at {shape} on {device.name}: {reason}")
    torch.set_num_threads(options.threads or torch.get_num_threads())
    named = [Contender("named", each.id, build(recipe_for(each, device.target))) for each in variants]
    lookup, fields = Lookup(Releases(store_folder(options.store)).current().rows, options.accuracy), []
    for shape in shapes:
        choice, kernel = lookup(op, shape, device)
        published = [Contender("published", choice.variant, kernel.binary)] if kernel else []
        contenders = [Contender("baseline", op.baseline_variant.id, None), *published, *named]
        fields.append(Field(shape, contenders, f"{choice.match}: {choice.reason}"))
    return op, device, fields
