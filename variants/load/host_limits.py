"""How many cores and how much memory this process may use. Build workers import it, so it imports torch late."""

import os

from tuner.variants.load.cgroups import cpu_quota, memory_limit


def usable_cores() -> int:
    """Linux applies a cpuset to the affinity mask, so the mask covers both."""
    allowed = len(os.sched_getaffinity(0))
    return min(allowed, cpu_quota() or allowed)


def default_threads() -> int:
    """The threads that CPU kernels are tuned for, unless the user gives a number. torch's own count ignores quotas."""
    import torch

    return min(torch.get_num_threads(), usable_cores())


def thread_advice() -> str | None:
    """Rows tuned for `default_threads` may not serve a program with more threads, so the user should be told."""
    import torch

    if torch.get_num_threads() <= (cores := usable_cores()):
        return None
    return (
        f"torch starts {torch.get_num_threads()} threads here, but the limits on this process leave it {cores}: "
        f"run your programs with OMP_NUM_THREADS={cores}, or the rows that a search tunes may not serve them"
    )


def usable_memory() -> int:
    import psutil  # imported late, because serving a table never needs it

    installed = psutil.virtual_memory().total
    return min(installed, memory_limit() or installed)
