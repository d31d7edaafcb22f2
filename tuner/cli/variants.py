"""`tuner variants` and `tuner source`, which describe variants without running them."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from tuner.cli.options import Options
from tuner.cli.output import print_json, print_table, say
from tuner.cli.reading import families_of, op_of, shapes_of, small_shapes
from tuner.inspection.triton_compiles import compile_each
from tuner.variants.build.disassembly import Compiled, inspect
from tuner.variants.build.recipe import TRANSLATION_UNIT, recipe_for
from tuner.variants.errors import BuildError, InputError
from tuner.variants.load.devices import open_device
from tuner.variants.ops.custom.launch_op import LaunchOp, TritonFamily
from tuner.variants.spec.family import Variant, family_of, has_binary, why_illegal
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target, get_target

USUAL_TARGETS = ("sm_90", "sm_100", "sm_80", "cpu")


def variants(options: Options) -> None:
    op = op_of(options, only_described=True)
    shape, *more = shapes_of(options, op) or small_shapes(op)[-1:]
    if more:
        raise InputError("this command takes one shape")
    target = _target(options)
    families = [family for family in families_of(options, op) if options.family or family.runs_on(target)]
    why_not = {variant: why_illegal(variant, shape, target) for family in families for variant in family.variants()}
    legal = {each: family_of(each).accuracy(each.params) for each, reason in why_not.items() if reason is None}
    refused = Counter((variant.family, reason) for variant, reason in why_not.items() if reason)
    if options.json:
        listed = [{"id": it.id, "family": it.family, "params": it.params, "accuracy": legal[it]} for it in legal]
        reasons = [{"family": family, "reason": why, "count": number} for (family, why), number in refused.items()]
        place = {"shape": dict(shape), "target": target.name}
        print_json(op=op.name, dtype=op.precision.name, **place, variants=listed, illegal=reasons)
        return
    print_table(("variant", "meant for"), legal.items())
    print(f"\n{len(legal):,} legal at {shape} on {target.name}.")
    for (family, reason), number in refused.items():
        say(f"{number:,} of {family} left out: {reason}.")


def source(options: Options) -> None:
    op = op_of(options, only_described=True)
    variant = op.variant(options.variant)
    if not has_binary(variant):
        raise InputError(f"{variant} is a call of torch itself, so it has no source here")
    shapes = shapes_of(options, op)[:1] or small_shapes(op)[::-1]
    targets = [_target(options), *map(get_target, () if options.target else USUAL_TARGETS)]
    if isinstance(family_of(variant), TritonFamily) and (options.ptx or options.sass) and not options.target:
        targets = [target for target in targets if target.is_gpu]
    target, shape = _legal(variant, [(target, shape) for target in targets for shape in shapes])
    recipe, family = recipe_for(variant, target), family_of(variant)
    native = recipe.files.get(TRANSLATION_UNIT)
    python = "\n".join(text for name, text in recipe.archived.items() if name.endswith(".py")) or None
    if isinstance(op, LaunchOp):
        python = "\n".join(function["text"] for function in op.description.functions)
    document: dict[str, Any] = {"variant": variant.id, "dtype": op.precision.name, "target": target.name}
    document |= {"source": native, "python": python}
    notes, code = [f"{variant} in {op.precision} for {target.name}"], "\n".join(filter(None, [native, python]))
    if family.template:
        notes.append(f"Its template is {family.template.resolve()}")

    if isinstance(family, TritonFamily) and (options.ptx or options.sass):
        (config,) = compile_each([(variant, shape)], target)
        if not config.ptx:
            raise BuildError(f"{variant} does not compile for {target.name}: {config.refusal}")
        code = config.ptx if options.ptx else Compiled((), "", config.ptx, config.cubin).sass()
        document |= {"ptx" if options.ptx else "sass": code, "shape": dict(shape), "shared_bytes": config.shared_bytes}
        notes += filter(
            None, [f"At {shape}, a block has {config.shared_bytes:,} bytes of shared memory", config.refusal]
        )
    elif options.ptx or options.sass:
        if not target.is_gpu or not recipe.files:
            raise InputError(f"--ptx and --sass are for a CUDA kernel on a GPU target, not {variant} on {target.name}")
        compiled = inspect(recipe)
        code = document["ptx" if options.ptx else "sass"] = compiled.ptx if options.ptx else compiled.sass()
        dynamic = family.footprint(variant.params, shape).shared_bytes if family.footprint else None
        document["kernels"] = [{"name": each.name, **asdict(each)} for each in compiled.kernels]
        document |= {"shape": dict(shape), "shared_bytes": dynamic}
        for each in compiled.kernels:
            note = f"{each.registers} registers, {each.spill_bytes} bytes of spills, {each.stack_bytes} of stack"
            if each.static_shared_bytes or dynamic is None:
                note += f", {each.static_shared_bytes:,} of static shared memory"
            notes.append(f"{each.name}: {note}")
        if dynamic is not None:
            notes.append(f"At {shape}, a block has {dynamic:,} bytes of shared memory")
    if options.json:
        print_json(document)
    else:
        print(
            "".join(f"{'//' if recipe.files or options.ptx or options.sass else '#'} {note}\n" for note in notes)
            + code,
            end="",
        )


def _target(options: Options) -> Target:
    return get_target(options.target) if options.target else open_device("auto").target


def _legal(variant: Variant, places: list[tuple[Target, Shape]]) -> tuple[Target, Shape]:
    """The first target and shape at which the variant is legal."""
    for target, shape in places:
        if why_illegal(variant, shape, target) is None:
            return target, shape
    target, shape = next((place for place in places if family_of(variant).runs_on(place[0])), places[0])
    raise InputError(f"{variant} is not legal at {shape} on {target.name}: {why_illegal(variant, shape, target)}")
