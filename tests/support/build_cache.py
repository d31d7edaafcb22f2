"""The build cache that the tests keep between runs.

An entry's key covers its sources, its flags and its compiler. The name of the folder covers the rest of what could
change a binary: the code that runs the compiler, and the headers, libraries and linker that the compiler finds.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import shutil
import sys
from pathlib import Path

import platformdirs

from tuner.store.files import write_atomically
from tuner.variants.build import ninja

MOST_BYTES = 1 << 30
_PACKAGE_DATABASES = ("/var/lib/dpkg/status", "/var/lib/rpm/rpmdb.sqlite", "/var/lib/pacman/local")
_VARIABLES = (
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "LIBRARY_PATH",
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
)


def root():
    named = os.environ.get("TUNER_TEST_CACHE")
    return Path(named).absolute() if named else platformdirs.user_cache_path("variant-tuner-tests")


@functools.cache
def folder():
    system = [path.stat().st_mtime_ns for path in map(Path, _PACKAGE_DATABASES) if path.exists()]
    wheels = sorted({path.name for each in sys.path for path in Path(each).glob("nvidia_*.dist-info")})
    parts = (Path(ninja.__file__).read_text(), system, wheels, [os.environ.get(name) for name in _VARIABLES])
    return root() / f"builds-{hashlib.sha256(repr(parts).encode()).hexdigest()[:16]}"


def kept(make, *decided_by):
    """What `make` returns, from an earlier run if the texts of `decided_by` were the same. It is kept as a pickle."""
    entry = folder() / f"{hashlib.sha256(repr(decided_by).encode()).hexdigest()}.kept"
    with contextlib.suppress(FileNotFoundError):
        os.utime(entry)
        return pickle.loads(entry.read_bytes())
    entry.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(entry, pickle.dumps(made := make()))
    return made


def trim(most_bytes=MOST_BYTES):
    """Deletes downloaded tables, and the builds that were used longest ago until the rest fit."""
    for tables in root().glob("builds-*/tables"):
        shutil.rmtree(tables, ignore_errors=True)
    entries = {}
    for entry in root().glob("builds-*/*.*"):
        with contextlib.suppress(FileNotFoundError):  # another run is trimming too
            entries[entry] = entry.stat()
    for entry in sorted(entries, key=lambda entry: entries[entry].st_mtime, reverse=True):
        if (most_bytes := most_bytes - entries[entry].st_size) < 0:
            entry.unlink(missing_ok=True)
