"""torch calls this at the end of its import, through the entry point in `tuner_run-0.dist-info`.

It finds that only while this folder is on the path, which means that our `sitecustomize` has not run.
"""

import importlib.util
from pathlib import Path
from typing import Any


def join() -> None:
    path = Path(__file__).with_name("sitecustomize.py")
    spec: Any = importlib.util.spec_from_file_location("_tuner_sitecustomize", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.join_late()
