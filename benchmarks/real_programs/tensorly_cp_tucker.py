"""TensorLy on torch: CP-ALS (rank 25, SVD start) and Tucker (ranks 100, 100, 2) of a 230 x 307 x 3 image, as in its
image-compression example, float32. The iterations are fixed at 50 and 3.
"""

import warnings
from collections.abc import Callable
from typing import Any, cast

import tensorly as tl
import torch
from tensorly.decomposition import parafac, tucker


def make() -> Callable[[], Any]:
    warnings.simplefilter("ignore")
    tl.set_backend("pytorch")
    torch.manual_seed(0)
    images = sum(
        torch.nn.functional.interpolate(torch.rand(1, 3, s, s), (230, 307), mode="bicubic") / s
        for s in (4, 16, 64, 200)
    )
    image = cast(torch.Tensor, images)[0].permute(1, 2, 0).contiguous()

    def step() -> Any:
        cp = parafac(image, rank=25, n_iter_max=50, tol=0, random_state=0)
        tk = tucker(image, rank=[100, 100, 2], n_iter_max=3, tol=0, init="random", random_state=0)
        return torch.stack([tl.cp_to_tensor(cp), tl.tucker_to_tensor(tk)])

    return step
