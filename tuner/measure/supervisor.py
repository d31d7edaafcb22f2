"""Loads and runs code under test, within limits on its time, its memory and its side effects."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from tuner.measure.checking import POISON, mutated, poisoned_allocations, run_guarded, unwritten_share
from tuner.measure.conditions import in_thread_of, settings_of
from tuner.measure.experiment import Experiment
from tuner.measure.failures import Fatal, LoadError, Unsupported, out_of_memory
from tuner.measure.side_effects import settings_kept
from tuner.measure.watchdog import Watchdog
from tuner.store.trials import Finding, Outcome
from tuner.variants import faults
from tuner.variants.errors import Declined, KernelError, MachineError
from tuner.variants.load.devices import Device
from tuner.variants.load.kernel import Kernel
from tuner.variants.spec.gate import Case
from tuner.variants.spec.signature import Tensors

MOST_SLOWDOWN = 100  # a call may take this many times the baseline's time, on top of the experiment's `hang_s`
MEMORY_SHARE = 1 / 4  # a kernel may take this share of the device's memory, on top of what checking needs


class Supervisor:
    def __init__(self, experiment: Experiment, device: Device, watchdog: Watchdog, typical: Case) -> None:
        """Runs the baseline once on the `typical` case, to learn how long a call may take."""
        self.op, self.device, self._typical = experiment.op, device, typical
        self._watchdog, self._hang_s = watchdog, experiment.hang_s
        self._memory_limit = self.op.costs.memory(experiment.shape) + MEMORY_SHARE * device.memory()
        start = time.perf_counter()
        self.baseline_results(typical.inputs, typical)
        device.synchronize()
        self._call_limit_s = MOST_SLOWDOWN * (time.perf_counter() - start)

    def baseline_results(self, inputs: Tensors, case: Case) -> Tensors:
        """The baseline's results for these tensors and the case's scalars. The tensors are left as they are."""
        signature = self.op.signature
        copies = tuple(x.clone() if index in signature.mutated else x for index, x in enumerate(inputs))
        return (*self.op.binding.baseline(*copies, *case.scalars), *mutated(signature, copies))

    def load(self, binary: bytes | None) -> Kernel:
        with self.watching([]):
            try:
                return Kernel(self.op, binary, self.device)
            except KernelError as error:
                raise LoadError(str(error)) from error

    def run(self, kernel: Kernel, case: Case, *, poisoned: bool = False, byte: int = POISON) -> Tensors:
        """Calls the kernel once. With `poisoned`, whatever a Python function allocates for itself holds NaN."""
        allocations = poisoned_allocations() if poisoned and kernel.contents.function else contextlib.nullcontext()
        conditions = case.conditions
        slowdown = math.ceil(self.device.threads() / conditions.threads) if conditions.threads else 1
        with allocations, settings_of(conditions), self.watching([kernel], calls=slowdown):
            return in_thread_of(conditions, lambda: run_guarded(kernel, case.inputs, case.scalars, byte, conditions))

    def judge(
        self,
        kernel: Kernel,
        cases: Iterable[Case],
        worst: float = 0,
        *,
        poisoned: bool = False,
        may_decline: bool = False,
    ) -> Finding:
        """Returns the first failure. If all cases pass, the finding's error is the greatest of theirs and `worst`.

        With `may_decline`, the kernel may leave a case to the baseline, as it could with a program's call.
        """
        for case in cases:
            flagged = kernel.with_flags(case.flags)
            shape = flagged.op.signature.shape_of(*case.inputs)
            if not kernel.supports(shape):
                return Unsupported(Outcome.LAUNCH_ERROR, f"the kernel does not support {shape}")
            pinned = kernel.contents.pinned
            launches = pinned.launches if pinned else 0
            try:
                outputs = self.run(flagged, case, poisoned=poisoned)
            except Declined as error:
                if may_decline or case.may_refuse:
                    continue
                return Unsupported(Outcome.LAUNCH_ERROR, f"on {case.name}, {error}")
            except KernelError:
                if case.may_refuse and not self.device.target.is_emulator:  # it raises where a GPU would be wrong
                    continue
                raise
            if pinned and pinned.launches == launches and case is self._typical:
                return Unsupported(Outcome.LAUNCH_ERROR, "the function did not launch the kernel with this config")
            verdict = case.judge(outputs)
            if verdict.fault:
                message = f"on {case.name}, {verdict.fault}"
                unwritten = unwritten_share(outputs) if verdict.error is None else 0
                if unwritten >= 0.005:
                    message += f"; {unwritten:.0%} of the output was not written"
                if unwritten:  # one of the kernel's threads may still write there
                    return Fatal(Outcome.WRONG, message, error=verdict.error)
                return Finding(Outcome.WRONG, message, error=verdict.error)
            worst = max(worst, verdict.error or 0)
            del case, outputs  # frees their memory before the next case is made
        return Finding(Outcome.OK, error=worst)

    @contextlib.contextmanager
    def watching(self, kernels: Sequence[Kernel], calls: int = 1) -> Iterator[Callable[[], None]]:
        """All code under test runs inside this, with time for `calls` calls. It yields a way to restart that time."""
        memory_limit = math.inf if any(kernel.is_baseline for kernel in kernels) else self._memory_limit
        allocated_before = self.device.memory_allocated()
        try:
            seconds = self._hang_s + calls * self._call_limit_s
            with self._watchdog.watching(seconds, memory_limit) as restart_timer, settings_kept():
                yield restart_timer
        except (RuntimeError, MemoryError) as error:
            if isinstance(error, MachineError) or not faults.lacks_memory(repr(error)):
                raise
            wanted = self.device.memory_allocated() - allocated_before + faults.bytes_asked(repr(error))
            if wanted > memory_limit:
                message = f"the kernel asked for more than its limit of {memory_limit / 2**30:.1f} GiB"
                raise KernelError(message) from error
            raise out_of_memory(self.device, error) from error
