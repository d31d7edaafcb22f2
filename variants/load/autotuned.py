"""Runs a Triton kernel that has `@triton.autotune` with one of its own configs, through its own launcher.

The kernel object has to be changed for that, so it is done in a private copy of the modules that hold it. A launch
that reaches any other autotuned kernel is *steered*, so that Triton's own tuner never chooses an unchecked config.
"""

import functools
import importlib.util
import os
import re
import sys
import types
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import torch

from tuner.variants.errors import Declined, KernelError
from tuner.variants.load import archive
from tuner.variants.load.devices import Device
from tuner.variants.load.op_module import PREFIX, OpSource, Run
from tuner.variants.spec.family import Params, Value

_USUAL_OPTIONS = {"num_ctas": 1}  # left out of a variant's id if every config has this value
_MOST_REMEMBERED = 4096  # sets of arguments whose pruning is remembered
_steering: "ContextVar[Steering | None]" = ContextVar("steering", default=None)


def autotuner_of(kernel: object) -> Any:
    """The object that `triton.autotune` made, which may be under other decorators. It is None if there is none."""
    while kernel is not None and not hasattr(kernel, "early_config_prune"):
        kernel = getattr(kernel, "fn", None)
    return kernel


def params_of(configs: Sequence[Any]) -> list[Params]:
    """A variant's parameters for each config. All have the same names."""
    settings = [config.all_kwargs() for config in configs]
    names = dict.fromkeys(name for each in settings for name in each)
    usual = [name for name, value in _USUAL_OPTIONS.items() if all(each.get(name) == value for each in settings)]
    points = [{name: _value(each.get(name)) for name in names if name not in usual} for each in settings]
    if len({tuple(point.values()) for point in points}) < len(points):  # they may differ only in their hooks
        return [{**point, "config": index} for index, point in enumerate(points)]
    return list(points)


def _value(setting: object) -> Value:
    return int(setting) if isinstance(setting, int) else re.sub(r"[^A-Za-z0-9_.+-]+", "_", str(setting))[:40]


def survivors(autotuner: Any, arguments: Sequence[object], keywords: dict[str, object]) -> list[Any]:
    """The configs that the kernel's `early_config_prune` leaves for a launch."""
    if not autotuner.early_config_prune:
        return list(autotuner.configs)
    named = dict(zip(autotuner.arg_names, arguments, strict=False))
    return list(autotuner.early_config_prune(list(autotuner.configs), named, **keywords))


class PrivateCopy:
    """A family's launcher and autotuner, from a fresh run of the op file."""

    def __init__(self, source: OpSource, family: str) -> None:
        run = Run(source, archive.OP_FILE)
        entries = dict(run.names["FAMILIES"][family])
        self.original = autotuner_of(entries["autotuned"])  # other installed modules still hold this one
        self.namespaces = [vars(module) for module in run.modules]
        # Installed modules are not run again with the op file, so those of the kernel and its launcher are copied here.
        homes = (self.original.base_fn.__module__, getattr(entries["function"], "__module__", ""))
        copies: dict[int, object] = {}  # by the id of the original
        for name in dict.fromkeys(homes):
            if name in sys.modules and not name.startswith(PREFIX):
                original, copy = sys.modules[name], _run_again(sys.modules[name])
                self.namespaces.append(vars(copy))
                shared = (key for key, value in vars(original).items() if _is_code(value) and key in vars(copy))
                copies = {id(original): copy} | {id(vars(original)[key]): vars(copy)[key] for key in shared} | copies
        for namespace in (*self.namespaces, entries):
            namespace.update({name: copies[id(value)] for name, value in namespace.items() if id(value) in copies})
        self.launcher: Callable[..., Any] = entries["function"]
        self.autotuner = autotuner_of(entries["autotuned"])
        if not any(self.autotuner.base_fn.__globals__ is each for each in self.namespaces):
            raise KernelError("an autotuned kernel from an installed package must be at the top level of its module")


def _is_code(value: object) -> bool:
    """A function, a class, or a Triton kernel, which is launched through `run` and may not be callable."""
    return callable(value) or hasattr(type(value), "run")


def _run_again(module: types.ModuleType) -> types.ModuleType:
    spec = module.__spec__
    if spec is None or spec.loader is None:
        raise KernelError(f"the module {module.__name__} has no file, so it cannot be copied")
    copy = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(copy)
    return copy


class Pinned(PrivateCopy):
    """A copy whose kernel runs only the config with these parameters, and never tunes."""

    def __init__(self, source: OpSource, family: str, params: Params) -> None:
        super().__init__(source, family)
        if params not in (points := params_of(self.autotuner.configs)):
            raise KernelError(f"on this machine the kernel has no config with {dict(params)}")
        self._config = self.autotuner.best_config = self.autotuner.configs[points.index(params)]
        self._settings, self.launches = self._config.all_kwargs(), 0
        self._allowed: dict[tuple[object, ...], bool] = {}
        self.autotuner.run = self._run

    def _run(self, /, *arguments: object, **keywords: object) -> object:
        self.launches += 1
        if self.autotuner.early_config_prune and not self._is_allowed(arguments, keywords):
            raise Declined("the kernel's early_config_prune drops this config for these arguments")
        return _launch(self.autotuner, self._config, self._settings, arguments, keywords)

    def _is_allowed(self, arguments: Sequence[object], keywords: dict[str, object]) -> bool:
        key = tuple(map(_pruning_key, (*arguments, *keywords.values())))
        if (is_allowed := self._allowed.get(key)) is None:
            if len(self._allowed) >= _MOST_REMEMBERED:
                self._allowed.clear()
            left = survivors(self.autotuner, arguments, keywords)
            is_allowed = self._allowed[key] = any(each.all_kwargs() == self._settings for each in left)
        return is_allowed


class OwnTuning(Declined):
    """A row of an earlier release would let Triton choose a config, so nothing is known about the one it would run."""


class Steering:
    """Decides the config of each autotuned kernel that one function launches, through whichever modules.

    The original of the `copy` runs as the copy does. Any other kernel runs the first config that its pruning leaves.
    """

    def __init__(self, copy: PrivateCopy | None, *, may_choose: bool = True) -> None:
        self._copy, self._may_choose = copy, may_choose
        _intercept_autotuners()

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def steered(*arguments: object, **keywords: object) -> Any:
            token = _steering.set(self)
            try:
                return function(*arguments, **keywords)
            finally:
                _steering.reset(token)

        return steered

    def run(self, autotuner: Any, arguments: Sequence[object], keywords: dict[str, object]) -> object:
        if len(autotuner.configs) > 1 and not self._may_choose:
            raise OwnTuning("Triton's own tuner would choose a config that was never checked: tune the op again")
        if self._copy and autotuner is self._copy.original:
            return self._copy.autotuner.run(*arguments, **keywords)
        if not (left := survivors(autotuner, arguments, keywords)):
            raise Declined("a kernel's early_config_prune drops every config for these arguments")
        return _launch(autotuner, left[0], left[0].all_kwargs(), arguments, keywords)


def is_steered() -> bool:
    """Whether a function of an op file is running in this thread."""
    return _steering.get() is not None


def uses_triton(packages: frozenset[str], device: Device) -> bool:
    """Whether a function that imports these packages may launch a Triton kernel, perhaps through one of them."""
    can_run = device.target.is_gpu or "TRITON_INTERPRET" in os.environ
    return bool(can_run and packages - {"numpy"} and ("triton" in sys.modules or importlib.util.find_spec("triton")))


@functools.cache
def _intercept_autotuners() -> None:
    """Only a thread that is inside a steered function notices the change."""
    autotuner_class = importlib.import_module("triton.runtime.autotuner").Autotuner
    tritons_own = autotuner_class.run

    @functools.wraps(tritons_own)
    def run(autotuner: Any, /, *arguments: object, **keywords: object) -> object:
        if steering := _steering.get():
            return steering.run(autotuner, arguments, keywords)
        return tritons_own(autotuner, *arguments, **keywords)

    autotuner_class.run = run


def _launch(
    autotuner: Any, config: Any, settings: dict[str, object], arguments: Sequence[object], keywords: dict[str, object]
) -> object:
    if autotuner.reset_to_zero or autotuner.user_defined_pre_hook or config.pre_hook:
        named = dict(zip(autotuner.arg_names, arguments, strict=False)) | keywords | settings
        # This is `reset_to_zero`. Nothing is run twice, so `restore_value` has nothing to undo.
        autotuner.pre_hook(named, reset_only=True)
        if config.pre_hook:
            config.pre_hook(named)
    return autotuner.fn.run(*arguments, **keywords, **settings)


def _pruning_key(argument: object) -> object:
    if isinstance(argument, torch.Tensor):
        return argument.shape, argument.dtype
    return argument if isinstance(argument, int | float | str) else type(argument)
