"""The ops that an op file declares: one for each of its dtypes."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tuner.variants.errors import InputError, KernelError
from tuner.variants.load import archive
from tuner.variants.load.op_module import OpSource, place_of
from tuner.variants.ops.custom.families import family_in
from tuner.variants.ops.custom.gate import CustomGate
from tuner.variants.ops.custom.mistakes import refuse_mistakes
from tuner.variants.ops.custom.op_file import OpFile, run_file
from tuner.variants.ops.custom.signature import CustomSignature
from tuner.variants.ops.custom.source import digests_in_every_python, imports_digest, read_source
from tuner.variants.spec.absent import is_absent, or_none
from tuner.variants.spec.binding import Binding
from tuner.variants.spec.costs import Costs
from tuner.variants.spec.family import Family, Variant
from tuner.variants.spec.op import Op
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.signature import Tensors, apart_from, as_tuple

REACH = 2  # on a VARYING axis, a row serves sizes from its own divided by this to its own times this
_COPIES = 16  # checking holds about this many copies of each tensor. Many are in float64, whatever its own dtype.


class CustomCosts(Costs):
    """The file may count the flops, and the rest follows from its tensors' sizes."""

    def __init__(self, declared: CustomSignature) -> None:
        self._flops, self._tensors, self._varying = declared.file["flops"], declared.tensors, declared.file.varying

    def flops(self, shape: Shape) -> float:
        if not self._flops.value:
            return max(sum(each.elements(shape) for each in self._tensors), 1)
        count: float = self._flops.run(lambda flops: float(flops(**shape)))
        if not 0 < count < math.inf:
            raise self._flops.error(f"is {count} at {shape}, and must be above zero")
        return count

    def traffic(self, shape: Shape) -> float:
        return sum(each.nbytes(shape) * (2 if each.mutated else 1) for each in self._tensors)

    def memory(self, shape: Shape) -> int:
        return _COPIES * sum(each.elements(shape) * max(each.dtype.itemsize, 4) for each in self._tensors)

    def reach(self, axis: str, size: int) -> tuple[int, int]:
        """On the other axes a row serves only its own size, because nothing is known about the kernel at others."""
        return (max(size // REACH, 1), size * REACH) if axis in self._varying else (size, size)

    def distance(self, one: Shape, other: Shape) -> float:
        """The sizes themselves are compared, or a large table that every call shares would hide the batch."""
        if not self._varying:
            return super().distance(one, other)
        return sum(abs(math.log2(one[axis] / other[axis])) for axis in one.axes)


class CustomBinding(Binding):
    """The baseline is the file's `reference`. Autograd finds the derivatives from that."""

    def __init__(self, file: OpFile, signatures: Iterable[CustomSignature]) -> None:
        super().__init__(baseline=self._baseline, fake=self._fake)
        self._file, self._reference = file, file["reference"].value
        self._signatures = list(signatures)
        self._form = self._signatures[0].form
        self._order = self._form.in_declared_order(range(len(self._form.names)))

    @functools.cached_property
    def _digests(self) -> tuple[str, ...]:
        return self._file.definition_digest, *digests_in_every_python(self._file.source)

    def is_defined_as(self, version: str) -> bool:
        """The rest of a version is the digest of the packages that the file imports, which are no part of a table."""
        return version.startswith(self._digests)

    def _baseline(self, *inputs: Any) -> Tensors:
        """What the reference of an op with no outputs returns is ignored."""
        form = self._form
        given = [inputs[index] for index in self._order] if form.scalars else inputs
        returned = self._reference(*(map(or_none, given) if form.optional else given))
        outputs = tuple(each.contiguous() for each in as_tuple(returned)) if form.outputs else ()
        return apart_from(outputs, [inputs[index] for index in form.mutated]) if form.mutated else outputs

    def _fake(self, *given: Any) -> Tensors:
        """A reference that reads its indices cannot run without data, so the declarations are used where they apply."""
        inputs = given[: len(self._form.tensors)]
        dtypes = [(index, x.dtype) for index, x in enumerate(inputs) if not is_absent(x)]
        signature = next((x for x in self._signatures if all(x.input_dtypes[at] == it for at, it in dtypes)), None)
        if signature and not self._file.is_interface_1:  # its reference may return any dtype
            with contextlib.suppress(InputError):
                return tuple(inputs[0].new_empty(each.size, dtype=each.dtype) for each in signature.outputs(*inputs))
        return self.baseline(*given)


@dataclass(frozen=True, eq=False, repr=False)
class CustomOp(Op):
    signature: CustomSignature
    is_built_in = False

    @property
    def file(self) -> OpFile:
        return self.signature.file

    def __reduce__(self) -> tuple[object, ...]:
        return _op, (self.file.source, self.file.path, self.precision)

    @functools.cached_property
    def version(self) -> str:
        return self.file.definition_digest + imports_digest(self.file.source, self.packages)

    @property
    def baseline_binary(self) -> bytes:
        return archive.pack({archive.MANIFEST: archive.manifest(), **self.file.source.members}, None)

    @property
    def packages(self) -> frozenset[str]:
        return self.file.packages

    def place_of(self, error: BaseException) -> str | None:
        return place_of(error, self.file.path)

    def copy_test(self, like: Tensors) -> Callable[[Tensors], bool]:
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
        return ops_in_source(OpSource.in_archive(members), "the op file in the table")
    except (KeyError, UnicodeError):
        raise KernelError("the archive has no op file") from None
    except InputError as error:
        raise KernelError(str(error)) from error


def ops_in_source(source: OpSource, path: str) -> tuple[CustomOp, ...]:
    """As a program has them, with only their baselines."""
    return tuple(_op(source, path, precision) for precision in run_file(source, path).precisions)


def _op(source: OpSource, path: str, precision: Precision, folder: Path | None = None) -> CustomOp:
    """`folder` holds the C++ files. Without it, as in a worker or a serving program, an op has only its baseline."""
    file = run_file(source, path)
    signatures = {each: CustomSignature(file, each) for each in file.precisions}
    declared, binding = signatures[precision], CustomBinding(file, signatures.values())
    families = [Family(file.name, "library", {"method": ("reference",)}, precision=precision)]
    if folder:
        imports = imports_digest(source, file.packages)
        own = [family_in(declared, name, folder) for name in file.families]
        families = [replace(family, imports=imports) for family in own + families]
    costs = CustomCosts(declared)
    return CustomOp(file.name, precision, declared, CustomGate(declared, costs), costs, binding, tuple(families))


@functools.lru_cache(maxsize=64)  # so that its variants share Triton's pruning
def _published_family(file: OpFile, name: str, precision: Precision) -> Family:
    return family_in(CustomSignature(file, precision), name, None)


@functools.lru_cache(maxsize=256)
def _variant_in(binary: bytes, precision: Precision) -> Variant | None:
    """Its family comes from the binary's own copy of the op file, because FAMILIES may have changed since."""
    manifest, file = archive.unpack(binary)[0], ops_in_binary(binary)[0].file
    if manifest.get("family") not in file.families:
        return None
    try:
        return _published_family(file, manifest["family"], precision).variant(manifest["params"])
    except InputError as error:
        raise KernelError(str(error)) from error
