"""How many cores and how much memory this process may use."""

import contextlib
import os
from pathlib import Path

import torch


def usable_cores() -> int:
    return os.cpu_count() or 1


def default_threads() -> int:
    """The threads that CPU kernels are tuned for, unless the user gives a number."""
    return torch.get_num_threads()


def usable_memory() -> int:
    import psutil  # imported late, because serving a table never needs it

    limits = [psutil.virtual_memory().total]
    for file in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return min(limits)
