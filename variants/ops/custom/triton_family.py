"""Reads a family that is a Triton kernel with `@triton.autotune`. Each of its configs is a variant."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from tuner.variants.errors import KernelError
from tuner.variants.load.autotuned import PrivateCopy, Steering, autotuner_of, params_of, survivors
from tuner.variants.load.launches.description import Description
from tuner.variants.load.launches.live import Launch
from tuner.variants.ops.custom.family_entries import FamilyEntry
from tuner.variants.ops.custom.launch_op import TritonFamily
from tuner.variants.spec.family import Constraint, Family, Params
from tuner.variants.spec.private_torch import tensors_without_data
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target

_NO_DEVICE = "Triton needs a GPU, or else its interpreter: set TRITON_INTERPRET=1"
_NOT_LAUNCHED = "the function does not launch the autotuned kernel"
_PRUNED = "the kernel's early_config_prune drops this config"
_UNPROMISING = "the kernel's perf_model drops this config"


def triton_family(entry: FamilyEntry) -> Family:
    if (autotuner := autotuner_of(entry.value["autotuned"])) is None:
        raise entry["autotuned"].error("must be a kernel that has @triton.autotune")
    entry["function"].check_function(len(entry.declared.form.names))
    is_interpreted = _is_interpreted(autotuner)

    def unless(reason: str, only_in_search: bool = True) -> Constraint:
        return Constraint(reason, lambda p, shape, target: p in _spared(entry, shape, target)[reason], only_in_search)

    can_run = Constraint(_NO_DEVICE, lambda params, shape, target: is_interpreted or target.is_gpu)
    limits = can_run, unless(_NOT_LAUNCHED), unless(_PRUNED, not autotuner.early_config_prune), unless(_UNPROMISING)
    family = entry.family(limits=limits, points=tuple(params_of(autotuner.configs)))
    return TritonFamily(**vars(family), describe=functools.partial(_describe, entry))


def _is_interpreted(kernel: Any) -> bool:
    return kernel is not None and (
        type(kernel).__name__ == "InterpretedFunction" or _is_interpreted(getattr(kernel, "fn", None))
    )


@functools.lru_cache(maxsize=64)
def _copy_of(entry: FamilyEntry) -> PrivateCopy:
    try:
        return PrivateCopy(entry.source, entry.keys[-1])
    except KernelError as error:
        raise entry["autotuned"].error(f"cannot be tuned: {error}") from None


@functools.lru_cache(maxsize=4096)
def _spared(entry: FamilyEntry, shape: Shape, target: Target) -> dict[str, list[Params]]:
    """The variants that each reason spares. It spares all if nothing can be known without real tensors."""
    autotuner = _copy_of(entry).autotuner
    points = params_of(autotuner.configs)
    left = {_NOT_LAUNCHED: [], _PRUNED: points, _UNPROMISING: points}

    def keep(reason: str, configs: list[Any]) -> None:
        settings = [config.all_kwargs() for config in configs]
        left[reason] = [x for x in left[reason] if autotuner.configs[points.index(x)].all_kwargs() in settings]

    def prune(*arguments: object, **keywords: object) -> None:
        keep(_PRUNED, survivors(autotuner, arguments, keywords))
        if autotuner.perf_model:
            autotuner.nargs = dict(zip(autotuner.arg_names, arguments, strict=False))
            keep(_UNPROMISING, autotuner.prune_configs(keywords))
        left[_NOT_LAUNCHED] = points

    if _dry_run(entry, shape, target, prune) and not left[_NOT_LAUNCHED]:
        return dict.fromkeys(left, points)
    return left


@functools.lru_cache(maxsize=64)
def _describe(entry: FamilyEntry, shape: Shape, target: Target) -> Description:
    autotuner, launches = _copy_of(entry).autotuner, list[Launch]()
    error = _dry_run(entry, shape, target, lambda *given, **named: launches.append(Launch(autotuner, given, named)))
    if not launches:
        raise entry["function"].error(f"does not reach its kernel on tensors without data: {error or _NOT_LAUNCHED}")
    return launches[0].describe(list(zip(params_of(autotuner.configs), autotuner.configs, strict=True)))


def _dry_run(entry: FamilyEntry, shape: Shape, target: Target, launch: Callable[..., None]) -> Exception | None:
    """Only the launcher knows the kernel's arguments. So it runs on tensors without data, and `launch` gets those."""
    copy, declared = _copy_of(entry), entry.declared
    copy.autotuner.run, device = launch, "cuda" if target.is_gpu else "cpu"
    try:
        # These give no address, so another kernel of the launcher's cannot be run on null pointers.
        with tensors_without_data():
            tensors = [torch.empty(x.size_at(shape), dtype=x.dtype, device=device) for x in declared.inputs]
            scalars = [kind(1) for kind in declared.scalars.values()]
            Steering(copy).around(copy.launcher)(*declared.form.in_declared_order(tensors + scalars))
    except Exception as error:  # noqa: BLE001 (a launcher may need its tensors' values in any way)
        return error
    return None
