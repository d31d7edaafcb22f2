"""`tuner check`."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tuner.cli.options import SEED, Commands, Options, add_shapes, command, op_of, shapes_of, whole
from tuner.cli.output import plain, print_json, print_table
from tuner.formatting import count, first_line
from tuner.variants.errors import InputError, choose
from tuner.variants.spec.family import ACCURACIES, Variant, has_binary, why_illegal
from tuner.variants.spec.shape import Shape

if TYPE_CHECKING:
    from tuner.variants.load.devices import Device
    from tuner.variants.spec.op import Op

MOST_EMULATED_FLOPS = 1e9


def add_to(commands: Commands) -> None:
    examples = ("tuner check --device emulator --sample 4", "tuner check --op tridiagonal --dtype float64 --device cpu")
    parser = command(commands, "check", run, "put a sample of variants through the accuracy gate", examples)
    add_shapes(parser, "a shape to check at; repeat it for more; default: a few small ones")
    parser.add_argument(
        "--device",
        choices=("auto", "cpu", "cuda", "emulator"),
        default="auto",
        help="the emulator runs CUDA kernels on the CPU; default: auto, a GPU if there is one",
    )
    parser.add_argument(
        "--variant", action="append", default=[], metavar="ID", help="check this one, not a sample; repeat it for more"
    )
    parser.add_argument("--family", metavar="NAME", help="sample only this family")
    parser.add_argument("--sample", type=whole(1, 10**6), default=8, metavar="N", help="how many variants; default: 8")
    parser.add_argument("--accuracy", choices=ACCURACIES, help="default: the one that each variant is meant for")
    parser.add_argument("--seed", type=SEED, default=0, metavar="N", help="for choosing the sample; default: 0")


def run(options: Options) -> int:
    from tuner.cli.progress import Lines
    from tuner.inspection.checks import check_variants
    from tuner.variants.load.devices import open_device

    op, device = op_of(options), open_device(options.device)
    shapes = shapes_of(options, op) or tuple(Shape.parse(op.axes, text) for text in op.gate.check_shapes)
    for shape in shapes:
        if device.kind == "emulator" and op.costs.flops(shape) > MOST_EMULATED_FLOPS:
            raise InputError(
                f"shape {shape} is too big for the emulator, whose limit is {MOST_EMULATED_FLOPS:.0e} flops"
            )
    if options.variant:
        variants = _named_variants(options, op, shapes, device)
    else:
        variants = _sampled_variants(options, op, shapes, device)

    checks = []
    for each in check_variants(op, variants, shapes, type(device), options.accuracy, Lines()):
        print(plain(f"{each.shape} {each.variant} {each.finding.outcome}"), file=sys.stderr, flush=True)
        checks.append(each)
    failed = sum(not each.finding.ok for each in checks)
    if options.json:
        documents = [
            {"variant": each.variant.id, "shape": dict(each.shape), "accuracy": each.accuracy}
            | {name: getattr(each.finding, name) for name in ("outcome", "message", "error", "residual")}
            for each in checks
        ]
        print_json(
            {"op": op.name, "dtype": op.precision.name, "device": device.kind, "failed": failed, "checks": documents}
        )
    else:
        print_table(
            (">shape", "variant", "gate", ">error/limit", "outcome"),
            (
                (
                    each.shape,
                    each.variant,
                    each.accuracy,
                    None if each.finding.error is None else f"{each.finding.error:.2f}",
                    f"{each.finding.outcome} {first_line(each.finding.message)}",
                )
                for each in checks
            ),
        )
        print(f"\n{count(len(checks), 'check')} in {op.precision} on {device.name}: {failed or 'none'} failed.")
    return 1 if failed else 0


def _named_variants(options: Options, op: "Op", shapes: Sequence[Shape], device: "Device") -> list[Variant]:
    """Each must be legal at every shape of --shape. Without --shape, one of the default shapes is enough."""
    from tuner.measure.preflight import require_legal

    variants = [op.variant(text) for text in options.variant]
    for variant in variants:
        if options.shape or all(why_illegal(variant, shape, device.target) for shape in shapes):
            require_legal(variant, shapes, device)
    return variants


def _sampled_variants(options: Options, op: "Op", shapes: Sequence[Shape], device: "Device") -> list[Variant]:
    from tuner.inspection.covering import covering_sample

    legal = dict.fromkeys(variant for shape in shapes for variant in op.legal(shape, device.target))
    if options.family:
        choose("family", options.family, {family.name: family for family in op.families})
        candidates = [variant for variant in legal if variant.family == options.family]
    else:
        candidates = [variant for variant in legal if has_binary(variant)]
    if not candidates:
        first = next(next(each for each in op.families if options.family in (None, each.name)).variants())
        why = why_illegal(first, shapes[0], device.target)
        raise InputError(f"{options.family or op.name} has no legal variant on {device.name}: {why}")
    return covering_sample(candidates, options.sample, options.seed)
