"""`tuner variants`."""

from collections import Counter

from tuner.cli.options import Commands, Options, add_shapes, command, op_of, shapes_of
from tuner.cli.output import plain, print_json, print_table
from tuner.variants.errors import InputError, choose
from tuner.variants.spec.family import family_of, why_illegal
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import get_target


def add_to(commands: Commands) -> None:
    examples = ("tuner variants --shape 8x2048 --target sm_90", "tuner variants --op tridiagonal --dtype float64")
    parser = command(commands, "variants", run, "list the legal variants, and why the others are not", examples)
    add_shapes(parser, "the shape at which they must be legal; default: a small one")
    parser.add_argument("--target", help="cpu, sm_80, sm_90, sm_100, …; default: this machine's device")
    parser.add_argument("--family", metavar="NAME", help="only this family")


def run(options: Options) -> None:
    from tuner.variants.load.devices import open_device

    op = op_of(options)
    shape, *more = shapes_of(options, op) or (Shape.parse(op.axes, op.gate.check_shapes[-1]),)
    if more:
        raise InputError("tuner variants takes one shape")
    target = get_target(options.target) if options.target else open_device("auto").target
    families = [family for family in op.families if family.runs_on(target)]
    if options.family:
        choose("family", options.family, {family.name: family for family in op.families})
        families = [family for family in op.families if family.name == options.family]
    why_not = {variant: why_illegal(variant, shape, target) for family in families for variant in family.variants()}
    legal = [variant for variant, reason in why_not.items() if reason is None]
    refused = Counter((variant.family, reason) for variant, reason in why_not.items() if reason)
    listed = [
        {"id": each.id, "family": each.family, "params": each.params, "accuracy": family_of(each).accuracy(each.params)}
        for each in legal
    ]
    if options.json:
        reasons = [
            {"family": family, "reason": reason, "count": number} for (family, reason), number in refused.items()
        ]
        print_json(
            {
                "op": op.name,
                "dtype": op.precision.name,
                "shape": dict(shape),
                "target": target.name,
                "variants": listed,
                "illegal": reasons,
            }
        )
        return
    print_table(("variant", "meant for"), ((each["id"], each["accuracy"]) for each in listed))
    print(f"\n{len(legal):,} legal at {shape} on {target.name}.")
    for (family, reason), number in refused.items():
        print(plain(f"{number:,} of {family} left out: {reason}."))
