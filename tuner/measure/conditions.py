"""The worst conditions that the runtime may call a user's kernel under, and the means to set them up."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

import torch

from tuner.variants.load.functions import default_dtypes
from tuner.variants.load.kernel import Kernel
from tuner.variants.load.teams import checked_threads
from tuner.variants.spec.gate import Case, Conditions
from tuner.variants.spec.precision import dtype_name

T = TypeVar("T")


def under_each_condition(case: Case, kernel: Kernel) -> Iterator[Case]:
    """The case with one condition changed at a time. Our own kernels have tests for these, so they get none."""
    op = kernel.op
    if op.is_built_in:
        return
    yield _under(case, "while its inputs are watched", Conditions(watches_writes=True))
    yield _under(case, "from another thread", Conditions(in_new_thread=True))
    everyone = tuple(range(len(case.inputs)))
    for chosen in dict.fromkeys([everyone, *((index,) for index in everyone)]):
        which = "its inputs" if chosen == everyone else f"input {chosen[0] + 1}"
        words = f"with {which} aligned to only {op.signature.alignment} bytes"
        yield _under(case, words, Conditions(barely_aligned=chosen))
    for threads in _other_threads(kernel):
        yield _under(case, f"with threads={threads}", Conditions(threads))
    if kernel.contents.function:
        for dtype in default_dtypes(op) - {torch.float32}:
            yield _under(case, f"with {dtype_name(dtype)} as the default dtype", Conditions(default_dtype=dtype))


def under_extreme_conditions(case: Case, kernel: Kernel) -> Iterator[Case]:
    """The case itself, and then with the least alignment and both the fewest and the most threads."""
    yield case
    if kernel.op.is_built_in:
        return
    others, alignment = _other_threads(kernel), kernel.op.signature.alignment
    for threads in dict.fromkeys(others[:1] + others[-1:] or [0]):
        words = f"with {f'threads={threads} and ' if threads else ''}inputs aligned to only {alignment} bytes"
        yield _under(case, words, Conditions(threads, tuple(range(len(case.inputs)))))


@contextlib.contextmanager
def settings_of(conditions: Conditions) -> Iterator[None]:
    threads, dtype = torch.get_num_threads(), torch.get_default_dtype()
    try:
        if conditions.threads:
            torch.set_num_threads(conditions.threads)
        torch.set_default_dtype(conditions.default_dtype)
        yield
    finally:
        if conditions.threads:
            torch.set_num_threads(threads)
        torch.set_default_dtype(dtype)


def in_thread_of(conditions: Conditions, call: Callable[[], T]) -> T:
    if not conditions.in_new_thread:
        return call()
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call).result()


def _other_threads(kernel: Kernel) -> list[int]:
    own = kernel.device.threads()
    return [threads for threads in checked_threads(own) if threads != own]


def _under(case: Case, words: str, conditions: Conditions) -> Case:
    return replace(case, name=f"{case.name} {words}", conditions=conditions)
