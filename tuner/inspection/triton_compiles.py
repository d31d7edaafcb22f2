"""Compiles configs of Triton kernels for a GPU target, for `tuner source` and `tuner check`. It needs no GPU."""

import asyncio
import contextlib
from collections.abc import Iterable, Iterator

from tuner.variants.build.triton_compiler import Compiled, compile_config
from tuner.variants.errors import InputError
from tuner.variants.ops.custom.launch_op import TritonFamily
from tuner.variants.spec.family import Variant, family_of
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target
from tuner.workers.child import Child, Died


def compile_each(wanted: Iterable[tuple[Variant, Shape]], target: Target) -> Iterator[Compiled]:
    """This process may be one that interprets kernels, and a compiler may crash, so another does the work."""
    if not target.is_gpu:
        raise InputError(f"Triton compiles only for a GPU target such as sm_90, not for {target.name}")
    with contextlib.ExitStack() as stack:
        child = None
        for variant, shape in wanted:
            if not isinstance(family := family_of(variant), TritonFamily):
                raise InputError(f"{variant} is not a config of a Triton kernel")
            if child is None:
                stack.callback((child := Child({"TRITON_INTERPRET": "0"})).stop)
            try:
                yield asyncio.run(child.call(compile_config, family.describe(shape, target), variant.params, target))
            except Died as error:
                child = None
                yield Compiled(f"the compiler failed: {error}")
