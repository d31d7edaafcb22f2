"""A torch extension, unchanged. docs/own-ops.md goes through it."""

import torch

INTERFACE = 2
NAME = "distance"
AXES = ("rows", "width")
INPUTS = {"a": ("rows", "width"), "b": ("rows", "width")}
OUTPUTS = {"result": ("rows",)}
FAMILIES = {
    "lanes": {"source": "distance.cpp", "entry": "distance", "extension": True, "parameters": {"LANES": (8, 16, 64)}},
}


def reference(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return (a - b).square().sum(1)
