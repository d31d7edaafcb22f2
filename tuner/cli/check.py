"""`tuner check`."""

from collections.abc import Sequence

from tuner.cli.options import Options
from tuner.cli.output import log, print_json, print_table
from tuner.cli.progress import Lines
from tuner.cli.reading import families_of, op_of, shapes_of, small_shapes
from tuner.formatting import count, first_line
from tuner.inspection.checks import check_variants
from tuner.inspection.covering import covering_sample
from tuner.inspection.legality import why_none_is_legal
from tuner.inspection.triton_compiles import compile_each
from tuner.measure.preflight import require_legal
from tuner.variants.errors import InputError
from tuner.variants.load.devices import Device, open_device
from tuner.variants.ops.custom.launch_op import TritonFamily
from tuner.variants.spec.family import Variant, has_binary, why_illegal
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target, get_target

MOST_EMULATED_FLOPS = 1e9


def check(options: Options) -> int:
    if options.target:
        return _check_compiles(options, op_of(options, only_described=True), get_target(options.target))
    op, device = op_of(options), open_device(options.device)
    shapes = shapes_of(options, op) or small_shapes(op)
    for shape in shapes:
        if device.kind == "emulator" and op.costs.flops(shape) > MOST_EMULATED_FLOPS:
            limit = f"{MOST_EMULATED_FLOPS:.0e} flops"
            raise InputError(f"shape {shape} is too big for the emulator, whose limit is {limit}")
    variants = [op.variant(text) for text in options.variant]
    for variant in variants:
        # It must be legal at every shape of --shape. Without --shape, one of the default shapes is enough.
        if options.shape or all(why_illegal(variant, shape, device.target) for shape in shapes):
            require_legal(variant, shapes, device)
    variants = variants or _sample(options, op, shapes, device)

    documents, rows, failed = [], [], 0
    for variant, shape, accuracy, finding in check_variants(op, variants, shapes, device, options.accuracy, Lines()):
        log(f"{shape} {variant} {finding.outcome}")
        failed += not finding.ok
        found = {name: getattr(finding, name) for name in ("outcome", "message", "error", "residual")}
        documents.append({"variant": variant.id, "shape": dict(shape), "accuracy": accuracy, **found})
        error = None if finding.error is None else f"{finding.error:.2f}"
        rows.append((shape, variant, accuracy, error, f"{finding.outcome} {first_line(finding.message)}"))
    if options.json:
        print_json(op=op.name, dtype=op.precision.name, device=device.kind, failed=failed, checks=documents)
    else:
        print_table((">shape", "variant", "gate", ">error/limit", "outcome"), rows)
        print(f"\n{count(len(rows), 'check')} in {op.precision} on {device.name}: {failed or 'none'} failed.")
    return 1 if failed else 0


def _check_compiles(options: Options, op: Op, target: Target) -> int:
    """A config that only lacks room on the target has not failed, since a search would leave it out."""
    shapes, variants = shapes_of(options, op) or small_shapes(op)[-1:], list(map(op.variant, options.variant))
    families = [family for family in families_of(options, op) if isinstance(family, TritonFamily)]
    if not families:
        raise InputError(f"--target is for Triton kernels, and {options.family or op.name} has none")
    legal = {each for shape in shapes for each in op.legal(shape, target)}
    every = [each for family in families for each in family.variants() if each in legal]
    variants = variants or covering_sample(every, options.sample, options.seed)
    wanted = [(each, shape) for shape in shapes for each in variants if not why_illegal(each, shape, target)]
    if not wanted:
        why = why_illegal(variants[0] if variants else next(families[0].variants()), shapes[0], target)
        raise InputError(f"{op.name} has no such legal variant on {target.name}: {why}")
    documents, rows = [], []
    for (variant, shape), compiled in zip(wanted, compile_each(wanted, target), strict=True):
        outcome = "ok" if not compiled.refusal else "too_large" if compiled.ptx else "build_error"
        log(f"{shape} {variant} {outcome}")
        found = {"outcome": outcome, "message": compiled.refusal, "shared_bytes": compiled.shared_bytes}
        documents.append({"variant": variant.id, "shape": dict(shape), **found})
        rows.append((shape, variant, compiled.shared_bytes, f"{outcome} {first_line(compiled.refusal)}"))
    failed = sum(each["outcome"] == "build_error" for each in documents)
    if options.json:
        print_json(op=op.name, dtype=op.precision.name, target=target.name, failed=failed, checks=documents)
    else:
        print_table((">shape", "variant", ">shared bytes", "outcome"), rows)
        print(f"\n{count(len(rows), 'compilation')} for {target.name}: {failed or 'none'} failed. Nothing was run.")
    return 1 if failed else 0


def _sample(options: Options, op: Op, shapes: Sequence[Shape], device: Device) -> list[Variant]:
    families, name = families_of(options, op), options.family
    legal = dict.fromkeys(variant for shape in shapes for variant in op.legal(shape, device.target))
    candidates = [each for each in legal if (each.family == name if name else has_binary(each))]
    if not candidates:
        why = why_none_is_legal(families, shapes, device.target, are_defaults=not options.shape)
        raise InputError(f"{name or op.name} has no legal variant on {device.name}: {why}")
    return covering_sample(candidates, options.sample, options.seed)
