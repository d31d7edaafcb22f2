"""Every private or undocumented name of torch's that this package uses. No other module may use one.

Each is looked up once, and tried where that is cheap. Our name is bound straight to torch's function where that can be
used as it is, so that a call costs nothing extra.

If any name is missing or fails its trial, none of our kernels runs: `require_all` refuses to load one, and the end of
this file gives the answers that send every call to torch.
"""

import contextlib
import ctypes
import functools
import operator
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

from tuner.variants.errors import MachineError

T = TypeVar("T")
Context = contextlib.AbstractContextManager[object]

FOUND: dict[str, bool] = {}  # whether each name that has been looked up can be used


def _find(name: str, trial: Callable[[Any], object] = lambda found: True) -> Any:
    """Returns what the dotted name stands for, or None if it is missing or the trial raises or returns False."""
    try:
        found = pkgutil.resolve_name(name.replace("torch.", "torch:", 1))
        FOUND[name] = trial(found) is not False
    except Exception:  # noqa: BLE001 - a private name may change in any way
        FOUND[name] = False
    return found if FOUND[name] else None


def _gives(kind: type, *arguments: object) -> Callable[[Any], bool]:
    """A trial: the function takes these arguments, and returns this type."""
    return lambda function: isinstance(function(*arguments), kind)


def _enters(*arguments: object) -> Callable[[Any], None]:
    def trial(context: Any) -> None:
        with context(*arguments):
            pass

    return trial


with torch.inference_mode(False):
    _SAMPLE = torch.empty(2, dtype=torch.float32, device="cpu")


# The state of the calling thread.

no_autocast: Callable[[], Context] = _find("torch._C._DisableAutocast", _enters())
is_autocast_enabled: Callable[[], bool] = _find("torch._C._is_any_autocast_enabled", _gives(bool))
set_grad_enabled: Callable[[bool], object] = _find("torch._C._set_grad_enabled", lambda to: to(torch.is_grad_enabled()))
is_jit_tracing: Callable[[], bool] = _find("torch._C._is_tracing", _gives(bool))
# Whether the caller is inside one of torch.func's transforms.
in_transform: Callable[[], bool] = _find("torch._C._are_functorch_transforms_active", _gives(bool))
dispatch_modes: Callable[[], int] = _find("torch._C._len_torch_dispatch_stack", _gives(int))
function_modes: Callable[[], int] = _find("torch._C._len_torch_function_stack", _gives(int))
_find("torch.autograd.forward_ad._current_level", lambda level: type(level) is int)
_top_hooks = _find("torch._C._autograd._top_saved_tensors_default_hooks", _gives(object, True))
_blas_library = _find("torch._C._get_blas_preferred_backend")
_half_reduction = _find("torch._C._get_cublas_allow_fp16_reduced_precision_reduction", _gives(tuple))


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def has_saved_tensor_hooks() -> bool:
    return _top_hooks(True) is not None


def product_settings() -> tuple[object, ...]:
    """The preferred BLAS library, and how it may reduce in float16."""
    return _blas_library(), _half_reduction()


# Tensors.

any_requires_grad: Callable[..., bool] = _find("torch._C._any_requires_grad", _gives(bool, _SAMPLE, True))
may_be_view: Callable[[Tensor], bool] = _find("torch.Tensor._is_view", _gives(bool, _SAMPLE))
# Whether it is one of torch's tensors of zeros that have no memory.
is_lazy_zeros: Callable[[Tensor], bool] = _find("torch.Tensor._is_zerotensor", _gives(bool, _SAMPLE))
may_share_memory: Callable[[Tensor, Tensor], bool] = _find("torch._C._is_alias_of", lambda test: test(_SAMPLE, _SAMPLE))
# Tells autograd that the tensors have been written to.
mark_written: Callable[[tuple[Tensor, ...]], None] = _find("torch._C._increment_version", _gives(object, (_SAMPLE,)))
# Does what `view` does to a new tensor, but autograd does not take the result for a view, which has more rules.
_unsafe_view = _find("torch.ops.aten._unsafe_view", lambda packet: packet.default(_SAMPLE, (2,)))
reshaped: Callable[[Tensor, Sequence[int]], Tensor] = _unsafe_view.default if _unsafe_view else Tensor.view
_find("torch.Tensor._version", lambda _: type(_SAMPLE._version) is int)
# torch's own compiled code allocates with these. On the CPU, that takes less than half the time.
_empty_on_cpu = _find("torch._C._dynamo.guards._empty_strided_cpu", _gives(Tensor, (1,), (1,), torch.uint8))
_empty_on_gpu = _find("torch._C._dynamo.guards._empty_strided_cuda")  # a trial would start CUDA


def watch_for_writes(tensors: Sequence[Tensor]) -> Callable[[], bool]:
    """Returns a function that tells whether torch has written to any of the tensors since this call."""
    versions = [x._version for x in tensors]
    return lambda: versions != [x._version for x in tensors]


def allocator(device: torch.device) -> Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], Tensor]:
    """A function from sizes, strides and a dtype to a new tensor. The device must be current when it is called."""
    return _empty_on_gpu if device.type == "cuda" else _empty_on_cpu  # type: ignore[no-any-return]


def _likeness(guards: Any, *tensors: Tensor) -> Callable[..., bool]:
    check: Callable[..., bool] = guards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
    return check


def _tells_tensors_apart(guards: Any) -> bool:
    are_alike = _likeness(guards, _SAMPLE)
    others = _SAMPLE.new_empty(3), _SAMPLE.new_empty_strided((2,), (2,)), _SAMPLE.new_empty(2, dtype=torch.int32)
    return are_alike(_SAMPLE) and not any(map(are_alike, others))


# Makes a quick test that other tensors have the same types, dispatch keys, dtypes, devices, sizes and strides. The test
# holds no tensor, and may say no to any. Give it only as many tensors as it was made of, and only ones with strides.
likeness = functools.partial(_likeness, _find("torch._C._dynamo.guards.TensorGuards", _tells_tensors_apart))


# Dispatch keys.

_Key, _KeySet = _find("torch._C.DispatchKey"), _find("torch._C.DispatchKeySet")


def _ordinary_keys() -> object:
    names = ("CPU", "CUDA", "ADInplaceOrView", "AutogradCPU", "AutogradCUDA", "AutocastCPU", "AutocastCUDA")
    return functools.reduce(operator.or_, (_KeySet(getattr(_Key, name)) for name in names))


_bits_of = _find("torch._C.DispatchKeySet.raw_repr", lambda bits_of: bits_of(_ordinary_keys()) > 0)
_UNUSUAL_KEYS: int = ~_bits_of(_ordinary_keys()) if _bits_of else -1
# The trial fails if ordinary tensors gain a key, which would otherwise send every call to torch without a word.
_keys_of = _find("torch._C._dispatch_keys", lambda keys_of: not _bits_of(keys_of(_SAMPLE)) & _UNUSUAL_KEYS)


def is_unusual(x: Tensor) -> int:
    """True unless it is a dense tensor with memory of its own: not sparse, nested, negated, fake or wrapped."""
    return _bits_of(_keys_of(x)) & _UNUSUAL_KEYS  # type: ignore[no-any-return]


def needs_torchs_autograd(keys: object) -> int:
    """For an Autograd kernel: whether the call is in forward mode, or a tensor, transform or mode is unusual."""
    return _bits_of(keys) & _UNUSUAL_KEYS or in_forward_mode()


_first_key = _find(
    "torch._C.DispatchKeySet.highestPriorityTypeId", lambda first: first(_KeySet(_Key.CPU)).name == "CPU"
)


def key_of_kernel(keys: object) -> str:
    """The name of the key whose kernel has been called with these."""
    return str(_first_key(keys).name)


def has_unusual_keys(keys: object) -> int:
    return _bits_of(keys) & _UNUSUAL_KEYS  # type: ignore[no-any-return]


_is_excluded = _find(
    "torch._C._dispatch_tls_is_dispatch_key_excluded", lambda test: test(_Key.AutogradFunctionality) in (0, 1)
)


def is_below_autograd() -> bool:
    """Whether an operator's Autograd kernel has taken charge of the derivatives, and turned autograd off."""
    return bool(_is_excluded(_Key.AutogradFunctionality))


# Differentiating an operator of our own.

# Inside `below_autograd()`, an operator's Autograd kernel is skipped. If it is None, torch must get the call.
below_autograd: Callable[[], Context] | None = _find("torch._C._AutoDispatchBelowAutograd", _enters())
# A Function that serves one level of torch.func, as the Autograd kernels of torch's own operators do.
_one_level: Any = _find("torch.autograd.function._SingleLevelFunction") or object
_graph_key = _find("torch.autograd.Function._compiled_autograd_key")  # compiled autograd asks it of every Function
OneLevelFunction: Any = type(_one_level)(
    "OneLevelFunction", (_one_level,), {"_compiled_autograd_key": staticmethod(_graph_key)}
)
allowing_one_level = _find("torch._functorch.utils.enable_single_level_autograd_function", _enters())
is_forward_grad_enabled: Callable[[], bool] = _find("torch._C._is_fwd_grad_enabled", _gives(bool))
forward_grad_enabled = _find("torch.autograd.forward_ad._set_fwd_grad_enabled", _enters(True))
_allow_requires_grad = _find("torch._functorch.eager_transforms.enable_inplace_requires_grad", _enters(True))
_check_errors = _find(
    "torch.ops.aten._linalg_check_errors",
    lambda packet: packet.default(_SAMPLE.new_zeros(1, dtype=torch.int32), "", is_matrix=False),
)


def requiring_grad(x: Tensor) -> Tensor:
    """The same values with no history, in a tensor that requires a gradient. It works under `vmap` too."""
    with _allow_requires_grad(True):
        return x.detach().requires_grad_()


def check_info(info: Tensor, function: str) -> None:
    """Raises the error that torch's `function` has for this `info`, if any. A compiler can trace it."""
    if _check_errors is None:  # only a compiled call gets here then, and its message will always name the first minor
        torch.linalg.cholesky((info == 0).float()[..., None, None])
    else:
        _check_errors.default(info, function, is_matrix=info.dim() == 0)


# The operators behind torch's public linear algebra.


class Operator(NamedTuple):
    function: Callable[..., tuple[Tensor, ...]]
    names: tuple[str, str]  # in aten, of its plain overload and of the one that fills `out`


def _operator(dotted: str, with_out: str) -> Operator:
    name = dotted.rpartition(".")[2]
    return Operator(_find(dotted, lambda packet: getattr(packet, with_out)), (name, f"{name}.{with_out}"))


# These also return LU and the pivots, for a derivative. A contiguous matrix's determinant has those of its transpose.
SOLVE_WITH_FACTORS = _operator("torch.ops.aten._linalg_solve_ex", "result")
DET_WITH_FACTORS = _operator("torch.ops.aten._linalg_det", "result")
SLOGDET_WITH_FACTORS = _operator("torch.ops.aten._linalg_slogdet", "sign")
# These return the values, with or without the vectors.
EIGH = _operator("torch.ops.aten._linalg_eigh", "eigenvalues")
SVD = _operator("torch.ops.aten._linalg_svd", "U")


# Replacing torch's kernels.

remove_kernels: Callable[[torch.library.Library], None] = _find("torch.library.Library._destroy")


_operator_of = _find("torch._C._dispatch_find_schema_or_throw", lambda find: find("aten::add", "Tensor").schema())


def arguments_of(operator: str) -> list[Any]:
    """`operator` has its namespace, as in aten::mm.out."""
    return list(_operator_of(*operator.partition(".")[::2]).schema().arguments)


def schema_of(operator: str) -> Any:
    """None if the operator is not defined."""
    try:
        return _operator_of(*operator.partition(".")[::2]).schema()
    except RuntimeError:
        return None


_listing_of = _find("torch._C._dispatch_dump", lambda listing_of: "\nCPU: " in listing_of("aten::add.Tensor"))


def dispatch_key(name: str) -> Any:
    """torch's own look-up of a name takes several times as long as finding the kernel."""
    return getattr(_Key, name)


def keys_with_kernels(operator: str) -> set[str]:
    """The dispatch keys and aliases under which kernels have been registered, among other words."""
    return {line.partition(": ")[0].removesuffix("[alias]") for line in _listing_of(operator).splitlines()}


def add_kernel(library: torch.library.Library, operator: str, function: Callable[..., object], key: str) -> None:
    """torch lets Python register only one kernel for a key, and ours must not keep the program's own out."""
    library.impl(operator, function, key, with_keyset=True, allow_override=True)  # torch has some in Python
    vars(torch.library).get("_impls", set()).discard(f"{library.ns}/{operator}/{key}")


def add_kernel_in_front(library: torch.library.Library, operator: str, function: Callable[..., object]) -> None:
    """For the library's own key. An operator must get the same function for every key.

    Under a dispatch mode, torch finds a Python kernel by its operator and the key that it names, even if it has been
    removed. So this names none, or it would take the place of a library's Python kernel for good.
    """
    vars(library)["m"].impl(operator, _Key.Undefined, function, True)


def _skipping(set_strategy: Any, function: Callable[..., T]) -> Callable[..., T]:
    set_strategy(function.__code__, _FrameStrategy(_FrameAction.SKIP, _FrameAction.SKIP))
    return function


_FrameAction = _find("torch._C._dynamo.eval_frame._FrameAction")
_FrameStrategy = _find("torch._C._dynamo.eval_frame._FrameExecStrategy")
_set_strategy = _find("torch._C._dynamo.eval_frame.set_code_exec_strategy", lambda found: _skipping(found, lambda: 0))


def hidden_from_compiler(function: Callable[..., T]) -> Callable[..., T]:
    """Does what `torch.compiler.disable` does, with no cost per call and without the seconds to import the compiler."""
    return _skipping(_set_strategy, function)


# The layouts that variants/load/native/torch.h relies on. If one has changed, Python serves every call.


def _words(address: int, count: int) -> list[int]:
    return list((ctypes.c_uint64 * count).from_address(address))


def address_of_kernel(kernel: object) -> int:
    """Of the C++ object inside what `torch.library.get_kernel` returns."""
    return _words(id(kernel) + object.__basicsize__, 1)[0]


def native_interface() -> tuple[Any, ...]:
    """The arguments of the native cache's `start`. Each check only reads memory that the check before it has found."""
    require_all()
    library, kernel = ctypes.CDLL(torch._C.__file__), torch.library.get_kernel("aten::add.Tensor", "BackendSelect")
    falls_through = library[
        "_ZN3c1018fallthrough_kernelEPNS_14OperatorKernelERKNS_14OperatorHandleENS_14DispatchKeySetEPSt6vectorINS_"
        "6IValueESaIS7_EE"
    ]
    tensor, (value, number, text) = id(_SAMPLE) + object.__basicsize__, (ctypes.c_void_p() for _ in range(3))
    if not (
        _words(tensor, 1) == [_SAMPLE._cdata]
        and not library.aoti_torch_tensor_to_ivalue(ctypes.c_void_p(tensor), ctypes.byref(value))
        and _words(value.value or 0, 1) == [_SAMPLE._cdata]
        and not library.aoti_torch_int64_to_ivalue(ctypes.c_int64(7), ctypes.byref(number))
        and _words(number.value or 0, 1) == [7]
        # The tags of a tensor and of an int. Nothing in the C interface makes a double, whose tag lies between them.
        and [_words(each.value or 0, 2)[1] % 2**32 for each in (value, number)] == [1, 5]
        and not library.aoti_torch_str_to_ivalue(b"reduced", ctypes.byref(text))
        # So short a string lies inside its object, after its address and its size.
        and _words(string := _words(text.value or 0, 1)[0], 4)[2:] == [string + 32, 7]
        and type(type(kernel)).__name__ == "pybind11_type"
        and _words(address_of_kernel(kernel), 4) == [0, ctypes.cast(falls_through, ctypes.c_void_p).value, 0, 0]
    ):
        raise MachineError("the layout of a tensor, a string or a kernel has changed")
    keys_offset = 8 * operator.indexOf((ctypes.c_uint64 * 24).from_address(_SAMPLE._cdata), _bits_of(_keys_of(_SAMPLE)))
    objects = Tensor, torch.nn.Parameter, vars(forward_ad), "_current_level", mark_written
    return library._handle, keys_offset, _UNUSUAL_KEYS % 2**64, *objects


# GPUs. `cuda` is `torch.cuda`, and `bindings` is what lies under it. Tests replace both.

CUDA_BINDINGS: Any = torch._C
if torch.backends.cuda.is_built():
    _find("torch._C._cuda_getCurrentRawStream")
    _find("torch._C._cuda_exchangeDevice")
    _find("torch._C._cuda_maybeExchangeDevice")
    _find("torch.cuda._sleep")


def stream_reader(bindings: Any) -> Callable[[int], int]:
    """A function from a GPU's index to the handle of its current stream. `select` opens a GPU even without one."""
    return getattr(bindings, "_cuda_getCurrentRawStream", _yes)


def gpu_delay(cuda: Any) -> Callable[[int], None]:
    """A function that queues a kernel which only waits for so many cycles."""
    return cuda._sleep  # type: ignore[no-any-return]


def on_gpu(bindings: Any, index: int, function: Callable[..., T]) -> Callable[..., T]:
    """Returns the function as it would run inside `torch.cuda.device(index)`."""
    enter, leave = bindings._cuda_exchangeDevice, bindings._cuda_maybeExchangeDevice

    def call(*arguments: object) -> T:
        previous = enter(index)  # it switches only if it has to
        if previous == index:
            return function(*arguments)
        try:
            return function(*arguments)
        finally:
            leave(previous)

    return call


@contextlib.contextmanager
def tensors_without_data() -> Iterator[None]:
    """Inside, new tensors have a device but no data, and refuse to give their address. Meta tensors would give null.

    These names are slow to import, so they are not looked up beforehand, and the caller must allow for any error.
    """
    from unittest import mock

    from torch._functorch import config
    from torch._subclasses.fake_tensor import FakeTensorMode

    # If torch sees a GPU, a fake tensor makes a real CUDA context there, which takes hundreds of megabytes.
    no_gpu = mock.patch.object(torch.cuda, "is_available", return_value=False)
    with no_gpu, config.patch(fake_tensor_allow_unsafe_data_ptr_access=False), FakeTensorMode():
        yield


def changing_results(change: Callable[[str, object], object]) -> Context:
    """Inside, `change` takes each operator's name and result, and gives what the caller gets, even a caller in C++."""
    from torch.utils._python_dispatch import TorchDispatchMode

    class Changing(TorchDispatchMode):
        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # or else it would import the compiler

        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> object:
            return change(func.overloadpacket.__name__, func(*args, **(kwargs or {})))

    return Changing()  # type: ignore[no-untyped-call]


# With a name missing.

_missing = ", ".join(name for name, is_found in FOUND.items() if not is_found)
# Why no kernel of ours can run, or empty if they can.
UNSUPPORTED = _missing and (
    f"our kernels cannot run on torch {torch.__version__}, which has dropped or changed {_missing:.200}: "
    "upgrade variant-tuner, or install an earlier torch"
)


def require_all() -> None:
    if UNSUPPORTED:
        raise MachineError(UNSUPPORTED)


def _yes(*arguments: object, **options: object) -> bool:
    return True


@contextlib.contextmanager
def _public_no_autocast() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(device, enabled=False))
        yield


if UNSUPPORTED:
    # A call that may be traced, or whose tensors may be unusual, goes to torch. For the ops' baselines too, yes is the
    # answer that is always safe to act on.
    is_jit_tracing = is_unusual = in_forward_mode = in_transform = dispatch_modes = _yes
    has_saved_tensor_hooks = may_share_memory = _yes
    below_autograd, no_autocast = None, _public_no_autocast
