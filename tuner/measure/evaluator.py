"""Everything that is done to a variant at one shape on one device."""

import contextlib
import functools
import math
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Concatenate, ParamSpec, TypeVar

import torch

from tuner.measure import timing
from tuner.measure.caller import LONGEST_RING, SWAPS, Caller, altered
from tuner.measure.checking import (
    Misconduct,
    poison,
    poisoned_allocations,
    require_unchanged,
    run_guarded,
    same_bits,
    unwritten_share,
)
from tuner.measure.limits import Limit, best_limit
from tuner.measure.side_effects import LeakGauge, settings_kept
from tuner.measure.watchdog import Watchdog
from tuner.store.trials import Finding, Outcome
from tuner.variants import faults
from tuner.variants.errors import KernelError, MachineError
from tuner.variants.load.devices import Device
from tuner.variants.load.kernel import Kernel
from tuner.variants.spec.family import Accuracy
from tuner.variants.spec.gate import Case
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.signature import Tensors

PATIENCE = 100  # a call may take this many times torch's time, on top of the job's `hang_s`
REPEATS = 2
MEMORY_SHARE = 1 / 4  # of the device's memory: what a kernel may take, beyond what the op says that checking needs
_KEPT_SHARE = 1 / 16  # likewise, for the gate's inputs
_SMALL_BYTES = 1 << 24  # of a call's traffic; above it, results are judged after a race but not after a trial
_FRESH_SEED = 100  # and up: no other check uses these, so a kernel meets the decoy of such an input first

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class Job:
    """A job equals its copies in other processes, and no other job."""

    op: Op = field(compare=False)
    shape: Shape
    accuracy: Accuracy
    hang_s: float = 30.0
    clock_for: Callable[[Device], timing.Clock] = field(default=timing.clock_for, compare=False)
    id: uuid.UUID = field(default_factory=uuid.uuid4)


@dataclass(frozen=True)
class Fatal(Finding):
    """A failure after which the process cannot be trusted."""


@dataclass(frozen=True)
class Disqualified(Fatal):
    """A contender failed its check after a race."""

    place: int = 0


class Unusable(Fatal):
    """The binary, or a module that it needs, did not load, so nothing is known of what it computes."""


class Unsupported(Finding):
    """The kernel says that it cannot take the shape."""


class _Unloadable(KernelError):
    pass


def _faults_as_findings(
    method: Callable[Concatenate["Evaluator", P], R],
) -> Callable[Concatenate["Evaluator", P], R | Fatal]:
    """A fault of the machine is no finding. It is raised as a MachineError."""

    @functools.wraps(method)
    def guarded(self: "Evaluator", /, *args: P.args, **kwargs: P.kwargs) -> R | Fatal:
        try:
            return method(self, *args, **kwargs)
        except Misconduct as error:
            return Fatal(Outcome.WRONG, str(error))
        except _Unloadable as error:
            return Unusable(Outcome.LAUNCH_ERROR, str(error))
        except KernelError as error:  # a function may import its kernel only when it is called
            return (Unusable if isinstance(error.__cause__, ImportError) else Fatal)(Outcome.LAUNCH_ERROR, str(error))
        except torch.AcceleratorError as error:  # a fault on the GPU, which ends its context
            message = str(error).partition("\n")[0]
            if fault := faults.machine_fault(message):
                raise fault from error
            return Fatal(Outcome.CRASH, message)

    return guarded


class Evaluator:
    """Makes the inputs and torch's figures once. A binary of None is the baseline."""

    def __init__(self, job: Job, device: Device, watchdog: Watchdog | None = None) -> None:
        self.job, self._device, self._watchdog = job, device, watchdog or Watchdog()
        self._case = job.op.gate.timing_case(job.shape, job.accuracy, device.place)
        self._gate_cases: list[Case] | None = None
        self._fresh_cases: dict[int, Case] = {}
        self._allowance = job.op.costs.memory(job.shape) + MEMORY_SHARE * device.memory()
        start = time.perf_counter()
        job.op.binding.baseline(*self._case.inputs)
        device.synchronize()
        self._call_limit_s = PATIENCE * (time.perf_counter() - start)

    @_faults_as_findings
    def trial(self, binary: bytes | None, give_up_us: float = math.inf) -> Finding:
        """Checks the whole timing input, times it, and checks the calls that follow."""
        kernel = self._load(binary)
        finding = self._judge(kernel, [self._case])
        if not finding.ok:
            return finding
        caller = Caller(kernel, inputs := self._timing_inputs())
        with self._watched([kernel], calls=6):
            leaks = LeakGauge(self._device)
            samples = timing.sample(self._clock, caller.call, give_up_us)
        require_unchanged(inputs, self._case.inputs)
        is_small = self.job.op.costs.traffic(self.job.shape) <= _SMALL_BYTES
        return self._fault_after_timing(caller, leaks, results=is_small) or replace(finding, samples_us=samples)

    @_faults_as_findings
    def gate(self, binary: bytes | None) -> Finding:
        """The timing input, every hard case, repeats that must agree to the bit, and calls as a program makes them.

        The baseline sets the gate's limits, so it is held only to the timing input.
        """
        kernel = self._load(binary)
        finding = self._judge(kernel, [self._case])
        if finding.ok and not kernel.is_baseline:
            hard = map(
                functools.partial(self.job.op.gate.fill_lanes, lanes=self.job.op.precision.lanes(self._device.target)),
                self._hard_cases(),
            )
            finding = self._judge(kernel, hard, worst=finding.error or 0, poisoned=True)
        if not finding.ok:
            return finding
        first = self._run(kernel, self._case.inputs)
        residual = self.job.op.gate.residual(self._case.inputs, first)
        if kernel.is_baseline:
            return replace(finding, residual=residual)
        if not all(same_bits(self._run(kernel, self._case.inputs), first) for _ in range(REPEATS)):
            return replace(finding, outcome=Outcome.WRONG, message="two runs on the timing input gave different bits")
        del first
        caller = Caller(kernel, self._timing_inputs())
        for place in range(len(self._case.inputs)):
            if fault := self._fault_on_new_values(caller, place) or self._fault_on_fixed_input(caller, place):
                return fault
        return replace(finding, residual=residual)

    @_faults_as_findings
    def check_at(self, binary: bytes | None, shape: Shape) -> Finding:
        """Checks typical input at another shape."""
        case = self.job.op.gate.timing_case(shape, self.job.accuracy, self._device.place)
        return self._judge(
            self._load(binary), [self.job.op.gate.fill_lanes(case, self.job.op.precision.lanes(self._device.target))]
        )

    @_faults_as_findings
    def race(self, binaries: Sequence[bytes | None]) -> list[tuple[float, ...]] | Disqualified:
        """Fresh, interleaved samples of each. Then each is checked again."""
        kernels, inputs = [self._load(binary) for binary in binaries], self._timing_inputs()
        callers = [Caller(kernel, inputs) for kernel in kernels]
        with self._watched(kernels, calls=len(kernels)) as renew:
            leaks = LeakGauge(self._device)
            samples = timing.interleave(self._clock, [caller.call for caller in callers], renew)
        require_unchanged(inputs, self._case.inputs)
        for place, caller in enumerate(callers):
            if fault := self._fault_after_timing(caller, leaks, results=True):
                return Disqualified(fault.outcome, fault.message, error=fault.error, place=place)
        return samples

    def limit(self) -> Limit:
        return best_limit(self._device, self._clock, self.job.op.costs.traffic(self.job.shape))

    @functools.cached_property
    def _clock(self) -> timing.Clock:
        return self.job.clock_for(self._device)

    def _load(self, binary: bytes | None) -> Kernel:
        with self._watched([]):
            try:
                return Kernel(self.job.op, binary, self._device)
            except KernelError as error:
                raise _Unloadable(str(error)) from error

    def _run(self, kernel: Kernel, inputs: Tensors, *, poisoned: bool = False) -> Tensors:
        allocations = poisoned_allocations() if poisoned and kernel.code.function else contextlib.nullcontext()
        with allocations, self._watched([kernel]):
            return run_guarded(kernel, inputs)

    def _judge(self, kernel: Kernel, cases: Iterable[Case], worst: float = 0, *, poisoned: bool = False) -> Finding:
        for case in cases:
            flagged = kernel.with_flags(case.flags)
            if not kernel.supports(shape := flagged.op.signature.shape_of(*case.inputs)):
                return Unsupported(Outcome.LAUNCH_ERROR, f"it does not support {shape}")
            outputs = self._run(flagged, case.inputs, poisoned=poisoned)
            verdict = case.judge(outputs)
            if verdict.fault:
                share = unwritten_share(outputs) if verdict.error is None else 0
                hint = f"; {share:.0%} of the output was not written" if share >= 0.005 else ""
                kind = Fatal if share else Finding  # a thread of the kernel's may yet write there
                return kind(Outcome.WRONG, f"on {case.name}, {verdict.fault}{hint}", error=verdict.error)
            worst = max(worst, verdict.error or 0)
            del case, outputs  # before the next is made
        return Finding(Outcome.OK, error=worst)

    @_faults_as_findings
    def _fault_after_timing(self, caller: Caller, leaks: LeakGauge, *, results: bool) -> Fatal | None:
        """Looks for a leak, and with `results` judges further calls too."""
        if caller.kernel.is_baseline:
            return None
        if results:
            # In the second round, the memory that the timed calls used no longer holds the right answer.
            for _ in range(2):
                if fault := self._fault_in(caller, self._case, "after timing"):
                    return fault
        with self._watched([caller.kernel], calls=16):
            leaks.require_none(caller.call)
        return self._fault_on_new_values(caller, 0) if results else None

    def _fault_on_new_values(self, caller: Caller, place: int) -> Fatal | None:
        """The same tensors get values that the kernel has not seen, after decoys that differ in one input."""
        case = self._fresh_case(place)
        with self._watched([caller.kernel], calls=len(SWAPS)):
            caller.show_decoys(case.inputs, place)
        return self._fault_in(caller, case, "after earlier calls, on new values in the same tensors")

    def _fault_in(self, caller: Caller, case: Case, when: str) -> Fatal | None:
        with self._watched([caller.kernel], calls=2 + LONGEST_RING):
            results = caller.results(case.inputs)
        for result in results:
            if (verdict := case.judge(result)).fault:
                return Fatal(Outcome.WRONG, f"{when}, {verdict.fault}", error=verdict.error)
            poison(result)
        return None

    def _fault_on_fixed_input(self, caller: Caller, place: int) -> Fatal | None:
        """An input that is the same for every seed, such as a weight of ones, must still count."""
        inputs = self._case.inputs
        if not torch.equal(inputs[place], self._fresh_case(place).inputs[place]):
            return None
        moved = (*inputs[:place], altered(inputs[place]), *inputs[place + 1 :])
        with self._watched([caller.kernel]):
            result = caller.result_or_none(moved)
        if result is None or self._case.judge(result).fault:
            return None
        try:
            expected = self.job.op.binding.baseline(*moved)
        except Exception:  # noqa: BLE001 (a user's reference may refuse such values in any way)
            return None
        if (self._case.judge(expected).error or 0) <= 2:  # so near, two right results could fall on either side
            return None
        return Fatal(Outcome.WRONG, f"its result does not follow input {place + 1}, and the baseline's does")

    def _timing_inputs(self) -> Tensors:
        return tuple(tensor.clone() for tensor in self._case.inputs)

    def _fresh_case(self, place: int) -> Case:
        """One for each input. All are kept if they are small, and otherwise the latest."""
        if place not in self._fresh_cases:
            job = self.job
            if job.op.costs.memory(job.shape) > self._device.memory() * _KEPT_SHARE:
                self._fresh_cases.clear()
            self._fresh_cases[place] = job.op.gate.timing_case(
                job.shape, job.accuracy, self._device.place, _FRESH_SEED + place
            )
        return self._fresh_cases[place]

    def _hard_cases(self) -> Iterator[Case]:
        """They are kept for the next finalist, unless they are too large."""
        if self._gate_cases is not None:
            yield from self._gate_cases
            return
        kept: list[Case] = []
        room = self._device.memory() * _KEPT_SHARE
        for case in self.job.op.gate.hard_cases(self.job.shape, self.job.accuracy, self._device.place):
            room -= sum(tensor.nbytes for tensor in case.inputs)
            kept = [*kept, case] if room >= 0 else []
            yield case
        self._gate_cases = kept or None

    @contextlib.contextmanager
    def _watched(self, kernels: Sequence[Kernel], calls: int = 1) -> Iterator[Callable[[], None]]:
        """Around all code under test. Gives a function that starts the time limit afresh."""
        allowance = math.inf if any(kernel.is_baseline for kernel in kernels) else self._allowance
        allocated = self._device.memory_allocated()
        try:
            seconds = self.job.hang_s + calls * self._call_limit_s
            with self._watchdog.watching(seconds, allowance) as renew, settings_kept():
                yield renew
        except (RuntimeError, MemoryError) as error:
            if isinstance(error, MachineError) or not faults.lacks_memory(said := repr(error)):
                raise
            if self._device.memory_allocated() - allocated + faults.bytes_asked(said) > allowance:
                raise KernelError(f"it asked for more than its limit of {allowance / 2**30:.1f} GiB") from error
            raise out_of_memory(self._device, error) from error


def out_of_memory(device: Device, error: BaseException) -> MachineError:
    said = str(error).partition("\n")[0] or type(error).__name__
    return MachineError(f"{device.name} is short of memory, which another program may have taken: {said}")
