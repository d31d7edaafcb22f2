"""Computes in float64, so that a float32 result can be told from torch's by its rounding."""

import torch

FUNCTIONS = {
    "toy_lu": (1, torch.linalg.lu_factor_ex),
    "toy_lu_solve": (3, lambda *inputs: (torch.linalg.lu_solve(*inputs),)),
    "toy_qr": (1, torch.linalg.qr),
}


def run(host, *tensors):
    count, function = FUNCTIONS[host.params["op"]]
    results = function(*(x.double() if x.is_floating_point() else x for x in tensors[:count]), **host.flags)
    for output, result in zip(tensors[count:], results, strict=True):
        output.copy_(result)
