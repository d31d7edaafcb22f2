"""The C functions of an op, and what each passes to a kernel, as C++ expressions in the sizes `s`."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from tuner.variants.errors import InputError
from tuner.variants.spec.op import Op
from tuner.variants.spec.signature import Alarm, Layout

# Sizes from which a stride's factors can be read, and sizes at which that reading is checked.
_PRIMES, _LARGE = (1, 11, 13, 17, 19, 23), (1, 1009, 2003, 3001, 4001, 5003)
_ONLY_FOR_TORCH = "transposed"  # this flag tells the baseline how to round, and changes nothing for a kernel


class Parameter(NamedTuple):
    name: str
    type: torch.dtype | str  # a scalar's is float, int or bool
    about: str = ""
    is_output: bool = False
    is_mutated: bool = False
    is_zeroed: bool = False
    is_optional: bool = False
    is_absent: bool = False  # an output that has no elements, and so is no parameter in C


class Case(NamedTuple):
    """The arguments of a kernel for the sizes that meet a condition."""

    condition: str
    dims: Sequence[str]
    strides: Sequence[str]
    nbytes: Sequence[str]  # of each buffer that is a tensor
    alarm: Sequence[str] = ()  # its problems, and their stride


class Function(NamedTuple):
    """An op in one dtype, with a value for each flag."""

    name: str
    op: Op
    parameters: Sequence[Parameter]  # the inputs in their declared order, and then the outputs
    buffers: Sequence[int]  # which parameter each of the kernel's buffers is
    order: int = 0  # the storage order of its inputs
    cases: Mapping[str, Sequence[Case]] = {}  # by the kind of device. Each row of a user's op has its own.
    alarms: Mapping[str, Alarm] = {}  # for the kinds of device on which every call reads it


def name_of(op: Op, *words: str) -> str:
    dtype = op.precision.name.replace("float", "f")
    return re.sub(r"\W", "_", "_".join(("tuned", op.name, *words, dtype)), flags=re.ASCII)


class _AsIfOnGpu(torch.Tensor):
    """An op may have other layouts on a GPU, and the machine that exports need not have one."""

    is_cuda = True
    device = torch.device("cuda")


class _Probe(NamedTuple):
    sizes: dict[str, int]
    inputs: list[Layout]
    outputs: tuple[Layout, ...]
    order: int
    alarm: Alarm | None
    numbers: list[list[int]]  # the last three fields of a Case


def built_in_functions(op: Op) -> Iterator[Function]:
    """One for each combination of flags that takes the inputs in their declared sizes. Its name has those it sets."""
    values = {name: each for name, each in op.signature.flag_values.items() if name != _ONLY_FOR_TORCH}
    for chosen in itertools.product(*values.values()):
        flags = dict(zip(values, chosen, strict=True))
        unusual = [(name, value) for name, value in flags.items() if value != values[name][0]]
        words = [name if value is True else f"no_{name}" if value is False else str(value) for name, value in unusual]
        if function := _function(op.with_flags(flags), name_of(op, *words)):
            yield function


def _function(op: Op, name: str) -> Function | None:
    signature: Any = op.signature
    ranks = range(1, len(op.axes.required) + 1)
    probes = [_probe(op, kind, each, _PRIMES) for kind in ("cpu", "cuda") for each in (ranks, ranks[::-1])]
    if not all(probes):
        return None
    cpu, cpu_reversed, gpu, _ = filter(None, probes)

    def tensor(label: str, layout_in: Callable[[_Probe], Layout], **role: bool) -> Parameter:
        size, _, dtype = layout_in(cpu)
        pairs = zip(size, layout_in(cpu_reversed).size, strict=True)
        about = " x ".join(_size_name(pair, (cpu.sizes, cpu_reversed.sizes)) for pair in pairs)
        orders = ["row-major" if layout_in(each).stride[-1] == 1 else "column-major" for each in (cpu, gpu)]
        about += f", {', and on a GPU '.join(dict.fromkeys(orders))}" if len(size) > 2 else ""
        return Parameter(label, dtype, about, is_absent=0 in size, **role)

    declared, count = signature.declared, len(cpu.inputs)
    parameters = [tensor(x, lambda probe, at=at: probe.inputs[at]) for at, x in enumerate(declared.inputs)]  # type: ignore[misc]
    parameters += map(Parameter, declared.scalars, signature.scalar_types)
    outputs = range(len(parameters), len(parameters) + len(cpu.outputs))
    parameters += [
        tensor(x, lambda probe, at=at: probe.outputs[at], is_output=True, is_zeroed=at in signature.zeroed)  # type: ignore[misc]
        for at, x in enumerate(declared.outputs_for(signature.flags))
    ]
    buffers = [*(signature.operand_order or range(count)), *outputs, *range(count, outputs.start)]
    cases = {kind: _cases(op, kind) for kind in ("cpu", "cuda")}
    alarms = {kind: each.alarm for kind, each in (("cpu", cpu), ("cuda", gpu)) if each.alarm}
    return Function(name, op, parameters, buffers, cpu.order, cases, alarms)


def _size_name(sizes: Sequence[int], shapes: Sequence[dict[str, int]]) -> str:
    """What has these sizes in these shapes."""
    names = {axis: [each[axis] for each in shapes] for axis in shapes[0]}
    for (one, other), pick in itertools.product(itertools.combinations(shapes[0], 2), (min, max)):
        names[f"{pick.__name__}({one}, {other})"] = [pick(each[one], each[other]) for each in shapes]
    return next((name for name, its in names.items() if its == list(sizes)), str(sizes[0]))


def _probe(op: Op, kind: str, ranks: Sequence[int], by_rank: Sequence[int]) -> _Probe | None:
    """Asks the signature about dense inputs. It is None if they make another shape, or would have to be copied."""
    signature: Any = op.signature
    sizes = {axis: by_rank[rank] for axis, rank in zip(op.axes.required, ranks, strict=True)}
    layouts = [
        (Layout.column_major if x.column_major else Layout.contiguous)([*map(sizes.get, ("batch", *x.sizes))], dtype)  # type: ignore[list-item]
        for x, dtype in zip(signature.declared.inputs.values(), signature.input_dtypes, strict=True)
    ]
    device, tensor_type = "cpu" if by_rank is _PRIMES else "meta", _AsIfOnGpu if kind == "cuda" else torch.Tensor
    inputs = [
        torch.empty_strided(x.size, x.stride, dtype=x.dtype, device=device).as_subclass(tensor_type) for x in layouts
    ]
    try:
        if dict(signature.shape_of(*inputs)) != sizes:
            return None
        (strides, has_copy), outputs = signature.kernel_strides(*inputs), signature.outputs(*inputs)
    except InputError:
        return None
    alarm = found if (found := signature.alarm(outputs, kind == "cpu")) and found.always else None
    operands = [layouts[at] for at in signature.operand_order or range(len(layouts))]
    nbytes = [math.prod(x.size) * x.dtype.itemsize for x in (*operands, *outputs)]
    numbers = [strides, nbytes, [alarm.problems, alarm.stride] if alarm else []]
    return None if has_copy else _Probe(sizes, layouts, outputs, signature.storage_order(*inputs), alarm, numbers)


def _cases(op: Op, kind: str) -> list[Case]:
    """Each number is a product of sizes. Which ones may depend on how the sizes compare with 1 and with each other."""
    count = len(op.axes.required)
    every = itertools.product(range(count + 1), repeat=count)  # a size of rank 0 is 1, and a higher rank is larger
    orderings = sorted((x for x in every if {0, *x} == set(range(max(x) + 1))), key=max, reverse=True)
    groups: list[tuple[list[list[list[int]]], list[str]]] = []
    for ranks in orderings:
        if (small := _probe(op, kind, ranks, _PRIMES)) and (large := _probe(op, kind, ranks, _LARGE)):
            own = [[_factors(number, [*small.sizes.values()]) for number in each] for each in small.numbers]
            if group := next((x for x in (*groups, (own, [])) if _gives(x[0], small) and _gives(x[0], large)), None):
                groups += [] if group[1] else [group]
                group[1].append(_condition(ranks))
    is_total = sum(len(conditions) for _, conditions in groups) == len(orderings)
    dims = [f"s[{at}]" for at in range(len(op.axes))]
    return [
        Case(
            "true" if is_total and conditions is groups[0][1] else " || ".join(conditions),
            dims,
            *([" * ".join([str(first), *(dims[at] for at in rest)]) for first, *rest in each] for each in products),
        )
        for products, conditions in reversed(groups)
    ]


def _factors(number: int, primes: Sequence[int]) -> list[int]:
    """A constant, and then the index of each size that multiplies it."""
    axes: list[int] = []
    for axis, prime in enumerate(primes):
        while number and prime > 1 and number % prime == 0:
            number, axes = number // prime, [*axes, axis]
    return [number, *axes]


def _gives(products: list[list[list[int]]], probe: _Probe) -> bool:
    sizes = [*probe.sizes.values()]
    return probe.numbers == [[first * math.prod(sizes[at] for at in rest) for first, *rest in x] for x in products]


def _condition(ranks: Sequence[int]) -> str:
    chain = [(0, "1"), *sorted((rank, f"s[{at}]") for at, rank in enumerate(ranks))]
    tests = (f"{a} {'==' if low == high else '<'} {b}" for (low, a), (high, b) in itertools.pairwise(chain))
    return f"({' && '.join(tests)})"
