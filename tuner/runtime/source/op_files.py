"""Op files that a program is given besides its table, so that it can call an op that has no row yet."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tuner.variants.errors import InputError


class GivenOp(NamedTuple):
    """Users' pickles name this class, so it must not move."""

    name: str
    path: str
    text: str
    modules: tuple[tuple[str, str], ...]  # as in `OpSource`


def read_op_files(paths: Iterable[str | os.PathLike[str]]) -> tuple[GivenOp, ...]:
    """A file whose NAME is written out is not run yet, because it may import the library that is importing torch."""
    by_name: dict[str, GivenOp] = {}
    for path in dict.fromkeys(Path(each).expanduser().absolute() for each in paths):
        # These would delay the start of every `tuner run`.
        from tuner.variants.load.op_module import run_source
        from tuner.variants.load.operator_library import literal
        from tuner.variants.ops.custom.source import read_source

        source = read_source(path)
        name = literal(source.text, "NAME") or run_source(source, str(path)).get("NAME")
        if not isinstance(name, str):
            raise InputError(f"{path}: it does not define NAME as text")
        if name in by_name:
            raise InputError(f"{by_name[name].path} and {path} both declare an op named {name}")
        by_name[name] = GivenOp(name, str(path), source.text, source.modules)
    return tuple(by_name.values())
