"""The steps of each part, the most telling first, because those at the end are dropped if time runs out.

An op is given by its name or its file, with `:DTYPE` or not.
"""

from benchmarks.host.steps import Step
from tuner.variants.ops.catalog import AXES

STENCIL, EMBEDDING_BAG = "examples/stencil/diffuse_op.py", "examples/embedding_bag/embedding_bag_op.py"
RMS_NORM = "examples/rms_norm/rms_norm_op.py"
MAIN_JOB = "8x2048"
# The rest of `cholesky15`. One shape for each family comes first, and the slowest to check come last.
CHOLESKY_SHAPES = (
    *("4096x32", "64x256", "1x8192", "640x512", "1024x64", "256x128", "16x512", "4x1024", "60x1024", "2x2048"),
    *("1x4096", "2x4096", "1x16384", "1x32768"),
)
OTHER_SHAPES = (
    ("matmul", "1x2048x2048x2048"),
    ("solve_triangular", "4096x32x32"),
    ("matmul", "6144x4x4x4"),
    ("solve", "20000x4x1"),
    ("inv", "1000x16"),
    ("lu_factor", "150x64"),
    ("eigh", "20000x3"),
    ("svd", "20000x3x3"),
    ("qr", "4000x9x9"),
    ("eigh", "300x32"),
    ("svd", "150x64x64"),
    ("matmul", "1x3x25x70610"),
    ("cholesky_backward", "1024x64"),
    ("cholesky_solve", "64x256x1"),
    ("cholesky_inverse", "1024x64"),
    ("tridiagonal", "16384x256"),
    ("cholesky:float64", "64x256"),
    (STENCIL, "2048x2048"),
    (RMS_NORM, "4096x4096"),
    ("cholesky:float64", "8x2048"),
    ("solve_triangular", "1x2048x2048"),
    ("cholesky_backward", "16x512"),
    ("solve_triangular:float64", "4096x32x1"),
    ("matmul", "1x768x768x768"),
    ("matmul:float64", "150x64x40x64"),
    ("lu_solve:float64", "150x104x1"),
    ("qr", "300x32x32"),
    ("svd:float64", "1000x16x16"),
)
# The rest of the tests have none for a GPU, and some import what only the daemon needs.
GPU_TESTS = (
    "tests/library/test_gpu.py",
    "tests/measure",
    "tests/runtime",
    "tests/cli/test_bench_and_profile.py",
    "tests/search/test_examples.py",
    "tests/variants",
)
GPU_TO_ITSELF = "tests/measure/test_gpu_use.py"


def cholesky(device: str) -> list[Step]:
    on_gpu = device == "cuda"
    shape, options = (MAIN_JOB, ()) if on_gpu else ("64x256", ("--trials", "2"))
    return [
        Step(f"tuner search --shape {shape}", "benchmarks.host.programs:search", (shape, *options)),
        Step("load_dispatch", "benchmarks.host.programs:serve", (device, shape)),
        *(_tuning(device, "cholesky", each) for each in ((MAIN_JOB, *CHOLESKY_SHAPES) if on_gpu else ("64x16",))),
    ]


def ops(device: str) -> list[Step]:
    on_gpu = device == "cuda"
    others = OTHER_SHAPES if on_gpu else (("solve_triangular:float64", "64x16x4"), (EMBEDDING_BAG, "16x4x100x16"))
    return [
        Step("tuner tune", "benchmarks.host.programs:tune", ("30s" if on_gpu else "1s",)),
        Step("tuner run", "benchmarks.host.programs:run", ()),
        *(_tuning(device, op, shape) for op, shape in others),
    ]


def checks(device: str) -> list[Step]:
    if device == "cpu":
        return [
            _launches(device, "", "tridiagonal:float64", EMBEDDING_BAG),
            Step(
                "tests",
                "benchmarks.host.testing:run",
                ("device and not gpu", "-ktridiagonal", "tests/variants/ops/test_conformance.py"),
            ),
        ]
    every = (*AXES, STENCIL, *(f"{name}:float64" for name in AXES))
    return [
        _launches(device, "", *every, RMS_NORM),
        Step("tests", "benchmarks.host.testing:run", ("gpu", *GPU_TESTS)),
        Step("test that needs the GPU to itself", "benchmarks.host.testing:run", ("gpu", "-n0", GPU_TO_ITSELF)),
        _launches(device, "memcheck", *every),
        _launches(device, "racecheck", *every),
    ]


def triton(device: str) -> list[Step]:
    """It has run only on Triton's interpreter, whose times say nothing about a GPU."""
    budget = "180s" if device == "cuda" else "5s"
    return [Step("tuner tune beside Triton's tuner", "benchmarks.host.programs:beside_triton", (budget,))]


PARTS = {"cholesky": cholesky, "ops": ops, "triton": triton, "checks": checks}


def _tuning(device: str, op: str, shape: str) -> Step:
    return Step(f"{op} at {shape}", "benchmarks.host.tuning:tune", (device, op, shape))


def _launches(device: str, tool: str, *op_texts: str) -> Step:
    return Step(tool or "launches", "benchmarks.host.launches:launch_all", (device, tool, *op_texts))
