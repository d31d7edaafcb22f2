"""A small op file with a family of each kind, and ways to spoil it."""

import json
from dataclasses import replace
from pathlib import Path

from tests.support.parts import row_for
from tuner.store.rows import Serves
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.load import archive
from tuner.variants.load.devices import Device
from tuner.variants.ops.custom.op import read_ops
from tuner.variants.spec.family import has_binary

TEXT = """\
import torch

INTERFACE = 2
NAME = "scaled"
AXES = ("rows", "width")
INPUTS = {"x": ("rows", "width"), "s": ("width",)}
OUTPUTS = {"y": ("rows", "width")}
TOLERANCE = {"rtol": 1e-5, "atol": 1e-6}


def reference(x, s):
    return torch.stack([row * s * s for row in x])


def at_once(x, s, order):
    return x * s * s if order == "left" else x * (s * s)


FAMILIES = {
    "loop": {"template": "scaled.hpp", "type": "Loop<{unroll}>", "parameters": {"unroll": (1, 4)}},
    "grid": {
        "template": "scaled.cuh",
        "type": "Grid<{threads}>",
        "parameters": {"threads": (32, 128, 2048)},
        "constraints": {"a block has at most 1,024 threads": lambda threads: threads <= 1024},
    },
    "whole": {"function": at_once, "parameters": {"order": ("left", "right")}},
}
"""
LOOP = """\
#include "tuner/cpu/memory.h"

template <int Unroll>
struct Loop : tuner::CpuFamily {
  static bool supports(const int64_t*) { return true; }
  static int64_t workspace(const int64_t*, int) { return 0; }
  static int run(const tuner::Call& call) {
    const float *x = static_cast<float*>(call.buffers[0]), *s = static_cast<float*>(call.buffers[1]);
    const int64_t width = call.dims[1], size = call.dims[0] * width;
    for (int64_t first = 0; first < size; first += Unroll)
      for (int64_t e = first; e < first + Unroll && e < size; ++e)
        static_cast<float*>(call.buffers[2])[e] = x[e] * s[e % width] * s[e % width];
    return tuner::kOk;
  }
};
"""
GRID = """\
#include "tuner/cuda/launch.cuh"

struct Arguments {
  const float *x, *s;
  float* y;
  int64_t size, width;
};

__global__ void scale(const Arguments a) {
  const int64_t e = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (e < a.size) a.y[e] = a.x[e] * a.s[e % a.width] * a.s[e % a.width];
}

template <int Threads>
struct Grid : tuner::cuda::Family {
  static bool supports(const int64_t*) { return true; }
  static int run(const tuner::Call& call) {
    float* const* buffers = reinterpret_cast<float* const*>(call.buffers);
    const Arguments a{buffers[0], buffers[1], buffers[2], call.dims[0] * call.dims[1], call.dims[1]};
    return tuner::cuda::Launcher(scale, Threads, 0, call.stream)(tuner::ceil_div(a.size, Threads), a);
  }
};
"""


def read_op(path):
    return read_ops(path)[0]


def write_op(folder, *changes):
    """Each change is a text that the file has once, and what takes its place."""
    text = TEXT
    for old, new in changes:
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    folder.mkdir(exist_ok=True)
    for name, content in (("scaled.py", text), ("scaled.hpp", LOOP), ("scaled.cuh", GRID)):
        (folder / name).write_text(content)
    return folder / "scaled.py"


def own_op(folder, *changes):
    return read_op(write_op(folder, *changes))


def own_op_named(name, folder):
    """With the axes batch and n, as several built-in ops have."""
    path = write_op(folder)
    path.write_text(TEXT.replace('"scaled"', f'"{name}"').replace('"rows"', '"batch"').replace('"width"', '"n"'))
    return read_op(path)


def row_of(op, variant, shape, **changes):
    """As `row_for`, for any op."""
    variant = op.variant(variant)
    binary = build(recipe_for(variant, Device().target)) if has_binary(variant) else op.baseline_binary
    serves = Serves(op.costs.served_ranges(*op.costs.range_ends(shape)))
    row = replace(row_for(), op=op.name, dtype=op.precision.name, shape=shape.key, serves=serves, variant=variant.id)
    return replace(row, params=json.dumps(variant.params), kind=archive.kind_of(binary), binary=binary, **changes)


def of_interface_1(row):
    """The row as an earlier release would have published it, from the same file under interface 1."""
    members = archive.unpack(row.binary)[1]
    library, texts = members.pop(archive.SHARED_LIBRARY, None), {name: each.decode() for name, each in members.items()}
    texts[archive.OP_FILE] = texts[archive.OP_FILE].replace("INTERFACE = 2", "INTERFACE = 1")
    return replace(row, binary=archive.pack(texts, library))


def planted_op(folder, *ways):
    """The op of planted_op.py with these of its functions. Its text is new, so it shares no state with another."""
    text = Path(__file__).with_name("planted_op.py").read_text().replace('("plain",)', repr(ways))
    (path := folder / "planted.py").write_text(f"{text}# {folder}\n")
    return read_op(path)
