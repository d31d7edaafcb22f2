"""GPTQ to 4 bits with Brevitas on one 512 x 512 projection (the width of T5-small and Whisper-base), float32.

The calibration set is 8 x 512 tokens, to keep a step under 1 s. The usual 128 x 2,048 would only add matrix
products.
"""

import copy
import warnings
from collections.abc import Callable
from typing import Any

import torch
from brevitas.graph.gptq import gptq_mode
from brevitas.nn import QuantLinear
from brevitas.quant import Int8WeightPerChannelFloat


def make() -> Callable[[], Any]:
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    original = torch.nn.Sequential(
        QuantLinear(512, 512, weight_quant=Int8WeightPerChannelFloat, weight_bit_width=4)
    ).eval()
    mix = torch.eye(512) + 0.05 * torch.randn(512, 512)
    batches = [torch.randn(1, 512, 512) @ mix for _ in range(8)]

    @torch.no_grad()
    def step() -> Any:
        net: Any = copy.deepcopy(original)
        with gptq_mode(net, use_quant_activations=False) as gptq:
            for _ in range(gptq.num_layers):
                for batch in batches:
                    gptq.model(batch)
                gptq.update()
        return net[0].quant_weight().value

    return step
