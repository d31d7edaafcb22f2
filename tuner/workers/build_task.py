"""The Ray task that builds one variant. It imports no torch, so its workers start quickly and stay small."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from tuner.measure.cores import building
from tuner.store.trials import Finding, Outcome
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import Recipe
from tuner.variants.errors import BuildError


@dataclass(frozen=True)
class Built:
    binary: bytes | None = None  # None if the build failed, and for the baseline
    seconds: float | None = None
    failure: Finding | None = None


def build_task(recipe: Recipe) -> Iterator[Built | None]:
    """Yields None at once, which shows that Ray has found a CPU for it, and then the result."""
    yield None
    yield _build(recipe)


def _build(recipe: Recipe) -> Built:
    with building():
        start = time.perf_counter()
        try:
            return Built(build(recipe), time.perf_counter() - start)
        except BuildError as error:
            return Built(None, time.perf_counter() - start, Finding(Outcome.BUILD_ERROR, str(error)))


def is_lost(result: object) -> bool:
    """Whether a worker went away through no fault of the variant, so that the work may be tried again."""
    return isinstance(result, Finding) and result.outcome is Outcome.LOST
