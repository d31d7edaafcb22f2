"""An op file that uses most of its keys, and ways to check and publish any such file."""

import math
from dataclasses import replace

from tests.support.own_ops import row_of
from tuner import load_dispatch
from tuner.measure.evaluator import Evaluator
from tuner.measure.experiment import Experiment
from tuner.store.releases import Releases
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.load.devices import open_device
from tuner.variants.ops.registry import named_op
from tuner.variants.spec.shape import Shape

ADD_ROWS = """\
import torch

INTERFACE = 2
NAME = "add_rows"
AXES = ("rows", "width", "choices")
VARYING = ("rows",)
DTYPES = ("float32", "bfloat16")
INPUTS = {
    "picks": {"shape": ("rows",), "dtype": "int64"},
    "scale": float,
    "table": ("choices", "width"),
    "total": {"shape": ("rows", "width"), "mutated": True},
}
OUTPUTS = {"sums": ("rows",)}


def example(rows, width, choices):
    return torch.randint(choices, (rows,)), float(torch.rand(())), torch.randn(choices, width), torch.randn(rows, width)


def reference(picks, scale, table, total):
    return total.add_(table[picks], alpha=scale).sum(1)


def at_once(picks, scale, table, total):
    total += scale * table[picks]
    return total.sum(1)


FAMILIES = {
    "loop": {
        "source": "add_rows.cpp",
        "entry": "add_rows<{T}>",
        "arguments": ("sums", "table", "picks", "total", "scale", "rows", "width"),
        "parameters": {"STEP": (1, 4)},
    },
    "grid": {
        "source": "add_rows.cu",
        "entry": "add_rows<{T}, {UNROLL}>",
        "arguments": ("sums", "table", "picks", "total", "scale", "width"),
        "parameters": {"BLOCK": (32, 2048), "UNROLL": (2,)},
        "block": lambda BLOCK: (BLOCK,),
        "grid": lambda rows: (rows,),
        "shared_bytes": lambda BLOCK: 4 * BLOCK,
    },
    "whole": {"function": at_once},
}
"""
LOOP = """\
template <class T>
void add_rows(T* sums, const T* table, const long* picks, T* total, float scale, int rows, int width) {
  for (int row = 0; row < rows; ++row) {
    float sum = 0;
    for (int first = 0; first < width; first += STEP)
      for (int at = first; at < first + STEP && at < width; ++at)
        sum += total[row * width + at] = total[row * width + at] + scale * table[picks[row] * width + at];
    sums[row] = sum;
  }
}
"""
GRID = """\
template <class T, int Unroll>
__global__ void add_rows(T* sums, const T* table, const long long* picks, T* total, float scale, int width) {
  extern __shared__ float partial[];
  const int row = blockIdx.x;
  float sum = 0;
#pragma unroll Unroll
  for (int at = threadIdx.x; at < width; at += BLOCK) {
    total[row * width + at] = float(total[row * width + at]) + scale * float(table[picks[row] * width + at]);
    sum += float(total[row * width + at]);
  }
  partial[threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.x > 0) return;
  for (int other = 1; other < BLOCK; ++other) sum += partial[other];
  sums[blockIdx.x] = sum;
}
"""
FILES = {"op.py": ADD_ROWS, "add_rows.cpp": LOOP, "add_rows.cu": GRID}


def write(folder, files, *changes):
    """Each change is a text that the files have once, and what takes its place."""
    files = dict(files)
    for old, new in changes:
        (name,) = (name for name, text in files.items() for _ in range(text.count(old)))
        files[name] = files[name].replace(old, new)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return next(folder / name for name in files if name.endswith("op.py"))


def op_in(folder, files, *changes, dtype=None):
    return named_op(str(write(folder, files, *changes)), dtype)


def add_rows(folder, *changes, dtype=None):
    return op_in(folder, FILES, *changes, dtype=dtype)


def binary_of(op, variant, device="cpu"):
    return build(recipe_for(op.variant(variant), open_device(device).target))


def evaluator_of(op, shape, device="cpu"):
    return Evaluator(Experiment(op, Shape.parse(op.axes, shape), "strict", hang_s=math.inf), open_device(device))


def gate(op, variant, shape, device="cpu"):
    return evaluator_of(op, shape, device).gate(binary_of(op, variant, device))


def publish(store, op, variant, shape):
    Releases(store).publish([replace(row_of(op, variant, Shape.parse(op.axes, shape)), time_us=10.0)])
    return load_dispatch()
