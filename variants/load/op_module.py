"""Runs the text of a user's op file as a module."""

import functools
import hashlib
import linecache
import sys
import traceback
import types
from collections.abc import Mapping
from typing import Any

from tuner.variants.errors import InputError


@functools.lru_cache(maxsize=64)
def run_text(text: str, path: str) -> Mapping[str, Any]:
    """Returns the module's top-level names. `path` is for messages.

    Workers and serving programs have no file, so the text goes into `linecache`, where `inspect` and Triton find it.
    """
    module = types.ModuleType(_module_name(text))
    source = module.__file__ = f"{module.__name__}.py"
    linecache.cache[source] = (len(text), None, text.splitlines(keepends=True), source)
    sys.modules[module.__name__] = module
    try:
        exec(compile(text, source, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise located_error(text, path, error) from error
    return vars(module)


def _module_name(text: str) -> str:
    return f"tuner_op_{hashlib.sha256(text.encode()).hexdigest()[:16]}"


def located_error(text: str, path: str, error: BaseException, context: str = "") -> InputError:
    """Turns an exception from the op file's code into an error that names the line."""
    source = f"{_module_name(text)}.py"
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == source]
    message = str(error)
    if isinstance(error, SyntaxError) and error.filename == source:
        lines, message = [error.lineno], error.msg
    where = path + (f", line {lines[-1]}" if lines else "")
    return InputError(f"{where}: {context}{type(error).__name__}: {message}")
