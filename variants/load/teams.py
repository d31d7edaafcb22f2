"""The numbers of threads that a user's kernel is checked with, and the means to give it just such a team."""

import ctypes
import functools
import math
from typing import Any

from tuner.variants.load.plans import Plan
from tuner.variants.spec.signature import Tensors


def checked_threads(own: int) -> list[int]:
    """The counts that the gate tries for a row with `own` threads: 1, 2, 3, 4, 6, 8, 12 and so on, to twice its own."""
    usual = (factor << power for factor in (1, 3) for power in range(own.bit_length() + 1))
    return sorted(count for count in {own, *usual} if count <= min(2 * own, thread_limit()))


def thread_limit() -> float:
    """OpenMP gives no team more threads than this, whatever torch reports."""
    if not (openmp := _openmp()):
        return math.inf
    return int(openmp.omp_get_thread_limit()) if openmp.omp_get_max_active_levels() else 1


def with_whole_team(plan: Plan, threads: int) -> Plan:
    """Makes a parallel region that names no count get `threads`. Under OMP_DYNAMIC or after a fork, it would not."""
    openmp = _openmp()
    if not (threads and openmp) or (openmp.omp_get_max_threads(), openmp.omp_get_dynamic()) == (threads, 0):
        return plan

    def call(*given: Any) -> Tensors:
        usual, is_dynamic = openmp.omp_get_max_threads(), openmp.omp_get_dynamic()
        try:
            openmp.omp_set_num_threads(threads)
            openmp.omp_set_dynamic(0)
            return plan(*given)
        finally:
            openmp.omp_set_num_threads(usual)
            openmp.omp_set_dynamic(is_dynamic)

    return call


@functools.cache
def _openmp() -> Any:
    """torch loads its OpenMP runtime for the whole process. It is None if torch was built without one."""
    process = ctypes.CDLL(None)
    return process if hasattr(process, "omp_get_thread_limit") else None
