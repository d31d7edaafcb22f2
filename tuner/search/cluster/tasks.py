"""What runs in Ray's plain workers. It needs no torch, so they start quickly and stay small."""

import time
from dataclasses import dataclass

from tuner.measure.device_lock import turn
from tuner.store.trials import Finding, Outcome
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import Recipe
from tuner.variants.errors import BuildError


@dataclass(frozen=True)
class Built:
    binary: bytes | None = None  # None for the baseline too
    seconds: float | None = None
    failure: Finding | None = None


def build_task(recipe: Recipe) -> Built:
    with turn("cpu", shared=True):
        start = time.perf_counter()
        try:
            return Built(build(recipe), time.perf_counter() - start)
        except BuildError as error:
            return Built(None, time.perf_counter() - start, Finding(Outcome.BUILD_ERROR, str(error)))


def is_lost(result: object) -> bool:
    return isinstance(result, Finding) and result.outcome is Outcome.LOST
