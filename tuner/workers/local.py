"""A pool of child processes, for work on this machine that needs no Ray. It needs a compiler only if it builds."""

import asyncio
import contextlib
import os
from collections.abc import Iterator, Sequence
from multiprocessing import reduction

from tuner.store.trials import Finding, Outcome
from tuner.variants.build.recipe import Recipe
from tuner.variants.errors import MachineError
from tuner.variants.load.devices import Device
from tuner.variants.load.host_limits import default_threads
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.op import Op
from tuner.workers.building import Built, build_at_once, builds_at_once, is_lost
from tuner.workers.child import Child, Died
from tuner.workers.device_kind import DeviceKind
from tuner.workers.device_worker import DeviceWorker, Order, Reply
from tuner.workers.pool import Pool, Worker
from tuner.workers.progress import Progress
from tuner.workers.tasks import side_by_side

# A built-in op holds functions that cannot be pickled, so it travels by name. A user's op travels as its source.
reduction.register(Op, lambda op: (get_op, (op.name, op.precision.name)))


@contextlib.contextmanager
def local_pool(devices: Sequence[Device], threads: int | None, progress: Progress) -> Iterator[Pool]:
    workers = [LocalWorker(device, threads or default_threads()) for device in devices]
    with contextlib.closing(LocalPool(workers, progress)) as pool:
        pool.complete(side_by_side(worker.start() for worker in workers))
        pool.claims |= {worker.description.device_kind: [] for worker in workers}
        yield pool


class LocalWorker(Worker):
    def __init__(self, device: Device, threads: int) -> None:
        self._device, self._threads = device, threads
        self._child: Child | None = None

    async def start(self) -> Child:
        variables = {}
        if (index := self._device.index) is not None:  # a worker takes the first GPU that it can see
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            variables["CUDA_VISIBLE_DEVICES"] = visible.split(",")[index] if visible else str(index)
        child = self._child = Child(variables)
        try:
            await child.call(DeviceWorker, type(self._device), self._threads)
            self.description = await child.call(DeviceWorker.describe)
        except Died as error:
            raise MachineError(f"a device worker did not start: {error}") from None
        return child

    async def answer(self, order: Order) -> Reply | Finding:
        try:
            reply: Reply = await (self._child or await self.start()).call(DeviceWorker.answer, order)
        except Died as error:
            cause = self.description.post_mortem.cause_of_death()
            return Finding(Outcome.LOST, str(error)) if is_lost(cause) else cause
        return reply

    def stop(self) -> None:
        if self._child:
            self._child.stop()
        self._child = None


class LocalPool(Pool):
    def __init__(self, workers: Sequence[Worker], progress: Progress) -> None:
        super().__init__(workers, progress)
        self._cores = builds_at_once()
        self._free_cores = asyncio.Semaphore(self._cores)
        self._idle_builders: list[Child] = []

    def cores(self, device_kind: DeviceKind) -> int:
        return self._cores

    async def compile(self, device_kind: DeviceKind, recipe: Recipe) -> Built:
        async with self._free_cores:
            builder = self._idle_builders.pop() if self._idle_builders else Child({})
            try:
                with self._reporting_wait("a build", for_lock=False):
                    built: Built = await builder.call(build_at_once, recipe)
            except BaseException as error:
                builder.stop()
                if isinstance(error, Died):
                    return Built(failure=Finding(Outcome.LOST, f"the build's worker went away: {error}"))
                raise
            self._idle_builders.append(builder)
            return built

    def close(self) -> None:
        for worker in self._workers:
            worker.stop()
        for builder in self._idle_builders:
            builder.stop()
        super().close()
