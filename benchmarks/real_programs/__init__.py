"""Ordinary uses of public libraries, at about the sizes of their tutorials. They know nothing of the tuner.

Each module's `make` builds the data, and returns one step of the work, which gives a tensor to compare. They need:

    pip install -e ".[programs]"
    pip install --no-deps qpth  # it pins an old NumPy, and works with the new one
"""

import os
import pkgutil

os.environ.setdefault("NUMBA_DISABLE_JIT", "1")  # pomegranate imports a library that would compile for a long time
NAMES = [each.name for each in pkgutil.iter_modules(__path__)]
