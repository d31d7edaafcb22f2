"""Builds a variant into a binary. Nothing here imports torch, so build workers start quickly."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """It also keeps copies of tables. `tuner run` needs it for those, and must not wait for the build code's import."""
    import platformdirs  # imported late, because serving a table seldom needs it

    named = os.environ.get("TUNER_CACHE")
    return Path(named).expanduser().absolute() if named else platformdirs.user_cache_path("variant-tuner")
