"""Every built-in op's functions. A planted kernel hands back what it is given, for comparison with the runtime's."""

import ctypes
import functools
import itertools
import random
import re
from dataclasses import replace

import pytest
import torch

from tests.library.parts import BAD_ARGUMENT, GAVE_UP, NO_ROW, OK, Exported, planted_binary
from tests.support.dense import serving_row
from tests.support.parts import row_for, spd
from tuner.library.functions import built_in_functions
from tuner.store.rows import Serves
from tuner.values import Sizes
from tuner.variants.ops.registry import BY_NAME, get_op
from tuner.variants.spec.signature import Layout

# The first two words of its first buffer say how many strides and addresses it is to write there.
ECHO = """
  int64_t *echo = (int64_t*)buffers[0], count = echo[0], addresses = echo[1];
  for (int at = 0; at < count; ++at) *echo++ = strides[at];
  for (int at = 0; at < addresses; ++at) *echo++ = int64_t(buffers[at]);
  return 0;
"""


@functools.cache
def echoing():
    ops, binary = [each[0] for each in BY_NAME.values()], planted_binary(ECHO)
    row = replace(row_for(), binary=binary, variant="echo", time_us=1e-3, threads=1)
    return Exported(
        [
            replace(row, op=op.name, shape=Sizes(dict.fromkeys(op.axes.required, 1)), serves=serves)
            for op in ops
            for serves in [Serves(dict.fromkeys(op.axes, (1, 9)))]
        ]
    )


def argument_for(comment, sizes, dtype):
    """A number, or a tensor as the header describes it, at the start of ample zeros."""
    if dtype == "float":
        return 0.5
    text = re.match(r"\w+: (.*?)(, (row|column)-major.*)?;", comment)
    size = [eval(each, {}, sizes) for each in text[1].split(" x ")]
    layout = (Layout.column_major if text[3] == "column" else Layout.contiguous)(size, dtype)
    return torch.zeros(2000, dtype=dtype).as_strided(layout.size, layout.stride)


@pytest.mark.parametrize("name", BY_NAME)
def test_a_kernel_gets_what_the_runtime_would_give_it_for_the_arrays_in_the_header(name):
    library, op, seeded = echoing(), get_op(name), random.Random(0)
    functions = list(built_in_functions(op))
    assert functions[0].name == f"tuned_{name}_f32"
    for function, _ in itertools.product(functions, range(12)):
        signature, sizes = function.op.signature, {axis: seeded.choice((1, 2, 5, 9)) for axis in op.axes.required}
        comments = iter(library.comments(function.name)[len(sizes) :])
        given = [None if x.is_absent else argument_for(next(comments), sizes, x.type) for x in function.parameters]
        count = len(signature.input_dtypes)
        inputs, outputs = given[:count], given[count + len(signature.scalar_types) :]
        for x, (size, stride, dtype) in zip(outputs, signature.outputs(*inputs), strict=True):
            assert 0 in size if x is None else (x.shape, x.dtype) == (size, dtype)
            assert x is None or all(n == 1 or a == b for n, a, b in zip(size, x.stride(), stride, strict=True))
        tensors = [*signature.operands(*inputs), *outputs]
        strides, addresses = signature.kernel_strides(*inputs)[0], [0 if x is None else x.data_ptr() for x in tensors]
        echo = (ctypes.c_int64 * (len(strides) + len(addresses))).from_address(addresses[0])
        echo[:2] = len(strides), len(addresses)
        assert library(function.name, *sizes.values(), *(x for x in given if x is not None)) == OK, library.message()
        assert echo[:] == strides + addresses, (function.name, sizes)


@pytest.fixture(scope="module")
def library():
    return Exported([row_for("4x48"), *(serving_row(x, torch.float32) for x in ("cholesky_solve", "cholesky_inverse"))])


@pytest.mark.parametrize(("batch", "k"), [(4, 1), (1, 3), (5, 48)])
def test_a_factor_and_a_solve_are_right(library, batch, k):
    a, b = spd(batch, 48), torch.randn(batch, k, 48).mT
    factor, info, x = torch.empty_like(a).mT, torch.ones(batch, dtype=torch.int32), torch.empty_like(b)
    torch.set_num_threads(1)
    assert library("tuned_cholesky_f32", batch, 48, a, factor, info) == OK
    assert library("tuned_cholesky_solve_f32", batch, 48, k, b, factor, x) == OK
    torch.testing.assert_close(factor, torch.linalg.cholesky(a))
    torch.testing.assert_close(a @ x, b, atol=1e-4, rtol=0)


def test_each_call_that_is_not_served_has_its_status(library):
    a, factor, info = spd(4, 48), torch.empty(4, 48, 48), torch.empty(4, dtype=torch.int32)
    assert library("tuned_cholesky_f32", 4, 8, a, factor, info) == NO_ROW
    assert library("tuned_cholesky_f32", 4, 48, a, a, info) == BAD_ARGUMENT
    assert library.message() == "L overlaps A"
    assert library("tuned_cholesky_f32", 4, 48, a, factor, None) == BAD_ARGUMENT
    a[2, 5, 5] = 0
    assert library("tuned_cholesky_f32", 4, 48, a, factor, info) == GAVE_UP
    assert (info.tolist(), library.message()[-9:]) == ([0, 0, 6, 0], "problem 2")
    assert library("tuned_cholesky_inverse_f32", 4, 48, a, factor) == GAVE_UP
    assert library.message().endswith("problem 2")
