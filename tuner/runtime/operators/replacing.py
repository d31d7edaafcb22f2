"""Puts users' ops behind the operators that their files name in REPLACES.

Ours take the place of an operator's CPU and CUDA kernels. Its derivatives, its fake kernel and its rules for autocast
and vmap lie above those, and stay its own.
"""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from tuner.runtime.arguments import own_call
from tuner.runtime.counting import Counter
from tuner.runtime.operators.hooks import Hook
from tuner.runtime.repeating import Origin
from tuner.runtime.router import PLAIN_TYPES, Route, Router
from tuner.runtime.serving import serve
from tuner.variants.errors import InputError, KernelError, MachineError
from tuner.variants.ops.custom.replaces import Replaced, operator_named, replaced_by
from tuner.variants.spec import private_torch
from tuner.variants.spec.call import Call, OpKey
from tuner.variants.spec.signature import Alarm

BACKENDS = ("CPU", "CUDA") if torch.backends.cuda.is_built() else ("CPU",)
_EXPLICIT = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
_retired: list[object] = []  # kernels that were removed while they ran, and so must never be freed


class _Thread(threading.local):
    is_serving = False  # a user's kernel may itself call the operator
    failure: Callable[[], None] | None = None  # raises the error of a launch by the native cache, if it is the kernel's


_thread = _Thread()


class Tripwire:
    """Calls a function just before the first call of an operator, which no library need have defined yet.

    By then the library has registered all of its kernels, so none of them will replace ours.
    """

    def __init__(self, name: str, function: Callable[[], None]) -> None:
        namespace, _, own_name = name.partition("::")
        # A composite operator never reaches the last key, and a call in inference mode never reaches the others.
        self._name, self._keys = name, (*(f"Autograd{each}" for each in BACKENDS), "BackendSelect")
        self._library = torch.library.Library(namespace, "IMPL")

        def kernel(keys: object, *arguments: Any, **options: Any) -> object:
            function()
            return operator_named(name)(*arguments, **options)

        for key in self._keys:
            private_torch.add_kernel(self._library, own_name, private_torch.hidden_from_compiler(kernel), key)

    def is_outermost(self) -> bool:
        return True  # nothing calls it as the kernel that was there before

    def remove(self) -> None:
        if private_torch.schema_of(self._name):
            _retired.extend(torch.library.get_kernel(self._name, key) for key in self._keys)
        private_torch.remove_kernels(self._library)


def has_kernels(name: str) -> bool:
    return bool(private_torch.schema_of(name) and _keys_to_replace(name))


def _keys_to_replace(name: str) -> list[str]:
    registered, keys = private_torch.keys_with_kernels(name), []
    for backend in BACKENDS:
        if registered & {backend, *_EXPLICIT}:
            keys.append(backend)
        elif "CompositeImplicitAutograd" in registered:  # autograd uses this too, but only while the device has none
            keys += [f"Autograd{backend}", backend]
    return keys


def install(name: str, patched_router: Callable[[], Router | None]) -> Iterator[Hook]:
    # Only a native hook can pass on a number that torch has wrapped in a tensor, as it does for `x * 2`.
    tensors = sum(str(each.type) == "Tensor" for each in private_torch.arguments_of(name))
    may_get_numbers = name.startswith("aten::") and tensors > 1 and torch.Tag.pointwise in operator_named(name).tags
    hooks = {key: Hook(name, key, is_users=True) for key in _keys_to_replace(name)}  # each notes the original first
    for hook in hooks.values():
        if hook.is_native or not may_get_numbers:
            hook.install(_serving(name, hook, hooks, patched_router))
            yield hook


def _serving(
    name: str, own: Hook, hooks: Mapping[str, Hook], patched_router: Callable[[], Router | None]
) -> Callable[..., object]:
    is_torchs_kernel = name.startswith("aten::") and "AutogradCPU" not in hooks  # and not a composite

    def kernel(keys: object, *arguments: Any, **options: Any) -> object:
        if failure := _thread.failure:  # the kernel has run, and may have written an input
            _thread.failure = None
            failure()
        hook = hooks.get(private_torch.key_of_kernel(keys), own)  # see `add_kernel_in_front`
        # Without a bypass, the table goes on serving what the original calls.
        original = partial(hook.call_torch, keys, arguments, options, bypass=False)
        if _thread.is_serving or not (router := patched_router()):
            return original()
        plain = hook.origin(router, arguments, options)
        origin = plain and _Origin(*plain)
        needs_original = _needs_original(is_torchs_kernel, keys, arguments, options)
        for key, replaced in () if needs_original else _candidates(router, name):
            if call := _call_of(router, key, replaced, replaced.values(arguments, options)):
                if origin:
                    origin.echoed = replaced.echoed
                try:
                    _thread.is_serving = True
                    return serve(router, call, partial(_outside, original), "kernel", origin)
                finally:
                    _thread.is_serving = False
        return serve(router, None, original, origin=origin)

    return kernel


def _outside(original: Callable[[], object]) -> object:
    _thread.is_serving = False
    return original()


def _needs_original(is_torchs_kernel: bool, keys: object, arguments: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Whether a tracer, autocast or autograd has no rule for the operator, and so acts on the calls inside it."""
    if private_torch.has_unusual_keys(keys) or private_torch.is_jit_tracing():
        return True
    if private_torch.is_autocast_enabled() and not is_torchs_kernel:
        return True
    needs_gradient = torch.is_grad_enabled() and private_torch.any_requires_grad(*arguments, **options)
    return (needs_gradient or private_torch.in_forward_mode()) and not private_torch.is_below_autograd()


def _candidates(router: Router, name: str) -> Iterator[tuple[OpKey, Replaced]]:
    """The ops that replace the operator. Their files run only now, when the program has imported its library."""
    ops = router.ops
    for key in tuple(ops.replacing.get(name, ())):
        try:
            op: Any = ops[key][0]
            if replaced := replaced_by(op.file):
                yield key, replaced
        except (InputError, KernelError, MachineError) as error:
            ops.replacing[name] = [each for each in ops.replacing[name] if each != key]
            router.warn(f"the op {key.name} does not serve {name}: {error}")


def _call_of(router: Router, key: OpKey, replaced: Replaced, values: Sequence[Any]) -> Call | None:
    """None unless the call fits. An operator may lay out its results like its inputs, so those must be contiguous."""
    ops, given = router.ops[key], [values[at] for at in replaced.places]
    for at, default in replaced.left_out.items():
        if isinstance(values[at], torch.Tensor) or values[at] != default:
            return None
    for x in given:
        if isinstance(x, torch.Tensor) and (
            type(x) not in PLAIN_TYPES or private_torch.is_unusual(x) or not x.is_contiguous()
        ):
            return None
    form = ops[0].signature.form
    assert form is not None
    try:
        call = own_call(key, form, given, {})
        if len(router.ops.replacing[replaced.name]) > 1:  # otherwise the router finds out, and only once
            ops[0].signature.shape_of(*call.inputs)
    except InputError:
        return None
    call.scalar_places = tuple(replaced.places[at] for at in form.scalars)
    vars(call)["result"] = partial(replaced.result, values)
    return None if call.has_unusual_scalar else call


class _Origin(Origin):
    echoed: Sequence[int | None] = ()  # as `Replaced.echoed`

    def send_to_torch(self, tally: Counter | None = None, flags: int = 0) -> None:
        super().send_to_torch(tally)  # with no bypass

    def send_to_kernel(self, route: Route, call: Call, alarm: Alarm | None, resized: Sequence[bool]) -> None:
        if (launch := route.launch) and (raise_error := launch.on_status):
            # A hook cannot raise, but it then passes the call to Python, which can.
            launch = launch._replace(on_status=lambda status: setattr(_thread, "failure", partial(raise_error, status)))
            super().send_to_kernel(route._replace(launch=launch), call, alarm, resized)

    def _returned(self, results: Sequence[int]) -> Sequence[int]:
        new = iter(results)
        return [next(new) if at is None else at for at in self.echoed]
