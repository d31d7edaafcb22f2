"""Has torch redo only those problems of a batch that a kernel has left to it."""

import math
from collections.abc import Callable

import numpy as np
import torch

from tuner.variants.spec.signature import Tensors

_ALIGNMENT = 64  # bytes. LAPACK's rounding can depend on where in such a line a matrix starts.


def redo_marked(baseline: Callable[..., Tensors], inputs: Tensors, outputs: Tensors, marks: torch.Tensor) -> bool:
    """Does what `Binding.redo` asks, for the problems whose mark is not zero. The inputs must be matrices.

    Each is redone with enough of its neighbours that it is aligned as in the whole batch, and so rounded as there.
    """
    leading, count = marks.shape, marks.numel()
    if any(x.shape[:-2] != leading for x in inputs):
        return False
    run = _ALIGNMENT // math.gcd(_ALIGNMENT, *(x.numel() // count * x.element_size() for x in inputs))
    marked = np.flatnonzero(marks.numpy(force=True) != 0)
    starts, in_runs = np.unique(marked // run, return_inverse=True)
    if 2 * run * len(starts) > count:  # the copies would cost about as much as they save
        return False
    members = (starts[:, None] * run + np.arange(run)).ravel()
    indices = members[members < count], in_runs * run + marked % run, marked
    taken, among_taken, in_batch = (torch.from_numpy(each).to(marks.device) for each in indices)
    redone = baseline(*(_flat(x, leading).index_select(0, taken) for x in inputs))
    for x, theirs in zip(outputs, redone, strict=True):
        if x.numel():
            _flat(x, leading).index_copy_(0, in_batch, theirs.index_select(0, among_taken))
    return True


def _flat(x: torch.Tensor, leading: torch.Size) -> torch.Tensor:
    """For an output this is a view, because its leading dimensions are contiguous."""
    return x if len(leading) == 1 else x.flatten(0, len(leading) - 1)
