"""The baseline of a user's op is the `reference` function in its file. Autograd finds the derivatives from that."""

import functools
from typing import Any

from tuner.variants.errors import InputError
from tuner.variants.ops.custom import interface_1
from tuner.variants.ops.custom.declarations import Declarations
from tuner.variants.ops.custom.definition import digests_in_every_python
from tuner.variants.ops.custom.op_file import OpFile
from tuner.variants.spec.binding import Binding
from tuner.variants.spec.signature import Tensors, apart_from, as_tuple


class CustomBinding(Binding):
    def __init__(self, file: OpFile, declared: Declarations) -> None:
        super().__init__(baseline=self._baseline, fake=self._fake)
        self._declared, self._form = declared, declared.form
        self._reference = file.checked_function("reference", file.names["reference"], len(self._form.names), ())
        self._order = self._form.in_declared_order(range(len(self._form.names)))
        self._dtypes = [precision.dtype for precision in file.precisions]
        self._file = file

    @functools.cached_property
    def _digests(self) -> tuple[str, ...]:
        return self._file.definition_digest, *digests_in_every_python(self._file.source)

    def reference(self, *inputs: Any) -> tuple[Any, ...]:
        """Takes the tensors and then the scalars. What the reference of an op with no outputs returns is ignored."""
        if self._form.scalars:
            inputs = tuple([inputs[index] for index in self._order])
        returned = self._reference(*inputs)
        return as_tuple(returned) if self._form.outputs else ()

    def _baseline(self, *inputs: Any) -> Tensors:
        outputs = tuple(each.contiguous() for each in self.reference(*inputs))
        if self._form.mutated:
            return apart_from(outputs, [inputs[index] for index in self._form.mutated])
        return outputs

    def is_defined_as(self, version: str) -> bool:
        """The rest of a version is the digest of the packages that the file imports, which are no part of a table."""
        return version.startswith(self._digests)

    def _fake(self, *given: Any) -> Tensors:
        """A reference that reads its indices cannot run without data, so the declarations are used where they apply."""
        inputs = given[: len(self._form.tensors)]
        declared, dtype = self._declared, self._declared.dtype_of(*inputs)
        has_dtypes = dtype in self._dtypes and [x.dtype for x in inputs] == [x.dtype(dtype) for x in declared.inputs]
        if not has_dtypes or interface_1.is_used_by(self._file.names):  # its reference may return any dtype
            return self.baseline(*given)
        try:
            shape = declared.shape_of(*inputs)
        except InputError:
            return self.baseline(*given)
        return tuple(inputs[0].new_empty(each.size_at(shape), dtype=each.dtype(dtype)) for each in declared.outputs)
