"""Every private or undocumented name of torch's that this package uses. No other module may use one.

Each is looked up once, and tried where that is cheap. If torch lacks it, or the trial fails, a public way stands in,
mostly from `torch_fallbacks.py`. Where the private function can be used as it is, our name is bound straight to it, so
that a call costs nothing extra.
"""

import contextlib
import functools
import importlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

from tuner.variants.spec import torch_fallbacks as public

T = TypeVar("T")
Context = contextlib.AbstractContextManager[object]

FOUND: dict[str, bool] = {}  # whether each name that has been looked up is in use


def _find(name: str, trial: Callable[[Any], object] = lambda found: True) -> Any:
    """Returns what the dotted name stands for, or None if it is missing or the trial raises or returns False."""
    try:
        found = _attribute(name)
        FOUND[name] = trial(found) is not False
    except Exception:  # noqa: BLE001 - a private name may change in any way
        FOUND[name] = False
    return found if FOUND[name] else None


def _attribute(name: str) -> Any:
    parent, _, last = name.rpartition(".")
    if not parent:
        return torch
    owner = _attribute(parent)
    return getattr(owner, last) if hasattr(owner, last) else importlib.import_module(name)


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

no_autocast: Callable[[], Context] = _find("torch._C._DisableAutocast", _enters()) or public.no_autocast
is_autocast_enabled: Callable[[], bool] = (
    _find("torch._C._is_any_autocast_enabled", _gives(bool)) or public.is_autocast_enabled
)
set_grad_enabled: Callable[[bool], object] = (
    _find("torch._C._set_grad_enabled", lambda set_to: set_to(torch.is_grad_enabled())) or torch.set_grad_enabled
)
is_jit_tracing: Callable[[], bool] = _find("torch._C._is_tracing", _gives(bool)) or public.is_jit_tracing
# Whether the caller is inside one of torch.func's transforms.
in_transform: Callable[[], bool] = (
    _find("torch._C._are_functorch_transforms_active", _gives(bool)) or public.in_transform
)
# No public function shows a dispatch mode. If there may be one, calls go through our operator, which a mode would see.
dispatch_modes: Callable[[], int] = _find("torch._C._len_torch_dispatch_stack", _gives(int)) or (lambda: 1)
function_modes: Callable[[], int] = _find("torch._C._len_torch_function_stack", _gives(int)) or public.function_modes

if _find("torch.autograd.forward_ad._current_level", lambda level: type(level) is int) is None:
    in_forward_mode = public.in_forward_mode
else:

    def in_forward_mode() -> bool:
        return forward_ad._current_level >= 0


_top_hooks = _find("torch._C._autograd._top_saved_tensors_default_hooks", _gives(object, True))


def has_saved_tensor_hooks() -> bool:
    return _top_hooks(True) is not None if _top_hooks else public.has_saved_tensor_hooks()


_blas_library = _find("torch._C._get_blas_preferred_backend")
_half_reduction = _find("torch._C._get_cublas_allow_fp16_reduced_precision_reduction", _gives(tuple))


def product_settings() -> tuple[object, ...]:
    """The preferred BLAS library, and how it may reduce in float16."""
    return (_blas_library(), _half_reduction()) if _blas_library and _half_reduction else public.product_settings()


# Tensors.

any_requires_grad: Callable[..., bool] = (
    _find("torch._C._any_requires_grad", _gives(bool, _SAMPLE, True)) or public.any_requires_grad
)
may_be_view: Callable[[Tensor], bool] = _find("torch.Tensor._is_view", _gives(bool, _SAMPLE)) or (lambda x: True)
# Whether it is one of torch's tensors of zeros that have no memory.
is_lazy_zeros: Callable[[Tensor], bool] = (
    _find("torch.Tensor._is_zerotensor", _gives(bool, _SAMPLE)) or public.has_no_memory
)
may_share_memory: Callable[[Tensor, Tensor], bool] = (
    _find("torch._C._is_alias_of", lambda is_alias: is_alias(_SAMPLE, _SAMPLE)) or public.shares_memory
)
# Tells autograd that the tensors have been written to.
mark_written: Callable[[tuple[Tensor, ...]], None] = (
    _find("torch._C._increment_version", _gives(object, (_SAMPLE,))) or torch.autograd.graph.increment_version
)
_has_versions = _find("torch.Tensor._version", lambda _: type(_SAMPLE._version) is int) is not None


def watch_for_writes(tensors: Sequence[Tensor]) -> Callable[[], bool]:
    """Returns a function that tells whether torch has written to any of the tensors since this call."""
    if not _has_versions:
        return public.watch_for_writes(tensors)
    versions = [x._version for x in tensors]
    return lambda: versions != [x._version for x in tensors]


# torch's own compiled code allocates with these. On the CPU, that takes less than half the time.
_empty_on_cpu = _find("torch._C._dynamo.guards._empty_strided_cpu", _gives(Tensor, (1,), (1,), torch.uint8))
# A trial of this one would start CUDA, so it is trusted if the other one works.
_empty_on_gpu = _find("torch._C._dynamo.guards._empty_strided_cuda", lambda _: _empty_on_cpu is not None)


def allocator(device: torch.device) -> Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], Tensor]:
    """A function from sizes, strides and a dtype to a new tensor. The device must be current when it is called."""
    return (_empty_on_gpu if device.type == "cuda" else _empty_on_cpu) or (
        lambda size, stride, dtype: torch.empty_strided(size, stride, dtype=dtype, device=device)
    )


def _likeness(guards: Any, *tensors: Tensor) -> Callable[..., bool]:
    check: Callable[..., bool] = guards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
    return check


def _tells_tensors_apart(guards: Any) -> bool:
    are_alike = _likeness(guards, _SAMPLE)
    others = _SAMPLE.new_empty(3), _SAMPLE.new_empty_strided((2,), (2,)), _SAMPLE.new_empty(2, dtype=torch.int32)
    return are_alike(_SAMPLE) and not any(map(are_alike, others))


_TensorGuards = _find("torch._C._dynamo.guards.TensorGuards", _tells_tensors_apart)


def likeness(*tensors: Tensor) -> Callable[..., bool]:
    """A quick test that other tensors have the same types, dispatch keys, dtypes, devices, sizes and strides.

    It holds no tensor, and may say no to any. Give it only as many tensors as these, and only ones that have strides.
    """
    return _likeness(_TensorGuards, *tensors) if _TensorGuards else lambda *others: False


# Dispatch keys.

_Key, _KeySet = _find("torch._C.DispatchKey"), _find("torch._C.DispatchKeySet")


def _ordinary_keys() -> object:
    names = ("CPU", "CUDA", "ADInplaceOrView", "AutogradCPU", "AutogradCUDA", "AutocastCPU", "AutocastCUDA")
    return functools.reduce(operator.or_, (_KeySet(getattr(_Key, name)) for name in names))


_bits_of = _find("torch._C.DispatchKeySet.raw_repr", lambda bits_of: bits_of(_ordinary_keys()) > 0)
_UNUSUAL_KEYS = ~_bits_of(_ordinary_keys()) if _bits_of else -1
# The trial fails if ordinary tensors gain a key, which would otherwise send every call to torch.
_keys_of = _find("torch._C._dispatch_keys", lambda keys_of: not _bits_of(keys_of(_SAMPLE)) & _UNUSUAL_KEYS)


def is_unusual(x: Tensor) -> int:
    """True unless it is a dense tensor with memory of its own: not sparse, nested, negated, fake or wrapped."""
    return _bits_of(_keys_of(x)) & _UNUSUAL_KEYS if _keys_of else public.is_unusual(x)


def needs_torchs_autograd(keys: object, arguments: Sequence[object]) -> int:
    """For an Autograd kernel: whether the call is in forward mode, or a tensor, transform or mode is unusual."""
    if _keys_of:
        return _bits_of(keys) & _UNUSUAL_KEYS or in_forward_mode()
    tensors = (x for x in arguments if isinstance(x, Tensor))
    return dispatch_modes() or in_forward_mode() or in_transform() or any(map(public.is_unusual, tensors))


# Differentiating an operator of our own.

# Inside `below_autograd()`, an operator's Autograd kernel is skipped. It is None if torch has no way to do that.
below_autograd: Callable[[], Context] | None = _find("torch._C._AutoDispatchBelowAutograd", _enters())
if not below_autograd and _find("torch.ExcludeDispatchKeyGuard", lambda _: _enters()(public.below_autograd)):
    below_autograd = public.below_autograd

_one_level = _find("torch.autograd.function._SingleLevelFunction")
_allow_one_level = _find("torch._functorch.utils.enable_single_level_autograd_function", _enters())
_has_one_level = bool(_one_level and _allow_one_level)
# A Function that serves one level of torch.func, as the Autograd kernels of torch's own operators do.
OneLevelFunction: Any = _one_level if _has_one_level else torch.autograd.Function
_compiled_autograd_key = _find("torch.autograd.Function._compiled_autograd_key")
if _has_one_level and _compiled_autograd_key:  # compiled autograd asks it of every Function
    _members = {_compiled_autograd_key.__name__: staticmethod(_compiled_autograd_key)}
    OneLevelFunction = type(_one_level)("OneLevelFunction", (_one_level,), _members)
allowing_one_level: Callable[[], Context] = _allow_one_level if _has_one_level else contextlib.nullcontext

_get_forward = _find("torch._C._is_fwd_grad_enabled", _gives(bool))
_set_forward = _find("torch.autograd.forward_ad._set_fwd_grad_enabled", _enters(True))
_has_forward_switch = bool(_get_forward and _set_forward)
is_forward_grad_enabled: Callable[[], bool] = _get_forward if _has_forward_switch else lambda: True
forward_grad_enabled: Callable[[bool], Context] = _set_forward if _has_forward_switch else contextlib.nullcontext


def can_differentiate_here() -> bool:
    """Whether a OneLevelFunction gives the right derivatives now. If not, torch's own operators must get the call."""
    if _has_one_level and (_has_forward_switch or not in_forward_mode()):
        return True
    return not in_transform()  # only torch.func has outer levels, which those names are needed for


_allow_requires_grad = _find("torch._functorch.eager_transforms.enable_inplace_requires_grad", _enters(True))


def requiring_grad(x: Tensor) -> Tensor:
    """The same values with no history, in a tensor that requires a gradient. It works under `vmap` too."""
    if not _allow_requires_grad:
        return public.requiring_grad(x)
    with _allow_requires_grad(True):
        return x.detach().requires_grad_()


_check_errors = _find(
    "torch.ops.aten._linalg_check_errors",
    lambda packet: packet.default(_SAMPLE.new_zeros(1, dtype=torch.int32), "", is_matrix=False),
)


def check_info(info: Tensor, function: str) -> None:
    """Raises the error that torch's Cholesky `function` has for this `info`, if any. A compiler can trace it."""
    if _check_errors is None:
        public.check_info(info, function)
    else:
        _check_errors.default(info, function, is_matrix=info.dim() == 0)


# Replacing torch's kernels.

_destroy = _find("torch.library.Library._destroy")


def remove_kernels(registrations: torch.library.Library) -> None:
    """The caller must drop its reference too, because without the private method that is what removes them."""
    if _destroy:
        _destroy(registrations)


def _skipping(set_strategy: Any, function: Callable[..., object]) -> None:
    set_strategy(function.__code__, _FrameStrategy(_FrameAction.SKIP, _FrameAction.SKIP))


_FrameAction = _find("torch._C._dynamo.eval_frame._FrameAction")
_FrameStrategy = _find("torch._C._dynamo.eval_frame._FrameExecStrategy")
_set_strategy = _find("torch._C._dynamo.eval_frame.set_code_exec_strategy", lambda found: _skipping(found, lambda: 0))


def hidden_from_compiler(function: Callable[..., T]) -> Callable[..., T]:
    """Does what `torch.compiler.disable` does, with no cost per call and without the seconds to import the compiler."""
    if not _set_strategy:
        return torch.compiler.disable(function)  # type: ignore[no-any-return]
    _skipping(_set_strategy, function)
    return function


# GPUs. `cuda` is `torch.cuda`, and `bindings` is what lies under it. Tests replace both.

CUDA_BINDINGS: Any = torch._C


def stream_reader(cuda: Any, bindings: Any) -> Callable[[int], int]:
    """A function from a GPU's index to the handle of its current stream."""
    return getattr(bindings, "_cuda_getCurrentRawStream", None) or (
        lambda index: cuda.current_stream(index).cuda_stream
    )


def gpu_delay(cuda: Any) -> Callable[[int], None] | None:
    """A function that queues a kernel which only waits for so many cycles. torch has no public one."""
    return getattr(cuda, "_sleep", None)


def on_gpu(cuda: Any, bindings: Any, index: int, function: Callable[..., T]) -> Callable[..., T]:
    """Returns the function as it would run inside `torch.cuda.device(index)`."""

    def call_in_context(*arguments: object) -> T:
        with cuda.device(index):
            return function(*arguments)

    try:
        enter, leave = bindings._cuda_exchangeDevice, bindings._cuda_maybeExchangeDevice
    except AttributeError:
        return call_in_context

    def call(*arguments: object) -> T:
        previous = enter(index)  # it switches only if it has to
        if previous == index:
            return function(*arguments)
        try:
            return function(*arguments)
        finally:
            leave(previous)

    return call


# Tensors without data.


@contextlib.contextmanager
def tensors_without_data() -> Iterator[None]:
    """Inside, new tensors have a device but no data, and refuse to give their address.

    It raises NotImplementedError if torch has no such mode. Meta tensors will not do, because their address is null.
    """
    # These two are slow to import, so they are looked up only here.
    mode, config = _find("torch._subclasses.fake_tensor.FakeTensorMode"), _find("torch._functorch.config.patch")
    if not (mode and config):
        raise NotImplementedError("this torch has no fake tensors")
    from unittest import mock  # also slow to import

    # If torch sees a GPU, a fake tensor makes a real CUDA context there, which takes hundreds of megabytes.
    no_gpu = mock.patch.object(torch.cuda, "is_available", return_value=False)
    with no_gpu, config(fake_tensor_allow_unsafe_data_ptr_access=False), mode():
        yield
