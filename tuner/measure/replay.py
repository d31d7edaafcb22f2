"""Checks and times the configs of a Triton kernel on a launch that a program made."""

import contextlib
import functools
import importlib
import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import torch

from tuner.measure import heats, timing
from tuner.measure.agreement import Agreement, Difference, Effect
from tuner.measure.checking import POISON, GuardedMemory, Misconduct
from tuner.measure.evaluator import Evaluator, TooBusy, unless_too_busy
from tuner.measure.failures import Disqualified, Unsupported, faults_as_findings
from tuner.measure.supervisor import MOST_SLOWDOWN
from tuner.measure.watchdog import Watchdog
from tuner.store.trials import Finding, Outcome
from tuner.variants.errors import InputError
from tuner.variants.load import archive
from tuner.variants.load.devices import Device
from tuner.variants.load.launches.packing import Unpacker
from tuner.variants.load.plans import PASSED_ON, wrapped
from tuner.variants.ops.custom.launch_op import ARGUMENTS_GONE, LaunchOp
from tuner.variants.spec.family import Params

GATE_RUNS = 2  # a config with a data race may agree only some of the time


class _Arguments:
    """A saved launch on the device. Its tensors lie in guarded memory, which each run first restores."""

    def __init__(self, op: LaunchOp, device: Device) -> None:
        if (saved := op.saved) is None:
            raise InputError(ARGUMENTS_GONE)
        triton, guards, self._views = importlib.import_module("triton"), GuardedMemory(), saved.views
        if saved.description.toolchain.split()[1] != triton.__version__:
            raise InputError(f"the command used {saved.description.toolchain}, and tuner has {triton.__version__}")
        # A kernel that makes its own descriptors asks for memory.
        triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=device.torch_device))
        self.before = [each.read().to(device.torch_device) for each in saved.storages]
        self.memory = [guards.copy(x, y.misalignment) for x, y in zip(self.before, saved.storages, strict=True)]
        self.agreement = Agreement(saved, op.scratch, self.before)
        # The element size of each storage that has only floating-point numbers, and no scratch. Other values in
        # indices, counters or locks could make a right kernel crash or hang.
        self.floats = {view.storage: view.dtype.itemsize for view in saved.views}
        for view in saved.views:
            if not view.dtype.is_floating_point or view.argument in op.scratch:
                self.floats.pop(view.storage, None)
        sys.path += [entry for entry in saved.module_path if entry not in sys.path]
        unpacker = Unpacker(saved.functions, [view.of(self.memory[view.storage]) for view in saved.views])
        try:
            self._kernel = Unpacker(saved.description.functions).function(0)
            self._named = {name: unpacker.unpack(packed) for name, packed in saved.arguments.items()}
            self._configs, (self._zeroed, self._reset_hook) = map(unpacker.unpack, (saved.configs, saved.resetting))
        except Exception as error:
            raise InputError(f"its launch does not load in another process: {type(error).__name__}: {error}") from error

    def restore(self, config: int, storages: Sequence[int], change: Callable[[], object] = lambda: None) -> None:
        """As Triton does before it times a config, this also applies `reset_to_zero`."""
        for number in storages:
            self.memory[number].copy_(self.before[number])
        change()
        for name in self._zeroed:
            if self._named.get(name) is not None:
                self._named[name].zero_()
        if self._reset_hook:
            self._reset_hook(self._named | self._configs[config][0], reset_only=True)

    def launch(self, config: int) -> None:
        settings, grid, hook = self._configs[config]
        named = self._named | settings
        if hook:
            hook(named | {"grid": grid, "warmup": False})
        self._kernel.run(**named, grid=grid, warmup=False)

    def changed(self) -> list[int]:
        return [number for number, x in enumerate(self.memory) if not torch.equal(x, self.before[number])]

    def overrun(self) -> str:
        """An argument whose guards have been written to, or an empty string."""
        return next((view.argument for view in self._views if not _is_guarded(self.memory[view.storage])), "")

    def nudge(self) -> None:
        """Flips some of the last three bits of every floating-point number. A second call undoes that."""
        for number, size in self.floats.items():
            lowest = self.memory[number][::size]
            flips = torch.arange(1, 8, dtype=torch.uint8, device=lowest.device).roll(number)  # so that a copy shows
            lowest ^= flips.repeat(len(lowest) // 7 + 1)[: len(lowest)]


class Replay(Evaluator):
    """It takes the same orders as any evaluator. A binary of None is the op's reference."""

    def _prepare(self, watchdog: Watchdog) -> None:
        assert isinstance(self.experiment.op, LaunchOp)
        self._op, self._watchdog = self.experiment.op, watchdog
        self._arguments = _Arguments(self._op, self._device)
        self._effects: dict[int, Effect] = {}  # of the configs that others are compared with
        self._quickest_s = math.inf

    @faults_as_findings
    def compare(self, binary: bytes | None, rivals: Sequence[bytes | None]) -> list[Difference]:
        """How a config differs from each of some others, which are known to run."""
        ours = self._effect(self._config_of(binary))
        return [self._arguments.agreement.compare(ours, self._effect_of_rival(each)) for each in rivals]

    def forget(self) -> None:
        """Gives the device's memory back to the program that is being recorded. No other order may follow."""
        del self._arguments, self._effects
        torch.cuda.empty_cache()

    @faults_as_findings
    def trial(self, binary: bytes | None, give_up_us: float = math.inf) -> Finding:
        if not (finding := self._checked(binary)).ok:
            return finding
        with self._timing([binary]) as ((call,), restart_timer):
            samples = unless_too_busy(lambda: timing.sample(self._clock, call, give_up_us, restart_timer))
        return samples if isinstance(samples, TooBusy) else replace(finding, samples_us=samples)

    @faults_as_findings
    def heats(self, binaries: Sequence[bytes | None], seconds: float) -> list[heats.Place] | TooBusy:
        with self._timing(binaries) as (calls, restart_timer):
            return unless_too_busy(lambda: heats.run_heats(self._clock, [[x] for x in calls], seconds, restart_timer))

    @faults_as_findings
    def gate(self, binary: bytes | None, hard_error: float | None = None) -> Finding:
        if self._op.description.index_of(self._params_of(binary)) is None:  # it is that of an earlier row
            return Unsupported(Outcome.LAUNCH_ERROR, "the kernel has no such config for this launch")
        findings = [self._checked(binary) for _ in range(GATE_RUNS)]
        worst = max(findings, key=lambda each: (not each.ok, each.error or 0))
        return replace(worst, residual=worst.error) if worst.ok else worst

    @faults_as_findings
    def race(
        self, binaries: Sequence[bytes | None], storage_order: int = 0, *, brief: bool = False, patched: bool = True
    ) -> list[timing.Samples] | Disqualified | TooBusy:
        with self._timing(binaries) as (calls, restart_timer):
            return unless_too_busy(lambda: timing.interleave(self._clock, calls, restart_timer, brief=brief))

    def _config_of(self, binary: bytes | None) -> int:
        config = self._op.description.index_of(self._params_of(binary))
        assert config is not None
        return config

    def _params_of(self, binary: bytes | None) -> Params:
        return self._op.reference if binary is None else archive.unpack(binary)[0]["params"]

    def _checked(self, binary: bytes | None) -> Finding:
        reference = self._effect_of_rival(None)
        difference = self._arguments.agreement.compare(self._effect(self._config_of(binary)), reference)
        if difference.message:
            return Finding(Outcome.WRONG, difference.message)
        return Finding(Outcome.OK, error=difference.error)

    def _effect_of_rival(self, binary: bytes | None) -> Effect:
        if (config := self._config_of(binary)) not in self._effects:
            self._effects = dict(list(self._effects.items())[:1])  # the first is asked for most
            self._effects[config] = self._effect(config)
        return self._effects[config]

    def _effect(self, config: int) -> Effect:
        arguments, memory = self._arguments, self._arguments.memory
        self._run(config)
        written = {number: memory[number].clone() for number in arguments.changed()}
        # An output that already held the right values shows only if it starts from others.
        self._run(config, arguments.nudge)
        arguments.nudge()
        outputs = [number for number in {*written, *arguments.changed()} if number in arguments.floats]
        if outputs:
            self._run(config, lambda: [memory[number].fill_(POISON) for number in outputs])
        return Effect(written, {number: memory[number].clone() for number in outputs})

    def _run(self, config: int, change: Callable[[], object] = lambda: None) -> None:
        with self._watching():
            start = time.perf_counter()
            self._arguments.restore(config, range(len(self._arguments.memory)), change)
            self._arguments.launch(config)
        self._quickest_s = min(self._quickest_s, time.perf_counter() - start)

    @contextlib.contextmanager
    def _timing(self, binaries: Sequence[bytes | None]) -> Iterator[tuple[list[timing.TimedCall], Callable[[], None]]]:
        """Yields a call of each config, and a way to restart the limit on time. The inputs start afresh in each."""
        arguments, calls, reference = self._arguments, list[timing.TimedCall](), self._effect_of_rival(None)
        for config in map(self._config_of, binaries):
            self._run(config)  # so that it is compiled and loaded
            restore = functools.partial(arguments.restore, config, list({*reference.written, *arguments.changed()}))
            calls.append(timing.Restoring(functools.partial(arguments.launch, config), restore))
        with self._undisturbed(), self._watching(calls=6 * len(calls)) as restart_timer:
            arguments.restore(config, range(len(arguments.memory)))
            yield calls, restart_timer

    @contextlib.contextmanager
    def _watching(self, calls: int = 1) -> Iterator[Callable[[], None]]:
        call_s = MOST_SLOWDOWN * self._quickest_s if math.isfinite(self._quickest_s) else 0
        with self._watchdog.watching(self.experiment.hang_s + calls * call_s, math.inf) as restart_timer:
            try:
                yield restart_timer
                self._device.synchronize()
            except PASSED_ON:
                raise
            except (Exception, SystemExit) as error:
                raise wrapped("kernel", error) from error
        if overrun := self._arguments.overrun():
            raise Misconduct(f"it writes outside the memory of '{overrun}'")


def _is_guarded(inside: torch.Tensor) -> bool:
    block, start = inside.new_empty(0).set_(inside.untyped_storage()), int(inside.storage_offset())
    return bool((torch.cat([block[:start], block[start + len(inside) :]]) == POISON).all())
