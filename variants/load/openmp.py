"""Makes it safe for a forked child to start OpenMP's threads. Import this after torch, which loads libgomp.

libgomp keeps a pool of idle threads for each thread that has started a team. A child inherits the pool without its
threads, and would wait for them for ever, in our kernels and in torch's. So the pool is released before each fork.
"""

import ctypes
import os
from pathlib import Path

_FLAGS, _STACK = 6, 25  # fields of /proc/PID/stat, counted from the one after the name
_FORKED_WITHOUT_EXEC = 0x40


def can_start_threads() -> bool:
    """False in a child that may have inherited a pool, as when the fork came before this module's import."""
    return _releases_at_fork or (_has_own_pool and os.getpid() == _IMPORTED_IN)


def _may_have_inherited_pool() -> bool:
    """A child has not if its parent, which is known by the address of its stack, has yet to load libgomp."""
    is_forked = False
    try:
        own, parent = _status("self"), os.getppid()
        is_forked = bool(int(own[_FLAGS]) & _FORKED_WITHOUT_EXEC)
        return is_forked and (
            _status(parent)[_STACK] != own[_STACK] or b"libgomp" in Path(f"/proc/{parent}/maps").read_bytes()
        )
    except OSError:
        return is_forked


def _status(process: int | str) -> list[bytes]:
    return Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()


def _release_at_fork() -> bool:
    """The handler is glibc's and not Python's, so that it also runs when C code forks."""
    try:
        openmp = ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD)
        if hasattr(openmp, "kmp_get_blocktime"):  # LLVM's runtime under that name, which has handlers of its own
            return True
        # libgomp ignores this function's one argument, so it can be the handler itself.
        return not ctypes.CDLL(None)["__register_atfork"](openmp.omp_pause_resource_all, None, None, None)
    except (OSError, AttributeError):
        return False


_IMPORTED_IN = os.getpid()
_has_own_pool = not _may_have_inherited_pool()
_releases_at_fork = _has_own_pool and _release_at_fork()  # releasing an inherited pool would wait for ever too
