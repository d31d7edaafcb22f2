"""An op file whose kernels sleep, so that two cores can stand in for many busy devices."""

import time

import torch

INTERFACE = 2
NAME = "sleeping"
AXES = ("rows", "width")
INPUTS = {"x": ("rows", "width")}
OUTPUTS = {"y": ("rows", "width")}
TOLERANCE = {"rtol": 1e-6, "atol": 1e-6}


def reference(x: torch.Tensor) -> torch.Tensor:
    return asleep(x, milliseconds=100)


def asleep(x: torch.Tensor, milliseconds: int) -> torch.Tensor:
    time.sleep(milliseconds / 1000)
    return 2 * x


FAMILIES = {"asleep": {"function": asleep, "parameters": {"milliseconds": (40, 50, 60, 70)}}}
