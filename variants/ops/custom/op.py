"""The op that an op file declares."""

import functools
import importlib.util
from dataclasses import dataclass, field, replace
from pathlib import Path

from tuner.variants.errors import InputError, KernelError
from tuner.variants.load import archive
from tuner.variants.ops.catalog import RESERVED_NAMES
from tuner.variants.ops.custom.binding import CustomBinding
from tuner.variants.ops.custom.costs import CustomCosts
from tuner.variants.ops.custom.families import families_of
from tuner.variants.ops.custom.gate import CustomGate
from tuner.variants.ops.custom.imports import imports_digest
from tuner.variants.ops.custom.op_file import LARGEST_FILE, PRECISION, OpFile, run_file
from tuner.variants.ops.custom.signature import CustomSignature
from tuner.variants.spec.family import Family
from tuner.variants.spec.op import Op


@dataclass(frozen=True, eq=False, repr=False)
class CustomOp(Op):
    file: OpFile = field(kw_only=True)

    def __reduce__(self) -> tuple[object, ...]:
        return op_from_text, (self.file.text, self.file.path)

    @functools.cached_property
    def version(self) -> str:
        return self.file.definition_digest + imports_digest(self.file)

    @property
    def is_built_in(self) -> bool:
        return False

    @property
    def baseline_binary(self) -> bytes:
        return archive.pack({archive.MANIFEST: archive.manifest(), archive.OP_FILE: self.file.text}, None)

    def accepts(self, binary: bytes | None) -> bool:
        """A row that was tuned for another definition of the op may compute something else, so it is refused."""
        try:
            return op_in_binary(binary).file.definition_digest == self.file.definition_digest
        except KernelError:
            return False


def op_from_text(text: str, path: str, folder: Path | None = None) -> CustomOp:
    """`folder` holds the templates. Without it, as in a worker or a serving program, the op has only its baseline."""
    file = run_file(text, path)
    if file.name in RESERVED_NAMES:
        raise file.error_about("NAME", f"is {file.name!r}, which is a built-in op")
    signature, binding = CustomSignature(file), CustomBinding(file)
    costs = CustomCosts(file, signature)
    gate = CustomGate(file, signature, binding, costs)
    families: tuple[Family, ...] = (Family(file.name, "library", {"method": ("reference",)}),)
    if folder:
        declared, imports = families_of(file, folder), imports_digest(file)
        families = tuple(replace(family, imports=imports) for family in (*declared, *families))
    return CustomOp(file.name, PRECISION, signature, gate, costs, binding, families, file=file)


def read_op(path: Path) -> CustomOp:
    if not path.is_file():
        raise InputError(f"{path}: there is no such file")
    if path.stat().st_size > LARGEST_FILE:
        raise InputError(f"{path}: it is larger than the limit of {LARGEST_FILE >> 20} MiB")
    try:
        text = importlib.util.decode_source(path.read_bytes())
    except (SyntaxError, UnicodeError) as error:
        raise InputError(f"{path}: save it as UTF-8: {error}") from None
    return op_from_text(text, str(path), path.absolute().parent)


@functools.lru_cache(maxsize=64)
def op_in_binary(binary: bytes | None) -> CustomOp:
    """The op whose file a row's archive holds."""
    members = archive.unpack(binary or b"")[1]
    try:
        return op_from_text(members[archive.OP_FILE].decode(), "the op file in the table")
    except (KeyError, UnicodeError):
        raise KernelError("the archive has no op file") from None
    except InputError as error:
        raise KernelError(str(error)) from error
