"""`blocked`: each op from torch's products and solves, one block at a time, in 2n³/3 flops. It runs on any device."""

from collections.abc import Iterator
from pathlib import Path

from tuner.variants.spec.family import Family, Params
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target

_DRIVERS = {"cholesky_inverse": "inverse_driver.py", "cholesky_backward": "backward_driver.py"}


def _starting_params(shape: Shape, target: Target) -> Iterator[Params]:
    """Wide blocks waste work on the diagonal, and narrow ones make many calls, which cost a GPU more."""
    n = shape["n"]
    if target.platform == "cuda" and n > 64:
        yield {"width": 64 if n <= 128 else 128 if n <= 512 else 256 if n <= 2048 else 1024}
    elif n >= 512:
        yield {"width": 128 if n <= 2048 else 256}


def family(op: str, precision: Precision) -> Family:
    return Family(
        op=op,
        name="blocked",
        precision=precision,
        driver=Path(__file__).with_name(_DRIVERS[op]),
        parameters={"width": (32, 64, 128, 256, 1024)},
        starting_params=_starting_params,
    )
