"""The limits of this process's cgroup, which is how a container, Slurm or systemd confines it.

A limit on any ancestor of the cgroup binds too. Version 2 of cgroups has one tree, and version 1 has a tree for each
controller. A machine may have both.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

_CGROUP, _PROCESS = Path("/sys/fs/cgroup"), Path("/proc/self")


def cpu_quota() -> int | None:
    """How many CPUs the quota keeps busy, if there is one. A fraction is rounded down, but never to zero."""
    quotas = []
    for folder in _folders("cpu"):
        match _numbers(folder, "cpu.max") or _numbers(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [time_us, period_us]:
                quotas.append(max(time_us // period_us, 1))
    return min(quotas, default=None)


def memory_limit() -> int | None:
    """The limit in bytes, if there is one. Above `memory.high` Linux stalls a process, so that counts as one too."""
    names = ("memory.max", "memory.high", "memory.limit_in_bytes")
    limits = (limit for folder in _folders("memory") for name in names for limit in _numbers(folder, name))
    return min(limits, default=None)


def _numbers(folder: Path, *names: str) -> list[int]:
    """The numbers in these files. There are none if a file is missing, or says `max` or -1 for no limit."""
    with contextlib.suppress(OSError, ValueError):
        numbers = [int(word) for name in names for word in (folder / name).read_text().split()]
        if all(number > 0 for number in numbers):
            return numbers
    return []


def _folders(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of its ancestors, in both versions' trees."""
    memberships = (line.split(":", 2) for line in _lines("cgroup"))  # as in "4:cpu,cpuacct:/job" or "0::/job"
    own = {name: path for _, names, path in memberships for name in names.split(",")}
    for tree in ("", controller):
        top = Path(os.path.realpath(_CGROUP / tree))  # `cpu` is often a link to `cpu,cpuacct`
        yield top
        cgroup, mounted = Path(own.get(tree, "/")), _cgroup_mounted_at(top)
        if cgroup.is_relative_to(mounted) and ".." not in cgroup.parts:  # otherwise it cannot be seen from here
            for part in cgroup.relative_to(mounted).parts:
                top /= part
                yield top


def _cgroup_mounted_at(folder: Path) -> str:
    """A container may see only its own part of a tree, although /proc names each cgroup by its whole path."""
    for line in reversed(_lines("mountinfo")):
        _, _, _, root, mount_point, *_ = line.split(" ")
        if mount_point == str(folder) and " - cgroup" in line:
            return root
    return "/"


def _lines(name: str) -> list[str]:
    try:
        return os.fsdecode((_PROCESS / name).read_bytes()).split("\n")[:-1]
    except OSError:  # Linux can be built without cgroups
        return []
