"""Compiles one config of a Triton kernel for a GPU target, with no GPU. The result also goes into Triton's own cache.

The process must not be one that interprets kernels, because Triton's own functions could then not be compiled.
"""

import faulthandler
import importlib
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

from tuner.variants.build.ninja import TIME_LIMIT_S
from tuner.variants.errors import InputError
from tuner.variants.load.launches.description import Description
from tuner.variants.load.launches.packing import Unpacker
from tuner.variants.spec.targets import Target

_WARP, _MOST_THREADS, _TENSOR_MEMORY_COLUMNS = 32, 1024, 512


class Compiled(NamedTuple):
    refusal: str = ""  # why the config cannot run on the target, beginning with the name of Triton's error
    ptx: str = ""
    cubin: bytes = b""
    shared_bytes: int | None = None


class _Pointer:
    def __init__(self, dtype: str, address: int) -> None:
        self.dtype, self.data_ptr = dtype, lambda: address


def compile_config(description: Description, params: Mapping[str, Any], target: Target) -> Compiled:
    """Raises InputError if that needs something that only the real launch has."""
    index, unpacker = description.index_of(params), Unpacker(description.functions)
    if index is None or not description.arguments:
        raise InputError(f"{description.name} has an argument, such as a descriptor, that only a real launch can give")
    gpu = importlib.import_module("triton.backends.compiler").GPUTarget("cuda", target.capability, _WARP)
    # Triton's own launcher then specialises the kernel, so a later launch finds the very same entry in the cache.
    driver = SimpleNamespace(get_current_device=int, get_current_stream=int, get_current_target=lambda: gpu)
    jit: Any = importlib.import_module("triton.runtime.jit")
    real_driver, jit.driver = jit.driver, SimpleNamespace(active=driver)
    faulthandler.dump_traceback_later(TIME_LIMIT_S, exit=True, file=2)
    try:
        named = unpacker.unpack(description.arguments) | unpacker.unpack(description.configs[index][1])
        kernel = unpacker.function(0)
        named |= {each.name: _real(named[each.name]) for each in kernel.params if _is_variable(each, named)}
        compiled = kernel.run(**named, grid=None, warmup=True)
    except importlib.import_module("triton.errors").TritonError as error:
        return Compiled(f"{type(error).__name__}: {_first_cause(error)}")
    except Exception as error:  # as when it needs a class that only the program can import
        raise InputError(
            f"{description.name} cannot be compiled on its own: {type(error).__name__}: {error}"
        ) from error
    finally:
        jit.driver = real_driver
        faulthandler.cancel_dump_traceback_later()
    return Compiled(
        _lack(compiled.metadata, target), compiled.asm["ptx"], compiled.asm["cubin"], compiled.metadata.shared
    )


def _first_cause(error: BaseException) -> str:
    """The errors around it only quote the source."""
    return _first_cause(error.__cause__) if error.__cause__ else str(getattr(error, "error_message", None) or error)


def _is_variable(parameter: Any, named: Mapping[str, object]) -> bool:
    return parameter.name in named and not parameter.is_constexpr


def _real(stand_in: Any) -> object:
    if type(stand_in) is tuple:
        return tuple(map(_real, stand_in))
    return _Pointer(**stand_in) if isinstance(stand_in, dict) else stand_in


def _lack(metadata: Any, target: Target) -> str:
    """Triton itself finds these out only when it loads the kernel."""
    needs = {
        "bytes of shared memory": (metadata.shared, target.shared_bytes),
        "threads in a block": (metadata.num_warps * _WARP, _MOST_THREADS),
        "columns of tensor memory": (getattr(metadata, "tmem_size", None) or 0, _TENSOR_MEMORY_COLUMNS),
    }
    for what, (needed, most) in needs.items():
        if needed > most:
            return f"OutOfResources: it needs {needed:,} {what}, and {target.name} has {most:,}"
    return ""
