"""`tuner check`."""

import sys

from tuner.cli.options import SEED, Commands, Options, add_shapes, command, op_of, shapes_of, whole
from tuner.cli.output import plain, print_json, print_table
from tuner.formatting import count, first_line
from tuner.variants.errors import InputError, choose
from tuner.variants.spec.family import ACCURACIES, has_binary, objection
from tuner.variants.spec.shape import Shape

MOST_EMULATED_FLOPS = 1e9


def add_to(commands: Commands) -> None:
    parser = command(commands, "check", run, "put a sample of variants through the accuracy gate")
    add_shapes(parser, "default: a few small ones")
    parser.add_argument("--device", choices=("auto", "cpu", "cuda", "emulator"), default="auto")
    parser.add_argument(
        "--variant", action="append", default=[], metavar="ID", help="this one and no sample; repeatable"
    )
    parser.add_argument("--family", metavar="NAME", help="sample only this family")
    parser.add_argument("--sample", type=whole(1, 10**6), default=8, metavar="N", help="how many; default: 8")
    parser.add_argument("--accuracy", choices=ACCURACIES, help="default: what each variant is meant for")
    parser.add_argument("--seed", type=SEED, default=0, metavar="N")


def run(options: Options) -> int:
    from tuner.cli.progress import Lines
    from tuner.search.checks import check_variants
    from tuner.search.covering import covering_sample
    from tuner.variants.load.devices import open_device

    op, device = op_of(options), open_device(options.device)
    shapes = shapes_of(options, op) or tuple(Shape.parse(op.axes, text) for text in op.gate.check_shapes)
    for shape in shapes:
        if device.kind == "emulator" and op.costs.flops(shape) > MOST_EMULATED_FLOPS:
            raise InputError(
                f"shape {shape} is too big for the emulator, whose limit is {MOST_EMULATED_FLOPS:.0e} flops"
            )
    variants = [op.variant(text) for text in options.variant]
    for variant in variants:
        # It must be legal at each shape that was asked for, or at one of the defaults.
        refused = [(shape, reason) for shape in shapes if (reason := objection(variant, shape, device.target))]
        if refused and (options.shape or len(refused) == len(shapes)):
            raise InputError(f"{variant} is not legal at {refused[0][0]} on {device.name}: {refused[0][1]}")
    if not variants:
        if options.family:
            choose("family", options.family, {family.name: family for family in op.families})
        legal = dict.fromkeys(variant for shape in shapes for variant in op.legal(shape, device.target))
        pool = [each for each in legal if (each.family == options.family if options.family else has_binary(each))]
        if not pool:
            raise InputError(f"{options.family or op.name} has no legal variant on {device.name}")
        variants = covering_sample(pool, options.sample, options.seed)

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
        print_json({"device": device.kind, "failed": failed, "checks": documents})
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
        print(f"\n{count(len(checks), 'check')} on {device.name}: {failed or 'none'} failed.")
    return int(failed > 0)
