"""Replaces one of torch's kernels with a Python function, and puts the native cache in front of that."""

import math
import re
import warnings
from array import array
from collections.abc import Callable
from typing import Any

import torch

from tuner.runtime.repeating import Origin
from tuner.runtime.router import Router
from tuner.variants.load import native
from tuner.variants.spec import private_torch

# The types of argument that a native hook reads. Each may also be optional.
_KINDS = {"Tensor": "T", "bool": "b", "str": "s", "number": "n", "int": "n", "float": "n"}
_TORCHS = re.compile(r"/(Register|VariableType)\w*\.cpp:|/torch/_native/")  # where torch registers its own kernels
_sites: dict[tuple[str, str, bool], int] = {}  # a number for each operator and dispatch key, and for users' hooks


class Hook:
    """Our kernel for one operator and dispatch key. A name with no namespace is aten's."""

    def __init__(self, name: str, key: str, is_product: bool = False, *, is_users: bool = False) -> None:
        """With `is_users`, it is for a user's op, and may stand in front of a built-in op's hook."""
        self._qualified = name if "::" in name else f"aten::{name}"
        self._namespace, self.name = self._qualified.split("::")
        self._key, self._site = key, _sites.setdefault((self._qualified, key, is_users), len(_sites))
        self._original = self._torch = self._current()
        self._is_product, self._is_users = is_product, is_users
        # Whoever has registered a kernel of their own wants it to be called, so it must not be replaced.
        self.is_free = bool(_TORCHS.search(repr(self._original)))
        arguments = private_torch.arguments_of(self._qualified)
        self._defaults = {each.name: each.default_value for each in arguments}
        numbers = (x if isinstance(x, int | float) else math.nan for x in self._defaults.values())
        self._default_numbers = bytes(array("d", numbers if is_users else ()))
        kinds = [_KINDS.get(str(each.type).removeprefix("Optional[").removesuffix("]"), "") for each in arguments]
        is_native = self.is_native = all(kinds) and not native.WHY_ABSENT and self._site < native.routes.MOST_HOOKS
        self._kinds = "".join(kinds) if is_native else ""

    def install(self, function: Callable[..., object], *, for_gradients: bool = False) -> None:
        """The function takes the dispatch keys first. With `for_gradients`, it may miss the calls that need none."""
        self._library = torch.library.Library(self._namespace, "IMPL", self._key)
        function = private_torch.hidden_from_compiler(function)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            if self._is_users:
                private_torch.add_kernel_in_front(self._library, self.name, function)
            else:
                private_torch.add_kernel(self._library, self.name, function, self._key)
        if self._kinds:
            self._python = self._current()  # the native hook borrows this and the original
            python, original = map(private_torch.address_of_kernel, (self._python, self._original))
            place = self._site, self._namespace, self.name, self._key
            native.routes.hook(
                *place, self._kinds, for_gradients, self._is_product, python, original, self._default_numbers
            )
            self._torch = self._current()
        self._signature = repr(self._current())

    def remove(self) -> None:
        if self._kinds:
            native.routes.unhook(self._site)
        private_torch.remove_kernels(self._library)

    def is_outermost(self) -> bool:
        """False once another kernel has been registered over this one."""
        return repr(self._current()) == self._signature

    def call_torch(self, keys: object, arguments: tuple[Any, ...], options: dict[str, Any], bypass: bool = True) -> Any:
        """Calls the kernel that was there before. With `bypass`, a native hook passes it on, and releases the GIL."""
        if not bypass:
            return self._original.call_boxed(keys, *arguments, **options)
        return native.with_flags(native.BYPASS, lambda: self._torch.call_boxed(keys, *arguments, **options))

    def origin(self, router: Router, arguments: tuple[Any, ...], options: dict[str, Any]) -> Origin | None:
        """In forward mode Python decides differently, except for a product, and a hook's key cannot show that."""
        if not self._kinds or (private_torch.in_forward_mode() and not self._is_product):
            return None
        values = (*arguments, *[*(self._defaults | options).values()][len(arguments) :])  # torch leaves out defaults
        key = native.routes.key_at_hook(self._site, router.cache, values)
        return Origin(key, values, is_hook=True) if key else None

    def _current(self) -> Any:
        return torch.library.get_kernel(self._qualified, private_torch.dispatch_key(self._key))
