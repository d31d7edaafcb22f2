"""The op that an op file declares."""

import functools
import importlib.util
import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch

from tuner.variants.errors import InputError, KernelError, OpFileWarning
from tuner.variants.load import archive
from tuner.variants.ops.catalog import AXES
from tuner.variants.ops.custom.families import families_of
from tuner.variants.ops.custom.imports import imports_digest
from tuner.variants.ops.custom.opfile import LARGEST_FILE, Dimensions, run_file
from tuner.variants.ops.custom.tolerance import FIXED, ZEROS, Tolerance, trivial_errors
from tuner.variants.spec.family import Accuracy, Family
from tuner.variants.spec.op import Case, Layout, Op, Tensors, Verdict, as_tuple
from tuner.variants.spec.shape import Axes, Shape

SEEDS = 3  # further inputs that a finalist must pass
_REHEARSED_BYTES = 1 << 24


class CustomOp(Op):
    """With no folder, as in a worker or a serving program, it has no family but its reference."""

    dtype = torch.float32
    suites = {}  # noqa: RUF012
    always_prepares = True

    def __init__(self, text: str, path: str, folder: Path | None = None) -> None:
        file = self._file = run_file(text, path)
        self.name, self.axes = file.name, Axes(file.axes)
        if self.name in AXES:
            raise file.mistake("NAME", f"is {self.name!r}, which is a built-in op")
        self._inputs, self._outputs = file.tensors("INPUTS"), file.tensors("OUTPUTS")
        if unseen := [axis for axis in self.axes if all(axis not in each for each in self._inputs.values())]:
            raise file.mistake("AXES", f"has {unseen[0]!r}, which no input has, so a call could not tell its size")
        self._declared = tuple(Tolerance(name, *file.tolerance) for name in self._outputs)
        self._tolerances: dict[Shape, tuple[Tolerance, ...]] = {}
        self._reference = file.function("reference", file.names["reference"], len(self._inputs), ())
        self._example, self._flops = (
            file.names.get(name) and file.function(name, file.names[name], 0, self.axes)
            for name in ("example", "flops")
        )
        sizes = ([64] * len(self.axes), [37, 19, 11, 7, 5, 3, 2, 13][: len(self.axes)])
        self.check_shapes = tuple("x".join(map(str, each)) for each in sizes[len(self.axes) > 3 :])
        self.families = (Family(self.name, "library", {"method": ("reference",)}),)
        if folder:
            families = (*families_of(file, folder), *self.families)
            self.families = tuple(replace(family, imports=self._imports) for family in families)
        self.baseline_binary = archive.pack({archive.MANIFEST: archive.manifest(), archive.OP_FILE: text}, None)

    def __reduce__(self) -> tuple[object, ...]:
        return CustomOp, (self._file.text, self._file.path)

    @functools.cached_property
    def version(self) -> str:  # type: ignore[override]
        return self._file.meaning + self._imports

    @functools.cached_property
    def _imports(self) -> str:
        return imports_digest(self._file)

    def rehearse(self, shape: Shape) -> None:
        """Inputs of no more than a few MiB are quick to make, and show most mistakes."""
        self.flops(shape)
        if self.traffic(shape) <= _REHEARSED_BYTES:
            self.timing_case(shape, "strict", torch.device("cpu"))

    def accepts(self, binary: bytes | None) -> bool:
        """A kernel for an earlier reference is no kernel for this one."""
        try:
            return carried_by(binary)._file.meaning == self._file.meaning
        except KernelError:
            return False

    def baseline(self, *inputs: torch.Tensor) -> Tensors:
        return tuple(each.contiguous() for each in as_tuple(self._reference(*inputs)))

    def shape_of(self, *inputs: torch.Tensor) -> Shape:
        if len(inputs) != len(self._inputs):
            raise InputError(f"{self.name} takes {', '.join(self._inputs)}, not {len(inputs)} inputs")
        sizes: dict[str, int] = {}
        for (name, dimensions), x in zip(self._inputs.items(), inputs, strict=True):
            pairs = zip(dimensions, x.shape, strict=False)
            wanted = tuple(sizes.setdefault(axis, size) if isinstance(axis, str) else axis for axis, size in pairs)
            if x.dim() != len(dimensions) or wanted != x.shape:
                raise InputError(f"{name} must be {dimensions} with {sizes}, and is {tuple(x.shape)}")
        return Shape(self.axes, tuple(sizes[axis] for axis in self.axes))

    def operands(self, *inputs: torch.Tensor) -> Tensors:
        return tuple(map(_usual, inputs))

    def outputs(self, *inputs: torch.Tensor) -> tuple[Layout, ...]:
        shape = self.shape_of(*inputs)
        return tuple(Layout.contiguous(_size(each, shape), self.dtype) for each in self._outputs.values())

    def timing_case(self, shape: Shape, accuracy: Accuracy, device: torch.device, seed: int = 0) -> Case:
        return self._case("the timing input", shape, seed, device)

    def gate_cases(self, shape: Shape, accuracy: Accuracy, device: torch.device) -> Iterator[Case]:
        return (self._case(f"the input of seed {seed}", shape, seed, device) for seed in range(1, SEEDS + 1))

    def residual(self, inputs: Tensors, outputs: Tensors) -> float:
        shape = self.shape_of(*inputs)
        return _judge(self._tolerances_at(shape, inputs[0].device), self._exact(inputs, shape), outputs).error or 0.0

    def ends(self, shape: Shape) -> tuple[Shape, Shape]:
        """Nothing is known of the kernel at other shapes."""
        return shape, shape

    def served(self, low: Shape, high: Shape) -> dict[str, tuple[int, int]]:
        return {axis: (low[axis], high[axis]) for axis in self.axes}

    def memory(self, shape: Shape) -> int:
        return 16 * int(self.traffic(shape))

    def flops(self, shape: Shape) -> float:
        if not (flops := self._flops):
            return self.traffic(shape) / 4
        count = self._file.attempt("flops", lambda: float(flops(**shape)))
        if not 0 < count < math.inf:
            raise self._file.mistake("flops", f"is {count} at {shape}, and must be above zero")
        return float(count)

    def traffic(self, shape: Shape) -> float:
        return 4 * sum(math.prod(_size(each, shape)) for each in (*self._inputs.values(), *self._outputs.values()))

    def problems(self, shape: Shape) -> int:
        return 1

    def _made(self, shape: Shape, seed: int, device: torch.device) -> Tensors:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            if example := self._example:
                made = self._file.attempt("example", lambda: example(**shape))
            else:
                made = [torch.randn(_size(each, shape)) for each in self._inputs.values()]
        made = self._checked("example", made, self._inputs, shape)
        for name, x in zip(self._inputs, made, strict=True):
            if x.dtype != self.dtype:
                self._warn(
                    "example",
                    f"returns {name} as {x.dtype}, and it is cast to float32: every kernel gets it as float32, "
                    f"and a call that passes {x.dtype} goes to the reference",
                )
        return tuple(x.detach().to(device, self.dtype).contiguous() for x in made)

    def _exact(self, inputs: Tensors, shape: Shape) -> Tensors:
        results = self._file.attempt(
            "reference, given float64,", lambda: self._reference(*(x.double() for x in inputs))
        )
        results = self._checked("reference", results, self._outputs, shape)
        for name, x in zip(self._outputs, results, strict=True):
            if not x.is_floating_point():
                self._warn("reference", f"returns {name} as {x.dtype}, and every kernel must return it as float32")
            if bool(x.isnan().any()):
                raise self._file.mistake("reference", f"gives NaN at {shape}: define example() to make valid inputs")
        return tuple(x.detach().double() for x in results)

    def _warn(self, name: str, message: str) -> None:
        warnings.warn(str(self._file.mistake(name, message)), OpFileWarning, stacklevel=1)

    def _checked(self, name: str, results: object, declared: dict[str, Dimensions], shape: Shape) -> Tensors:
        results = as_tuple(results)
        found = [tuple(x.shape) if isinstance(x, torch.Tensor) else type(x).__name__ for x in results]
        if found != (wanted := [_size(each, shape) for each in declared.values()]):
            raise self._file.mistake(name, f"returns {found} at {shape}, and {', '.join(declared)} must be {wanted}")
        return results

    def _case(self, name: str, shape: Shape, seed: int, device: torch.device) -> Case:
        inputs = self._made(shape, seed, device)
        judge = functools.partial(_judge, self._tolerances_at(shape, device), self._exact(inputs, shape))
        return Case(name, inputs, judge)

    def _tolerances_at(self, shape: Shape, device: torch.device) -> tuple[Tolerance, ...]:
        """TOLERANCE for each output, or a tighter one where that would pass an answer that needs no work."""
        if shape not in self._tolerances:
            made = (self._made(shape, seed, device) for seed in range(SEEDS + 1))
            trivial = trivial_errors(self._declared, self._inputs, ((each, self._exact(each, shape)) for each in made))
            loose = any(error <= 1 for errors in trivial for error in errors.values())
            self._tolerances[shape] = self._tightened(shape, device, trivial) if loose else self._declared
        return self._tolerances[shape]

    def _tightened(self, shape: Shape, device: torch.device, trivial: list[dict[str, float]]) -> tuple[Tolerance, ...]:
        inputs = self._made(shape, 0, device)
        exact, rounded = self._exact(inputs, shape), self._file.attempt("reference", lambda: self.baseline(*inputs))
        least = list(map(Tolerance.least_scale, self._declared, rounded, exact))
        for what in (ZEROS, FIXED):
            if all(errors.get(what, math.inf) <= min(scale, 1) for errors, scale in zip(trivial, least, strict=True)):
                raise self._file.mistake(
                    "reference",
                    f"gives {what} for every input at {shape}, to within rounding, so no TOLERANCE could tell a right "
                    "kernel from a wrong one: define example() to make inputs that matter",
                )
        tolerances = tuple(map(Tolerance.tightened, self._declared, trivial, least))
        for each in tolerances:
            if each.too_loose_for:
                self._warn("TOLERANCE", f"{each.remark().removeprefix('TOLERANCE ')} at {shape}")
        return tolerances


def _judge(tolerances: tuple[Tolerance, ...], exact: Tensors, outputs: Tensors) -> Verdict:
    verdicts = (each.judge(found, truth) for each, found, truth in zip(tolerances, outputs, exact, strict=True))
    return max(verdicts, key=lambda verdict: math.inf if verdict.error is None else verdict.error)


def _usual(x: torch.Tensor) -> torch.Tensor:
    """Contiguous and aligned to 16 bytes, as inputs were when the kernel was checked."""
    return x if x.is_contiguous() and x.data_ptr() % 16 == 0 else x.clone(memory_format=torch.contiguous_format)


def _size(dimensions: Dimensions, shape: Shape) -> tuple[int, ...]:
    return tuple(shape[each] if isinstance(each, str) else each for each in dimensions)


def read_op(path: Path) -> CustomOp:
    if not path.is_file():
        raise InputError(f"{path}: there is no such file")
    if path.stat().st_size > LARGEST_FILE:
        raise InputError(f"{path}: it is larger than the limit of {LARGEST_FILE >> 20} MiB")
    try:
        text = importlib.util.decode_source(path.read_bytes())
    except (SyntaxError, UnicodeError) as error:
        raise InputError(f"{path}: save it as UTF-8: {error}") from None
    return CustomOp(text, str(path), path.absolute().parent)


@functools.lru_cache(maxsize=64)
def carried_by(binary: bytes | None) -> CustomOp:
    """The op whose file a row's archive holds."""
    members = archive.unpack(binary or b"")[1]
    try:
        return CustomOp(members[archive.OP_FILE].decode(), "the op file in the table")
    except (KeyError, UnicodeError):
        raise KernelError("the archive has no op file") from None
    except InputError as error:
        raise KernelError(str(error)) from error
