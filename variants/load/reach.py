"""What a user's kernel may reach outside its own code, as far as its binary and its op file show."""

import re

from tuner.variants.load import archive
from tuner.variants.spec.family import family_of
from tuner.variants.spec.op import Op

_HARMLESS_PACKAGES = {"numpy", "triton"}  # they are thread-safe, and ignore torch's number of threads
_LINKS = re.compile(r"-l|-Wl|-Xlinker|-fvisibility|.*\.so\b")  # a flag that may give a library variables outside itself
_STARTS_THREADS = re.compile(rb"GOMP_|__kmpc_|pthread_create|thrd_create|_M_start_thread|dlopen")
_MAY_SEE_THREADS = re.compile(
    rb"num_threads|parallel_info|ctypes|cpp_extension|\bops\b|importlib|__import__", re.IGNORECASE
)


def uses_other_code(op: Op, binary: bytes | None) -> bool:
    """Whether it may call an installed package or library, whose variables other ops may use too."""
    if not archive.has_shared_library(binary):
        return not op.packages <= _HARMLESS_PACKAGES
    variant = op.variant_in(binary)
    plain = variant and family_of(variant).plain
    return bool(plain and any(map(_LINKS.match, plain.flags)))


def may_use_threads(op: Op, binary: bytes) -> bool:
    """False for a library that starts none, and for a function that leaves them to torch, which is right with any."""
    members = archive.unpack(binary)[1]
    if library := members.get(archive.SHARED_LIBRARY):
        return bool(_STARTS_THREADS.search(library)) or uses_other_code(op, binary)
    return any(map(_MAY_SEE_THREADS.search, members.values())) or uses_other_code(op, binary)
