"""What the variants of an extension take to build. The target for a later one is a third of the first one's time."""

import os
import resource
import tempfile

import torch

from benchmarks.common import op_of
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import Recipe, recipe_for
from tuner.variants.errors import BuildError
from tuner.variants.spec.targets import get_target

EXTENSIONS = (
    ("C++", "examples/distance/distance_op.py", "cpu"),
    ("CUDA", "tests/variants/ops/custom/styles/inline_op.py", "sm_90"),
)


def seconds_to_build(recipe: Recipe) -> float:
    """The compilers' CPU time, which a busy machine disturbs least."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    build(recipe)
    return float(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)


def main() -> None:
    print(f"torch {torch.__version__}; CPU time")
    for language, path, target in EXTENSIONS:
        recipes = [recipe_for(variant, get_target(target)) for variant in op_of(path).families[0].variants()]
        with tempfile.TemporaryDirectory() as cache:
            os.environ["TUNER_CACHE"] = cache
            try:
                first, *later = map(seconds_to_build, recipes)
            except BuildError as error:
                print(f"{language} for {target} does not build: {error}")
                continue
        slowest = max(later)
        print(f"{language} for {target}: first {first:.1f} s, later at most {slowest:.1f} s, {slowest / first:.2f}×")


if __name__ == "__main__":
    main()
