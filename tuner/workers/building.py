"""What a build worker runs. It imports no torch, so such workers start quickly and stay small."""

import contextlib
import json
import time
from collections.abc import Iterator
from dataclasses import dataclass

from tuner.measure.cores import building, on_spare_cores
from tuner.store.trials import Finding, Outcome
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import Recipe
from tuner.variants.build.triton_compiler import compile_config
from tuner.variants.errors import BuildError, InputError
from tuner.variants.load.archive import MANIFEST
from tuner.variants.load.host_limits import usable_cores, usable_memory
from tuner.variants.load.launches.description import MEMBER, Description

_BASE_MEMORY, _BUILD_MEMORY = 1 << 30, 512 << 20  # set aside for Ray, the command and a device worker; and for a build


@dataclass(frozen=True)
class Built:
    binary: bytes | None = None  # None if the build failed, and for the baseline
    seconds: float | None = None
    failure: Finding | None = None


def build_between_timings(recipe: Recipe) -> Iterator[Built | None]:
    """A Ray task. It yields None at once, which shows that Ray has found a CPU for it, and then the result."""
    yield None
    with building():
        built = _build(recipe)
    yield built


def build_at_once(recipe: Recipe) -> Built:
    """For a caller that times nothing while it builds, so this waits for no lock."""
    with on_spare_cores():
        return _build(recipe)


def _build(recipe: Recipe) -> Built:
    start = time.perf_counter()
    try:
        if refusal := _refusal_by_triton(recipe):
            return Built(None, time.perf_counter() - start, Finding(Outcome.LAUNCH_ERROR, refusal))
        return Built(build(recipe), time.perf_counter() - start)
    except BuildError as error:
        return Built(None, time.perf_counter() - start, Finding(Outcome.BUILD_ERROR, str(error)))


def _refusal_by_triton(recipe: Recipe) -> str:
    """Compiles a config of a program's Triton kernel into Triton's cache, where the device worker will find it."""
    if MEMBER in recipe.archived and not (description := Description.parse(recipe.archived[MEMBER])).is_interpreted:
        params = json.loads(recipe.archived[MANIFEST])["params"]
        with contextlib.suppress(InputError):  # its first launch compiles it instead
            return compile_config(description, params, recipe.target).refusal
    return ""


def is_lost(result: object) -> bool:
    """Whether a worker went away through no fault of the variant, so that the work may be tried again."""
    return isinstance(result, Finding) and result.outcome is Outcome.LOST


def builds_at_once() -> int:
    """How many builds this machine has the cores and the memory for."""
    return max(min(usable_cores(), (usable_memory() - _BASE_MEMORY) // _BUILD_MEMORY), 1)
