"""The ops that an op file declares: one for each of its dtypes."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from tuner.variants.errors import InputError, KernelError
from tuner.variants.load import archive
from tuner.variants.load.op_module import OpSource
from tuner.variants.ops.custom.binding import CustomBinding
from tuner.variants.ops.custom.costs import CustomCosts
from tuner.variants.ops.custom.declarations import Declarations
from tuner.variants.ops.custom.examples import Examples
from tuner.variants.ops.custom.families import family_in
from tuner.variants.ops.custom.gate import CustomGate
from tuner.variants.ops.custom.imports import imports_digest, read_source
from tuner.variants.ops.custom.mistakes import refuse_mistakes
from tuner.variants.ops.custom.op_file import OpFile, run_file
from tuner.variants.ops.custom.signature import CustomSignature
from tuner.variants.spec.family import Family, Variant
from tuner.variants.spec.op import Op
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.signature import Tensors


@dataclass(frozen=True, eq=False, repr=False)
class CustomOp(Op):
    file: OpFile = field(kw_only=True)

    def __reduce__(self) -> tuple[object, ...]:
        return _op, (self.file.source, self.file.path, self.precision)

    @functools.cached_property
    def version(self) -> str:
        return self.file.definition_digest + imports_digest(self.file.source, self.packages)

    @property
    def is_built_in(self) -> bool:
        return False

    @property
    def baseline_binary(self) -> bytes:
        return archive.pack({archive.MANIFEST: archive.manifest(), **self.file.source.members}, None)

    @property
    def packages(self) -> frozenset[str]:
        return self.file.packages

    def copy_test(self, like: Tensors) -> Callable[[Tensors], bool]:
        assert isinstance(self.signature, CustomSignature)
        return self.signature.copy_test(like)

    def accepts(self, binary: bytes | None) -> bool:
        """A row that was tuned for another definition of the op may compute something else, so it is refused."""
        try:
            return ops_in_binary(binary)[0].file.definition_digest == self.file.definition_digest
        except KernelError:
            return False

    def variant_in(self, binary: bytes | None) -> Variant | None:
        return _variant_in(binary, self.precision) if binary else None


def read_ops(path: Path) -> tuple[CustomOp, ...]:
    """The file's op in each of its dtypes, the default first."""
    file = run_file(read_source(path), str(path))
    refuse_mistakes(file)
    return tuple(_op(file.source, file.path, precision, path.absolute().parent) for precision in file.precisions)


@functools.lru_cache(maxsize=64)
def ops_in_binary(binary: bytes | None) -> tuple[CustomOp, ...]:
    """The ops of the file that a row's archive holds."""
    members = archive.unpack(binary or b"")[1]
    try:
        source, path = OpSource.in_archive(members), "the op file in the table"
        return tuple(_op(source, path, precision) for precision in run_file(source, path).precisions)
    except (KeyError, UnicodeError):
        raise KernelError("the archive has no op file") from None
    except InputError as error:
        raise KernelError(str(error)) from error


def _op(source: OpSource, path: str, precision: Precision, folder: Path | None = None) -> CustomOp:
    """`folder` holds the C++ files. Without it, as in a worker or a serving program, an op has only its baseline."""
    file = run_file(source, path)
    declared = Declarations(file)
    signature, binding = CustomSignature(declared, precision.dtype), CustomBinding(file, declared)
    costs = CustomCosts(file, declared, precision.dtype)
    gate = CustomGate(file, declared, Examples(file, declared, binding, precision.dtype), costs, precision)
    families = [Family(file.name, "library", {"method": ("reference",)}, precision=precision)]
    if folder:
        imports = imports_digest(source, file.packages)
        own = [family_in(file, name, precision, folder) for name in file.families]
        families = [replace(family, imports=imports) for family in own + families]
    return CustomOp(file.name, precision, signature, gate, costs, binding, tuple(families), file=file)


_published_family = functools.lru_cache(maxsize=64)(family_in)  # so that its variants share Triton's pruning


@functools.lru_cache(maxsize=256)
def _variant_in(binary: bytes, precision: Precision) -> Variant | None:
    """Its family comes from the binary's own copy of the op file, because FAMILIES may have changed since."""
    manifest, file = archive.unpack(binary)[0], ops_in_binary(binary)[0].file
    if manifest.get("family") not in file.families:
        return None
    try:
        return _published_family(file, manifest["family"], precision, None).variant(manifest["params"])
    except InputError as error:
        raise KernelError(str(error)) from error
