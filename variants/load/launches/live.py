"""A launch as a program makes it: which row it belongs to, and what each config would pass to the kernel."""

import functools
import hashlib
import inspect
import json
import math
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from tuner.values import LARGEST_SIZE
from tuner.variants.errors import InputError
from tuner.variants.load.autotuned import params_of, survivors
from tuner.variants.load.launches import PREFIX
from tuner.variants.load.launches.description import FORM, Description
from tuner.variants.load.launches.packing import Packer, decorator_of, module_of, source_of
from tuner.variants.spec.precision import ALL_PRECISIONS, DEFAULT_PRECISION
from tuner.variants.spec.shape import Axes, Shape

_LONGEST_NAME, _MOST_SIZES = 64, 8  # the daemon takes no more in a workload
_DTYPES = {f"torch.{precision.name}": precision.name for precision in ALL_PRECISIONS}


class Place(NamedTuple):
    """What Triton's key for a kernel is called in the store."""

    op: str
    dtype: str
    shape: Shape


@functools.lru_cache(maxsize=4096)
def place_of(autotuner: Any, key: tuple[object, ...]) -> Place:
    """The key's sizes become axes. The rest of it, and whatever tells kernels of one name apart, make up one more."""
    function, sizes = autotuner.base_fn, dict[str, int]()
    enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
    rest: list[object] = [module_of(function), function.__qualname__, *enclosed]
    names = [name for name in autotuner.keys if name in autotuner.arg_names and name not in autotuner.configs[0].kwargs]
    for index, value in enumerate(key):
        axis = names[index].lower() if index < len(names) else FORM
        if type(value) is int and 0 < value <= LARGEST_SIZE and axis not in (*sizes, FORM) and len(sizes) < _MOST_SIZES:
            sizes[axis] = value
        else:
            rest += [index, value]
    sizes[FORM] = 1 + int(_digest(list(map(_lasting_text, rest))), 16) % (10**9 - 1)
    dtype = next((_DTYPES[each] for each in key if type(each) is str and each in _DTYPES), DEFAULT_PRECISION.name)
    op = (PREFIX + re.sub("[^a-z0-9]", "_", function.__name__.lower()))[:_LONGEST_NAME]
    return Place(op, dtype, Shape(Axes(sizes), tuple(sizes.values())))


def _lasting_text(value: Any) -> str:
    """A text that is the same in every run, and shows no tensor's contents."""
    if isinstance(value, tuple | list):
        return str(list(map(_lasting_text, value)))
    if decorator_of(value) or inspect.isfunction(value):
        return str(value.__name__)
    return type(value).__name__ if isinstance(value, torch.Tensor) or " at 0x" in repr(value) else repr(value)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


@dataclass(eq=False)
class Launch:
    """The arguments of `Autotuner.run`. Heuristics that are above the autotuner have already added theirs."""

    autotuner: Any
    arguments: Sequence[object]
    keywords: dict[str, Any]

    @functools.cached_property
    def named(self) -> dict[str, Any]:
        named = dict(zip(self.autotuner.arg_names, self.arguments, strict=False)) | self.keywords
        return {name: value for name, value in named.items() if name not in ("grid", "warmup")}

    @functools.cached_property
    def key(self) -> tuple[object, ...]:
        """As `Autotuner.run` makes it."""
        named = {name: value for name, value in self.named.items() if name in self.autotuner.arg_names}
        dtypes = [str(value.dtype) for value in named.values() if hasattr(value, "dtype")]
        return *(named[name] for name in self.autotuner.keys if name in named), *dtypes

    @functools.cached_property
    def tensors(self) -> list[torch.Tensor]:
        """Those that are passed alone, in a tuple, or as the base of a descriptor."""
        members = (each for x in self.named.values() for each in (x if isinstance(x, tuple) else [x]))
        return [x for each in members if isinstance(x := getattr(each, "base", each), torch.Tensor)]

    @property
    def device(self) -> torch.device:
        """A compiled kernel runs on the current GPU, wherever its tensors are."""
        if not self._is_interpreted:
            return torch.device("cuda", torch.cuda.current_device())
        return self.tensors[0].device if self.tensors else torch.device("cpu")

    @property
    def toolchain(self) -> str:
        return f"triton {sys.modules['triton'].__version__}{' interpreter' * self._is_interpreted}"

    @functools.cached_property
    def configs(self) -> list[Any]:
        return survivors(self.autotuner, self.arguments, self.keywords)

    def config_with(self, params: Mapping[str, Any]) -> Any:
        """None if the kernel has no such config, or prunes it for these arguments."""
        return next(
            (each for each, own in zip(self.configs, params_of(self.configs), strict=True) if own == params), None
        )

    @functools.cached_property
    def digest(self) -> str:
        """Changes with the kernel, the functions and constants that it uses, its hooks and its inner heuristics."""
        packer, (*heuristics, kernel) = Packer(), self._layers
        packer.pack([kernel, *filter(decorator_of, self.named.values())])
        hooks = [config.pre_hook for config in self.autotuner.configs]
        hooks += [each for layer in heuristics for each in layer.values.values()]
        functions = {each.__code__: each for hook in hooks if inspect.isfunction(each := getattr(hook, "func", hook))}
        return _digest([packer.functions, sorted(set(map(source_of, functions.values())))])

    def settings(self, config: Any) -> dict[str, Any]:
        """What the config adds to the arguments, with what the heuristics below the autotuner then add."""
        settings: dict[str, Any] = config.all_kwargs()
        for layer in self._layers[:-1]:
            for name, heuristic in layer.values.items():
                settings[name] = heuristic(self.named | settings)
        return settings

    def grid(self, settings: Mapping[str, Any]) -> tuple[int, ...]:
        grid = self.keywords["grid"]
        if callable(grid):
            grid = grid({**_defaults_of(self.autotuner.base_fn), **self.named, **settings})
        return tuple(map(int, grid))

    @property
    def cost(self) -> int:
        """Grows with the work. The grid decides between launches that use different amounts of the same buffers."""
        return sum(x.nbytes for x in self.tensors) + math.prod(self.grid(self.settings(self.autotuner.configs[0])))

    def describe(self, configs: Sequence[tuple[Mapping[str, Any], Any]]) -> Description:
        """Takes each config after its parameters."""
        packer, place = Packer(), place_of(self.autotuner, self.key)
        packer.pack(self._layers[-1])
        annotations = self.autotuner.base_fn.__annotations__
        variables = {name for name in self.autotuner.arg_names if "constexpr" not in str(annotations.get(name))}

        def packed(named: Mapping[str, Any]) -> str:
            try:
                return packer.pack({name: stand_in(x) if name in variables else x for name, x in named.items()})
            except (InputError, NotImplementedError):
                return ""

        listed = [(dict(params), packed(self.settings(config))) for params, config in configs]
        arguments = packed(self.named) if all(settings for _, settings in listed) else ""
        shape = dict(place.shape)
        return Description(
            place.op, place.dtype, shape, self.toolchain, self.digest, packer.functions, arguments, listed
        )

    @functools.cached_property
    def _layers(self) -> list[Any]:
        """The heuristics below the autotuner, and then the kernel."""
        layers = [self.autotuner.fn]
        while not decorator_of(layers[-1]):
            if not isinstance(layers[-1], sys.modules["triton.runtime.autotuner"].Heuristics):
                raise InputError(f"a {type(layers[-1]).__name__} is between its autotuner and its code")
            layers.append(layers[-1].fn)
        return layers

    @property
    def _is_interpreted(self) -> bool:
        return type(self._layers[-1]).__name__ == "InterpretedFunction"


@functools.cache
def _defaults_of(function: Any) -> dict[str, object]:
    parameters = inspect.signature(function).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}


def stand_in(value: Any) -> object:
    """A value that Triton compiles the same code for, and that tells nothing else. A tensor becomes a dict."""
    if hasattr(value, "data_ptr"):
        is_real = type(value) in (torch.Tensor, torch.nn.Parameter) or not isinstance(value, torch.Tensor)
        address = value.data_ptr() if is_real else value.storage_offset() * value.element_size()
        return {"dtype": str(value.dtype), "address": int(address % 16 > 0)}
    if type(value) is tuple:
        return tuple(map(stand_in, value))
    if isinstance(value, bool | float):
        return type(value)()
    if isinstance(value, int):
        of_its_type = 0 if -(1 << 31) <= value < 1 << 31 else 1 << 31 if value < 1 << 63 else 1 << 63
        return 1 if value == 1 else of_its_type + (3 if value % 16 else 16)
    if value is None or decorator_of(value) or type(value).__module__ == "triton.language.core":
        return value
    raise NotImplementedError  # as for a descriptor, whose block a config's hook sets
