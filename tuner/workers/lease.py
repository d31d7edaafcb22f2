"""Gives an experiment devices to itself, and runs kernels on them.

No two experiments share a worker. It keeps the inputs of only one, and a kernel that crashed it would fail the other's
order too. Devices that no lease needs are lent to those that want more than one.
"""

import asyncio
import itertools
import time
from collections.abc import Callable, Collection
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from tuner.measure.evaluator import Evaluator, TooBusy
from tuner.measure.experiment import Experiment
from tuner.measure.promotion import MOST_RACES
from tuner.measure.replay import Replay
from tuner.store.trials import Finding
from tuner.workers.building import is_lost
from tuner.workers.device_kind import DeviceKind
from tuner.workers.device_worker import Order, make_inputs
from tuner.workers.errors import UndecidedError, WorkError
from tuner.workers.pool import Pool, Worker
from tuner.workers.tasks import side_by_side

P = ParamSpec("P")
R = TypeVar("R")
Method = Callable[Concatenate[Any, P], R | Finding]  # such as `Evaluator.gate`

_UNTIMED: set[object] = {make_inputs, Evaluator.gate, Evaluator.check_at, Evaluator.check_range}
_UNTIMED |= {Replay.compare, Replay.forget}
_PAUSE_S = 0.05  # between two looks for a device that another lease has returned


class Lease:
    """A context manager. It takes its first device when it needs one, and returns them all at the end."""

    def __init__(self, pool: Pool, device_kind: DeviceKind, experiment: Experiment) -> None:
        self.pool, self._device_kind, self._experiment = pool, device_kind, experiment
        self._claims = pool.claims[device_kind]
        self.held: list[Worker] = []
        self.wanted = 1
        self.waited_s = 0.0  # for a cluster that had no device for it

    def __enter__(self) -> Self:
        self._claims.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._claims.remove(self)

    async def run(self, method: Method[P, R], *arguments: P.args, **options: P.kwargs) -> R | Finding:
        """Runs the method on one device, and again if the worker is lost. The lease's other devices are returned."""
        self.wanted = 1
        for _ in range(max(len(self.pool.workers(self._device_kind)), 1) + 1):
            await self._take_share()
            if not is_lost(result := await self.run_on(self.held[0], method, *arguments, **options)):
                break
        return result

    async def run_when_quiet(self, method: Method[P, R], *arguments: P.args, **options: P.kwargs) -> R | Finding:
        """Tries again if the machine is too busy to time, and raises UndecidedError if it stays so."""
        for _ in range(MOST_RACES):
            if not isinstance(result := await self.run(method, *arguments, **options), TooBusy):
                return result
            why = result.message
        raise UndecidedError(why)

    async def run_on(
        self, worker: Worker, method: Method[P, R], *arguments: P.args, **options: P.kwargs
    ) -> R | Finding:
        """If the worker died instead of answering, this returns a Finding that says why.

        What times nothing takes no lock, unless another worker of the pool may be timing on the same physical device,
        as when two nodes of a cluster are on one machine.
        """
        identities = [each.description.identity for each in self.pool.all_workers()]
        takes_lock = method not in _UNTIMED or identities.count(worker.description.identity) > 1
        order = Order(self._experiment, method, arguments, options, takes_lock)
        result: R | Finding = await self.pool.run(worker, order)
        return result

    async def workers(self, busy: Collection[Worker] = ()) -> list[Worker]:
        """The lease's fair share of the devices, as far as they are free. It returns any extra that is not `busy`.

        Each has made its inputs in an order of its own, so that no trial pays for them or is blamed for them.
        """
        while added := await self._take_share(busy):
            for failure in await side_by_side(self.run_on(worker, make_inputs) for worker in added):
                if failure and not is_lost(failure):
                    raise WorkError(f"the inputs for {self._experiment.shape} could not be made: {failure.message}")
        return list(self.held)

    async def _take_share(self, busy: Collection[Worker] = ()) -> list[Worker]:
        """Waits until a device is held, and returns those that are newly held."""
        while True:
            start = time.monotonic()
            living = await self.pool.await_workers(self._device_kind)
            self.waited_s += time.monotonic() - start
            share, held = self._share(len(living)), [worker for worker in self.held if worker in living]
            self.held = held[:share] + [worker for worker in held[share:] if worker in busy]
            taken = {worker for claim in self._claims for worker in claim.held}
            added = [worker for worker in living if worker not in taken][: max(share - len(self.held), 0)]
            self.held += added
            if self.held:
                return added
            await asyncio.sleep(_PAUSE_S)

    def _share(self, devices: int) -> int:
        """Each lease gets one, and the rest are dealt out in rounds to those that want more."""
        dealt = (claim for held in range(1, devices) for claim in self._claims if held < claim.wanted)
        return 1 + list(itertools.islice(dealt, max(devices - len(self._claims), 0))).count(self)
