import torch
from texts import SCALE_AND_COUNT

INTERFACE = 2
NAME = "scale_and_count"
AXES = ("n",)
INPUTS = {"x": ("n",), "bias": {"shape": ("n",), "optional": True}, "by": float}
OUTPUTS = {"y": ("n",), "positive": {"shape": (), "dtype": "int32"}}
FAMILIES = {
    "inline": {"text": SCALE_AND_COUNT, "entry": "scale", "extension": True, "parameters": {"THREADS": (64, 128, 256)}},
}


def example(n):
    return torch.randn(n), torch.randn(n), 0.5 + float(torch.rand(()))


def reference(x, bias, by):
    return (x * by + (0 if bias is None else bias)).relu(), (x > 0).sum(dtype=torch.int32)
