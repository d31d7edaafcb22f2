"""Runs an op's calls in a program of their own, which may be built with sanitizers or for another CPU."""

import io
import math
import struct
import subprocess
from pathlib import Path

import torch

from tuner.variants.spec.signature import Layout

MAIN = Path(__file__).with_suffix(".cpp")


def outputs_from(command, op, calls):
    """For an op with one output."""
    return [only for (only,) in all_outputs_from(command, op, calls)]


def all_outputs_from(command, op, calls):
    """`calls` are inputs, flags and a thread count. Each gives a tuple of tensors."""
    sent, layouts = [], []
    for inputs, flags, threads in calls:
        signature = op.with_flags(flags).signature
        operands, outputs = signature.operands(*inputs), signature.outputs(*inputs)
        strides = signature.strides(*operands) + signature.further_strides(*inputs)
        arrays = [torch.tensor(signature.shape_of(*inputs).sizes), torch.tensor(strides), *map(_span, operands)]
        sent += [struct.pack("qqq", threads, len(arrays), len(outputs))]
        sent += [struct.pack("q", each.nbytes) + each.numpy().tobytes() for each in arrays]
        sent += [struct.pack("q", _bytes(each)) for each in outputs]
        layouts.append(outputs)
    done = subprocess.run(list(map(str, command)), input=b"".join(sent), capture_output=True, timeout=600)
    assert done.returncode == 0, done.stderr.decode()
    received = io.BytesIO(done.stdout)
    return [tuple(_shaped(received.read(_bytes(each)), each) for each in outputs) for outputs in layouts]


def assert_cases_pass(command, op, cases, threads=3):
    """`cases` are those of the op's gate."""
    found = all_outputs_from(command, op, [(case.inputs, case.flags, threads) for case in cases])
    assert found
    for case, outputs in zip(cases, found, strict=True):
        assert not (fault := case.judge(outputs).fault), f"{case.name}, at {[x.shape for x in case.inputs]}: {fault}"


def _span(x):
    """The memory from the first element to the last."""
    return x.as_strided((1 + sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True)),), (1,))


def _bytes(layout: Layout):
    return math.prod(layout.size) * layout.dtype.itemsize


def _shaped(data, layout: Layout):
    flat = torch.frombuffer(bytearray(data), dtype=layout.dtype) if data else torch.empty(0, dtype=layout.dtype)
    return flat.as_strided(layout.size, layout.stride)
