"""A variant that is ready to run: a shared library, a driver, an op file's function or extension, or the baseline."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from tuner.variants.errors import InputError
from tuner.variants.load.contents import contents_of
from tuner.variants.load.devices import Allocate, Device
from tuner.variants.load.extensions import extension_function
from tuner.variants.load.functions import function_plan
from tuner.variants.load.isolation import OTHER_PACKAGES, in_turn, on_own_copy
from tuner.variants.load.mutation import mutating_plan
from tuner.variants.load.plans import Launch, Plan, driver_plan, native_plan
from tuner.variants.load.reach import uses_other_code
from tuner.variants.load.shared_library import int64_array
from tuner.variants.load.teams import with_whole_team
from tuner.variants.spec.absent import is_absent
from tuner.variants.spec.family import family_of
from tuner.variants.spec.gate import Standing
from tuner.variants.spec.op import Op
from tuner.variants.spec.private_torch import require_all
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.signature import Flag, Flags, Tensors, alone_if_one

# The least alignment of new memory from torch on a CPU and from CUDA. Earlier releases checked kernels on no other.
_ALIGNMENT_OF_NEW_MEMORY = {"cpu": 64, "cuda": 256}


class Kernel:
    """Call it with the op's inputs to get the op's outputs. With no binary, it runs the baseline."""

    def __init__(
        self, op: Op, binary: bytes | None, device: Device, standing: Standing = Standing.UNDER_TEST, threads: int = 0
    ) -> None:
        """A user's library is told that it has `threads`, if those are given, and otherwise the device's."""
        require_all()
        self._threads = threads
        self.op, self.binary, self.device, self._standing = op, binary, device, standing
        self.contents = contents_of(binary, device.index)
        self._variant = op.variant_in(binary)

    def __call__(self, *inputs: Any, **flags: Flag) -> Any:
        flagged = self.with_flags(flags)
        count = len(inputs) - len(flagged.op.signature.scalar_types)
        tensors = tuple(tensor.resolve_neg() for tensor in inputs[:count])
        return alone_if_one(flagged.plan(*tensors)(*tensors, *inputs[count:]))

    def with_flags(self, flags: Flags) -> "Kernel":
        flagged = copy.copy(self)
        flagged.op = self.op.with_flags(flags)
        return flagged

    @property
    def is_baseline(self) -> bool:
        return not (self.contents.shared_library or self.contents.driver or self.contents.function)

    def supports(self, shape: Shape) -> bool:
        shared_library = self.contents.shared_library
        if not self._meets_constraints(shape):
            return False
        return shared_library is None or bool(shared_library.supports(int64_array(self._dims(shape))))

    def plan(self, *inputs: torch.Tensor, allocate: Allocate = torch.empty_strided, shape: Shape | None = None) -> Plan:
        """Checks the tensors, and returns a function that runs the kernel on any tensors with their sizes and strides.

        That function takes the op's scalars too, after the tensors. `shape` is theirs, if the caller has it.
        """
        op, device, contents = self.op, self.device, self.contents
        shape = op.signature.shape_of(*inputs) if shape is None else shape
        if elsewhere := [tensor.device for tensor in inputs if tensor.device != device.torch_device]:
            raise InputError(f"the variant runs on {device.torch_device} tensors, and an input is on {elsewhere[0]}")
        for tensor, dtype in zip(inputs, op.signature.input_dtypes, strict=True):
            if tensor.dtype != dtype and not is_absent(tensor):
                raise InputError(f"the variant takes {dtype}, not {tensor.dtype}")
        if self.is_baseline or 0 in shape.sizes:
            return op.binding.baseline
        if not self.supports(shape):
            raise InputError(f"the variant does not support shape {shape}")
        if contents.driver:
            return device.while_current(driver_plan(contents, op, device, inputs, allocate))
        if not op.is_built_in:
            return self._plan_of_own_kernel(shape, inputs, allocate)
        library = contents.shared_library
        assert library is not None
        launch = Launch.of(library, op, device, self._dims(shape), inputs, device.threads())
        return self._offering(device.while_current(native_plan(library, launch, op, device, inputs, allocate)), launch)

    def _plan_of_own_kernel(self, shape: Shape, inputs: Tensors, allocate: Allocate) -> Plan:
        """A user's kernel runs only under conditions that it was checked for: see docs/op-files.md."""
        op, device, library = self.op, self.device, self.contents.shared_library
        if self._standing is Standing.EARLIER:
            op = op.with_alignment(_ALIGNMENT_OF_NEW_MEMORY[device.torch_device.type])
        threads = (library and self._threads) or device.threads()
        is_shared = uses_other_code(op, self.binary)
        owner, launch = OTHER_PACKAGES if is_shared else op.name, None
        if library is None:
            contents, variant = self.contents, self._variant
            if contents.extension and variant:
                call = extension_function(contents.extension, variant, op.signature, shape, inputs, device, allocate)
                contents = replace(contents, function=call)
            plan, _ = in_turn(function_plan(contents, op, device, inputs, self._standing), owner, device)
        else:
            launch = Launch.of(library, op, device, self._dims(shape), inputs, threads)
            plan_for = partial(native_plan, launch=launch, op=op, device=device, allocate=allocate)
            if is_shared or device.kind != "cpu":
                plan, turn = in_turn(plan_for(library, inputs=inputs), owner, device)
            else:
                plan, turn = on_own_copy(library, plan_for, inputs)
            launch = launch._replace(turn=turn, on_status=library.raise_own_error)
        if (in_team := with_whole_team(plan, threads)) is not plan:
            launch = None
        plan = device.while_current(in_team)
        return self._offering(mutating_plan(plan, op.signature, inputs) if op.signature.mutated else plan, launch)

    def _offering(self, plan: Plan, launch: Launch | None) -> Plan:
        library = self.contents.shared_library
        if launch and library and not (launch.needs_operands or library.is_emulated):
            vars(plan)["launch"] = launch
        return plan

    def _meets_constraints(self, shape: Shape) -> bool:
        if (variant := self._variant) is None:
            return True
        rules = (rule for rule in family_of(variant).constraints if not rule.only_in_search)
        try:
            return all(rule.holds(variant.params, shape, self.device.target) for rule in rules)
        except InputError:  # a function of the op file raises at this shape
            return False

    def _dims(self, shape: Shape) -> Sequence[int]:
        return family_of(self._variant).dims(self._variant.params, shape) if self._variant else shape.sizes
