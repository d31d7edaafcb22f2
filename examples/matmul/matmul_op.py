"""relu(x @ w), as a C++ template and as a Python function. docs/op-files.md explains the keys.

tuner search --op examples/matmul/matmul_op.py --shape 512x512x64
"""

import torch

INTERFACE = 2
NAME = "matmul_relu"
AXES = ("m", "n", "k")
INPUTS = {"x": ("m", "k"), "w": ("k", "n")}
OUTPUTS = {"y": ("m", "n")}
TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}


def reference(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return torch.relu(x @ w)


def flops(m: int, n: int, k: int) -> int:
    return 2 * m * n * k


def in_bands(x: torch.Tensor, w: torch.Tensor, rows: int) -> torch.Tensor:
    """Each band of y is still in the cache for its relu."""
    y = x.new_empty(len(x), w.shape[1])
    for first in range(0, len(x), rows):
        torch.mm(x[first : first + rows], w, out=y[first : first + rows]).relu_()
    return y


FAMILIES = {
    "tiled": {
        "template": "matmul.hpp",
        "type": "MatmulRelu<{rows}, {vectors}>",
        "parameters": {"rows": (2, 4, 6), "vectors": (1, 2, 4)},
        "constraints": {"the tile must fit in 16 registers": lambda rows, vectors: (rows + 1) * vectors < 16},
    },
    "bands": {"function": in_bands, "parameters": {"rows": (128, 1024)}},
}
