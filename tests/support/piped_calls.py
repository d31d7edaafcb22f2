"""Runs an op's calls in a program of their own, which may be built with sanitizers or for another CPU."""

import math
import struct
import subprocess
from pathlib import Path

import torch

from tuner.variants.spec.signature import Layout

MAIN = Path(__file__).with_suffix(".cpp")


def outputs_from(command, op, calls):
    """`calls` are inputs, flags and a thread count."""
    sent, layouts = [], []
    for inputs, flags, threads in calls:
        signature = op.with_flags(flags).signature
        operands, (layout,) = signature.operands(*inputs), signature.outputs(*inputs)
        strides = signature.strides(*operands) + signature.further_strides(*inputs)
        poison = torch.full((math.prod(layout.size),), math.nan, dtype=layout.dtype)
        arrays = [torch.tensor(signature.shape_of(*inputs).sizes), torch.tensor(strides), *map(_span, operands), poison]
        sent += [struct.pack("qq", threads, len(arrays))]
        sent += [struct.pack("q", each.nbytes) + each.numpy().tobytes() for each in arrays]
        layouts.append(layout)
    done = subprocess.run(list(map(str, command)), input=b"".join(sent), capture_output=True, timeout=600)
    assert done.returncode == 0, done.stderr.decode()
    flat = torch.frombuffer(bytearray(done.stdout), dtype=op.precision.dtype)
    return list(map(_shaped, flat.split([math.prod(layout.size) for layout in layouts]), layouts))


def _span(x):
    """The memory from the first element to the last."""
    return x.as_strided((1 + sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True)),), (1,))


def _shaped(flat, layout: Layout):
    return flat.as_strided(layout.size, layout.stride)
