"""Keeps the Triton launches that a recorded program saves, answers its questions, and makes ops of them."""

import contextlib
import json
import os
import tempfile
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tuner.measure.experiment import Experiment
from tuner.measure.preflight import one_of_each_kind, require_fit
from tuner.measure.replay import Replay
from tuner.program.launches import ANSWER, OWNER, POLL_S, QUESTION
from tuner.search.request import Settings
from tuner.search.voting import known_failures, vote
from tuner.store.trials import TrialLog
from tuner.variants.errors import InputError, MachineError
from tuner.variants.load.devices import open_device
from tuner.variants.load.launches.saved import LAUNCH, SavedLaunch, read_launch
from tuner.variants.ops.custom.launch_op import LaunchOp, launch_op
from tuner.workers.errors import WorkError
from tuner.workers.lease import Lease
from tuner.workers.local import local_pool
from tuner.workers.pool import Pool
from tuner.workers.progress import Progress
from tuner.workers.ray import cleanup
from tuner.workers.ray.session import environment


@contextlib.contextmanager
def kept_launches(settings: Settings, scratch: Sequence[str], progress: Progress) -> Iterator["Launches"]:
    """Only this user can enter the folder. It is deleted at the end, even if this process is killed."""
    folder = tempfile.mkdtemp(prefix="tuner-launches-")
    with cleanup.watching(folder), contextlib.ExitStack() as stack:
        yield Launches(Path(folder), settings, scratch, progress, stack)


class Launches:
    def __init__(
        self, folder: Path, settings: Settings, scratch: Sequence[str], progress: Progress, stack: contextlib.ExitStack
    ) -> None:
        """Each of `scratch` is the name of an argument, alone or after its kernel's name and a dot."""
        self.folder, self._settings, self._progress, self._stack = folder, settings, progress, stack
        self._scratch = {text: text.strip().rpartition(".")[::2] for text in scratch}
        self._unused_scratch = set(scratch)
        self._ops: dict[Path, LaunchOp] = {}  # as of the last vote on each
        self._pools: dict[str, Pool] = {}  # by the name of the device

    @contextlib.contextmanager
    def answering(self) -> Iterator[None]:
        """Answers the program's questions until the block ends."""
        (self.folder / OWNER).write_text(str(os.getpid()))
        has_ended = threading.Event()
        thread = threading.Thread(target=self._answer_until, args=(has_ended,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            has_ended.set()
        thread.join()

    def ops(self) -> list[LaunchOp]:
        """Call it once the program has ended. A launch that is not the one that was voted on gets a vote too."""
        with contextlib.ExitStack() as pools:
            ops = [self._op_of(path, pools) for path in sorted(self.folder.glob(f"*{LAUNCH}"))]
        for text in sorted(self._unused_scratch):
            self._progress.warn(f"--scratch {text} names no tensor of any Triton kernel that was recorded")
        return ops

    def _answer_until(self, has_ended: threading.Event) -> None:
        with contextlib.ExitStack() as pools:
            while not has_ended.wait(POLL_S):
                for question in self.folder.glob(f"*{QUESTION}"):
                    params = None
                    try:
                        op = self._op_of(question.with_suffix(LAUNCH), pools)
                        if (params := op.reference if op.reference_runs else None) is None:
                            self._progress.warn(f"Triton's own tuner chooses for {op.name} meanwhile: {op.dispute}")
                    except Exception as error:  # noqa: BLE001 (the program is waiting, whatever has gone wrong)
                        self._progress.warn(f"{question.stem} could not be checked: {error!r}")
                    question.write_text(json.dumps(params))
                    question.replace(question.with_suffix(ANSWER))

    def _op_of(self, path: Path, pools: contextlib.ExitStack) -> LaunchOp:
        saved, earlier = read_launch(path), self._ops.get(path)
        if earlier and earlier.saved and earlier.saved.cost == saved.cost:
            return earlier
        op = launch_op(saved.description, saved, self._scratch_of(saved))
        self._progress.note(f"comparing configs of {op.name} at {op.shape}")
        try:
            pool = self._pools.get(saved.device_name) or self._open_pool(saved, pools)
            (kind,) = pool.device_kinds()
            require_fit(op, [op.shape], saved.device_name, kind.memory)
            failures = known_failures(op, kind, TrialLog(self._settings.store)) | dict(
                earlier.failures if earlier else {}
            )
            op = replace(op, failures={each: failures[each] for each in op.family.variants() if each in failures})
            with Lease(pool, kind, Experiment(op, op.shape, "strict", self._settings.hang_s)) as lease:
                op = pool.complete(vote(op, kind, lease))
                if saved.device == "cuda":
                    pool.complete(lease.run(Replay.forget))
        except (InputError, MachineError, WorkError) as error:
            return replace(op, dispute=str(error))  # not kept, since the program's end may free the device
        self._ops[path] = op
        return op

    def _scratch_of(self, saved: SavedLaunch) -> frozenset[str]:
        name, tensors = saved.description.name, {view.argument for view in saved.views}
        applying = {
            text: argument
            for text, (kernel, argument) in self._scratch.items()
            if argument in tensors and kernel.lower() in ("", name, name.partition(".")[2])
        }
        self._unused_scratch -= applying.keys()
        return frozenset(applying.values())

    def _open_pool(self, saved: SavedLaunch, pools: contextlib.ExitStack) -> Pool:
        self._stack.enter_context(environment(saved.variables))  # for these workers, and for those of the search
        devices = one_of_each_kind(type(open_device(saved.device)))
        if not (alike := [device for device in devices if device.name == saved.device_name]):
            raise InputError(f"it ran on {saved.device_name}, which tuner does not see")
        pool = self._pools[saved.device_name] = pools.enter_context(local_pool(alike[:1], None, self._progress))
        pools.callback(self._pools.pop, saved.device_name)
        return pool
