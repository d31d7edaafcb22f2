"""The ops that ship with the package, found by name and dtype."""

import importlib
import pkgutil
from collections.abc import Iterator
from pathlib import Path

import torch

from tuner.variants import ops as folders
from tuner.variants.errors import InputError, choose
from tuner.variants.ops.catalog import is_file_name
from tuner.variants.ops.dense.costs import DeclaredCosts
from tuner.variants.ops.dense.gate import DeclaredGate
from tuner.variants.ops.dense.signature import Batched
from tuner.variants.spec.declaration import Declaration
from tuner.variants.spec.family import Family, Variant
from tuner.variants.spec.op import Op
from tuner.variants.spec.precision import DEFAULT_PRECISION, PRECISIONS, Precision, dtype_name


def _declarations() -> Iterator[Declaration]:
    """Those in the `DECLARATIONS` of each folder."""
    for folder in pkgutil.iter_modules(folders.__path__, f"{folders.__name__}."):
        if folder.ispkg:
            yield from getattr(importlib.import_module(folder.name), "DECLARATIONS", ())


def _op(declared: Declaration, precision: Precision) -> Op:
    name, signature = declared.name, (declared.signature or Batched)(declared, precision)
    gate, costs = DeclaredGate(declared, precision), DeclaredCosts(declared, precision)
    baseline = Family(name, "library", {"method": (declared.method,)}, precision=precision)
    families = (*declared.families(name, precision), baseline)
    op = Op(name, precision, signature, gate, costs, declared, families, declared.suites, declared.marker)
    return op.with_flags(signature.flags)


# Each op in each of its dtypes.
BY_NAME = {each.name: tuple(_op(each, precision) for precision in PRECISIONS) for each in _declarations()}
OPS = tuple(op for ops in BY_NAME.values() for op in ops)


def get_op(name: str, dtype: torch.dtype | str = DEFAULT_PRECISION.name) -> Op:
    return in_dtype(choose("op", name, BY_NAME), dtype)


def in_dtype(ops: tuple[Op, ...], dtype: torch.dtype | str | None) -> Op:
    """Picks the op with this dtype from the ops that share a name. The first of them is the default."""
    for op in ops:
        if dtype is None or op.precision.name == dtype_name(dtype):
            return op
    known = " and ".join(op.precision.name for op in ops)
    raise InputError(f"{ops[0].name} has kernels for {known} only, not {dtype}")


def named_op(text: str, dtype: torch.dtype | str | None = None, folder: Path = Path()) -> Op:
    return in_dtype(named_ops(text, folder), dtype)


def named_ops(text: str, folder: Path = Path()) -> tuple[Op, ...]:
    """Takes a name, or the path of an op file. The file is executed, so never pass text from the network."""
    text = text.strip()
    if is_file_name(text):
        from tuner.variants.ops.custom.op import read_ops  # imported late, so that loading a table stays quick

        return read_ops(folder / Path(text).expanduser())
    try:
        return choose("op", text.lower(), BY_NAME)
    except InputError as error:
        raise InputError(f"{error}; an op of your own goes by its file, as in my_op.py") from None


def get_variant(text: str, dtype: torch.dtype | str = DEFAULT_PRECISION.name) -> Variant:
    return get_op(text.strip().partition("/")[0], dtype).variant(text)
