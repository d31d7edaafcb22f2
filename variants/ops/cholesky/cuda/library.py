"""The rest of `library`: other ways to call torch on a GPU, where its batched call is often not its best."""

from pathlib import Path

from tuner.variants.spec.family import Family

_DRIVER = Path(__file__).with_name("library_driver.py")

ON_STREAMS = Family(
    op="cholesky",
    name="library",
    platform="cuda",
    driver=_DRIVER,
    parameters={"method": ("streams",), "streams": (1, 2, 4, 8)},
    starts=lambda shape, target: [{"method": "streams", "streams": 4}] if 1 < shape["batch"] <= 16 else [],
)

IN_BLOCKS = Family(
    op="cholesky",
    name="library",
    platform="cuda",
    driver=_DRIVER,
    parameters={"method": ("blocked",), "width": (64, 256, 1024, 4096)},
    starts=lambda shape, target: [{"method": "blocked", "width": 4096}] if shape["n"] > 8192 else [],
)
