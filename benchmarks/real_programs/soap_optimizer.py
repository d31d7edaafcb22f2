"""pytorch_optimizer's SOAP with its defaults on one transformer layer (width 192, feed-forward 768), 8 x 64 tokens,
float32.

A step is one period of the preconditioner: 10 updates, one of which refreshes the eigenbases by QR. The first
update's eigh happens in make(), since real training pays for it once.
"""

import copy
from collections.abc import Callable
from typing import Any

import torch
from pytorch_optimizer import SOAP


def make() -> Callable[[], Any]:
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(192, 3, 768, dropout=0.0, batch_first=True)
    x, y = torch.randn(8, 64, 192), torch.randn(8, 64, 192)

    def update(net: torch.nn.Module, opt: Any) -> Any:
        opt.zero_grad()
        loss = (net(x) - y).square().mean()
        loss.backward()
        opt.step()
        return loss.detach()

    opt = SOAP(layer.parameters())
    update(layer, opt)
    saved = copy.deepcopy((layer.state_dict(), opt.state_dict()))

    def step() -> Any:
        layer.load_state_dict(saved[0])
        opt.load_state_dict(copy.deepcopy(saved[1]))
        return torch.stack([update(layer, opt) for _ in range(10)])

    return step
