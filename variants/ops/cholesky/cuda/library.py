"""The rest of `library`: other ways to call torch on a GPU, where its batched call is often not its best."""

from dataclasses import replace
from pathlib import Path

from tuner.variants.spec.family import Family
from tuner.variants.spec.precision import Precision


def on_streams(precision: Precision) -> Family:
    return Family(
        op="cholesky",
        name="library",
        platform="cuda",
        precision=precision,
        driver=Path(__file__).with_name("library_driver.py"),
        parameters={"method": ("streams",), "streams": (1, 2, 4, 8)},
        starting_params=lambda shape, target: [{"method": "streams", "streams": 4}] if 1 < shape["batch"] <= 16 else [],
    )


def in_blocks(precision: Precision) -> Family:
    return replace(
        on_streams(precision),
        parameters={"method": ("blocked",), "width": (64, 256, 1024, 4096)},
        starting_params=lambda shape, target: [{"method": "blocked", "width": 4096}] if shape["n"] > 8192 else [],
    )
