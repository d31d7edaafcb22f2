"""Reads a family that is a Triton kernel with `@triton.autotune`. Each of its configs is a variant."""

import functools
from typing import Any, NamedTuple

import torch

from tuner.variants.errors import KernelError
from tuner.variants.load.autotuned import PrivateCopy, Steering, autotuner_of, params_of, survivors
from tuner.variants.ops.custom.family_entries import FamilyEntry
from tuner.variants.spec.family import Constraint, Family, Params
from tuner.variants.spec.private_torch import tensors_without_data
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target


class Pruning(NamedTuple):
    """What the kernel's own pruning leaves at a shape. A list is None if that cannot be known without real tensors."""

    is_launched: bool = True
    legal: list[Params] | None = None  # by its `early_config_prune`
    promising: list[Params] | None = None  # by its `perf_model` too


def triton_family(entry: FamilyEntry) -> Family:
    autotuner = autotuner_of(entry.given["autotuned"])
    if autotuner is None:
        raise entry.error("must be a kernel that has @triton.autotune", "autotuned")
    entry.check_function(())
    points = tuple(params_of(autotuner.configs))
    parameters = {name: tuple(dict.fromkeys(point[name] for point in points)) for name in points[0]}
    is_interpreted, pruning = _is_interpreted(autotuner), _Pruner(entry).at

    def is_among(params: Params, left: list[Params] | None) -> bool:
        return left is None or params in left

    limits = (
        Constraint(
            "Triton needs a GPU, or else its interpreter: set TRITON_INTERPRET=1",
            lambda params, shape, target: is_interpreted or target.is_gpu,
        ),
        Constraint(
            "the function does not launch the autotuned kernel",
            lambda params, shape, target: pruning(shape, target).is_launched,
            only_in_search=True,
        ),
        Constraint(
            "the kernel's early_config_prune drops this config",
            lambda params, shape, target: is_among(params, pruning(shape, target).legal),
            only_in_search=not autotuner.early_config_prune,
        ),
        Constraint(
            "the kernel's perf_model drops this config",
            lambda params, shape, target: is_among(params, pruning(shape, target).promising),
            only_in_search=True,
        ),
    )
    return entry.family(parameters, limits=limits, points=points)


def _is_interpreted(kernel: Any) -> bool:
    return kernel is not None and (
        type(kernel).__name__ == "InterpretedFunction" or _is_interpreted(getattr(kernel, "fn", None))
    )


class _Pruner:
    """Pruning looks at the kernel's arguments, which only the launcher knows. So it runs on tensors without data."""

    def __init__(self, entry: FamilyEntry) -> None:
        self._entry = entry
        self.at = functools.lru_cache(maxsize=4096)(self._at)

    @functools.cached_property
    def _copy(self) -> PrivateCopy:
        try:
            return PrivateCopy(self._entry.file.source, self._entry.name)
        except KernelError as error:
            raise self._entry.error(f"cannot be tuned: {error}", "autotuned") from None

    def _at(self, shape: Shape, target: Target) -> Pruning:
        autotuner = self._copy.autotuner
        points = params_of(autotuner.configs)
        legal, promising = list(points), list(points)
        launches = 0

        def keep(params: list[Params], configs: list[Any]) -> None:
            settings = [config.all_kwargs() for config in configs]
            params[:] = [each for each in params if autotuner.configs[points.index(each)].all_kwargs() in settings]

        def prune(*arguments: object, **keywords: object) -> None:
            nonlocal launches
            keep(legal, survivors(autotuner, arguments, keywords))
            if autotuner.perf_model:
                autotuner.nargs = dict(zip(autotuner.arg_names, arguments, strict=False))
                keep(promising, autotuner.prune_configs(keywords))
            launches += 1

        autotuner.run = prune
        try:
            self._launch_without_data(shape, "cuda" if target.is_gpu else "cpu")
        except Exception:  # noqa: BLE001 (a launcher may need its tensors' values in any way)
            if not launches:
                return Pruning()
        return Pruning(launches > 0, legal, promising)

    def _launch_without_data(self, shape: Shape, device: str) -> None:
        declared, dtype = self._entry.declared, self._entry.precision.dtype
        # These give no address, so another kernel of the launcher's cannot be run on null pointers.
        with tensors_without_data():
            tensors = [torch.empty(x.size_at(shape), dtype=x.dtype(dtype), device=device) for x in declared.inputs]
            scalars = [kind(1) for kind in declared.scalars.values()]
            Steering(self._copy).around(self._copy.launcher)(*declared.form.in_declared_order(tensors + scalars))
