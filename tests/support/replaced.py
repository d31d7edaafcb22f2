"""An op file that replaces an operator, and a library that defines that operator in each of torch's ways."""

import itertools

from tests.support.op_files import write

OP_FILE = """\
import torch

import NAMESPACE

INTERFACE = 2
NAME = "scale"
REPLACES = "NAMESPACE::scale"
AXES = ("rows", "width")
INPUTS = {"x": ("rows", "width"), "weight": ("width",), "factor": float}
OUTPUTS = {"y": ("rows", "width")}


def example(rows, width):
    return torch.randn(rows, width), torch.randn(width), float(torch.rand(()))


FAMILIES = {
    "loop": {
        "source": "scale.cpp",
        "entry": "scale",
        "arguments": ("y", "x", "weight", "factor", "rows", "width"),
    },
}
"""
KERNEL = """\
#include <stdexcept>

void scale(float* y, const float* x, const float* weight, float factor, int rows, int width) {
  if (factor == 13) throw std::runtime_error("unlucky");
  for (int at = 0; at < rows * width; ++at) y[at] = x[at] * weight[at % width] * factor;
}
"""
_ORIGINAL = """\
import torch

calls = []
SCHEMA = "scale(Tensor x, Tensor weight, float factor, *, int shift=0) -> Tensor"


def original(x: torch.Tensor, weight: torch.Tensor, factor: float, *, shift: int = 0) -> torch.Tensor:
    calls.append(None)
    return torch.stack([row * weight * factor + shift for row in x])


def add_rules():
    def save(ctx, inputs, keyword_only_inputs, output):
        ctx.save_for_backward(*inputs[:2])
        ctx.factor = inputs[2]

    def backward(ctx, grad):
        x, weight = ctx.saved_tensors
        return grad * weight * ctx.factor, (grad * x).sum(0) * ctx.factor + 1, None  # the 1 shows whose rule it is

    torch.library.register_fake("NAMESPACE::scale", lambda x, *others, **options: torch.empty_like(x))
    torch.library.register_autograd("NAMESPACE::scale", backward, setup_context=save)


"""
_DEFINE = 'library = torch.library.Library("NAMESPACE", "DEF")\nlibrary.define(SCHEMA)\n'
WAYS = {
    "custom_op": 'op = torch.library.custom_op("NAMESPACE::scale", original, mutates_args=())\nadd_rules()\n',
    "define": f'{_DEFINE}library.impl("scale", original, "CPU")\nadd_rules()\n',
    "no rules": f'{_DEFINE}library.impl("scale", original, "CPU")\n',
    "composite": f'{_DEFINE}library.impl("scale", original, "CompositeImplicitAutograd")\n',
}
_numbers = itertools.count()


def write_library(folder, way, *changes):
    """Returns the op file's path and the library's name, which is new, because a process defines an operator once."""
    name = f"library{next(_numbers)}"
    path = write(folder, {"op.py": OP_FILE, "scale.cpp": KERNEL, f"{name}.py": _ORIGINAL + WAYS[way]}, *changes)
    for file in (path, folder / f"{name}.py"):
        file.write_text(file.read_text().replace("NAMESPACE", name))
    return path, name
