"""The ops that ship with the package."""

from pathlib import Path

from tuner.variants.errors import InputError, choose
from tuner.variants.ops.catalog import is_file_name
from tuner.variants.ops.cholesky import Cholesky
from tuner.variants.ops.custom.op import read_op
from tuner.variants.ops.tridiagonal import Tridiagonal
from tuner.variants.spec.family import Variant
from tuner.variants.spec.op import Op

OPS: dict[str, Op] = {op.name: op for op in (Cholesky(), Tridiagonal())}


def get_op(name: str) -> Op:
    return choose("op", name, OPS)


def named_op(text: str, folder: Path = Path()) -> Op:
    """A name, or the path of an op file. A file is run, so this is only for what the operator typed."""
    text = text.strip()
    if is_file_name(text):
        return read_op(folder / Path(text).expanduser())
    try:
        return get_op(text.lower())
    except InputError as error:
        raise InputError(f"{error}; an op of your own goes by its file, as in my_op.py") from None


def get_variant(text: str) -> Variant:
    return get_op(text.strip().partition("/")[0]).variant(text)
