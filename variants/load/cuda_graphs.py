"""Runs a driver's launches as one CUDA graph, which saves the CPU time of launching them one by one.

A graph has fixed addresses, so it works on copies of the inputs and outputs. Each graph belongs to one stream, so it
never runs twice at once. Only the most recently used graphs are kept.
"""

import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import torch

from tuner.variants.load.devices import Device
from tuner.variants.spec.family import LARGEST_GRAPH_INPUT
from tuner.variants.spec.private_torch import product_settings

MOST_GRAPHS = 4
EAGER_CALLS = 2  # this many calls run without a graph first, because a rare shape is not worth capturing


@dataclass
class _Graph:
    calls: int = 0
    copies: Sequence[torch.Tensor] = ()
    launch: Callable[[], None] | None = None


_lock = threading.Lock()
_graph_for = functools.lru_cache(MOST_GRAPHS)(lambda key: _Graph())


def run_from_graph(
    key: Hashable,
    work: Callable[..., None],
    device: Device,
    inputs: Sequence[torch.Tensor],
    outputs: Sequence[torch.Tensor],
) -> None:
    """Has the effect of `work(*inputs, *outputs)`, which must depend only on those tensors, `key` and `settings`."""
    if sum(x.nbytes for x in inputs) > LARGEST_GRAPH_INPUT or not device.can_capture():
        work(*inputs, *outputs)
        return
    # These choose the kernels of a product, which a graph would otherwise keep from its capture.
    settings = product_settings(), torch.are_deterministic_algorithms_enabled()
    key = (key, settings, device.torch_device, device.stream(), *(x.shape for x in inputs))
    with _lock:
        graph = _graph_for(key)
        graph.calls += 1
        if graph.calls <= EAGER_CALLS:
            work(*inputs, *outputs)
            return
        if graph.launch is None:
            with torch.inference_mode(False):  # later calls may be made outside inference mode
                copies = graph.copies = [torch.empty_like(x) for x in (*inputs, *outputs)]
            graph.launch = device.capture(lambda: work(*copies))
        with torch.no_grad():
            for copy, x in zip(graph.copies, inputs, strict=False):
                copy.copy_(x)
            graph.launch()
            for x, copy in zip(outputs, graph.copies[len(inputs) :], strict=True):
                x.copy_(copy)
