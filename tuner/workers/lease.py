"""Gives a study devices to itself.

No two studies share a device worker. It keeps the inputs of only one, and a kernel that crashed it would fail the other
study's call too. Devices that no study needs are lent to those that are exploring.
"""

import time
from collections.abc import Collection
from typing import TYPE_CHECKING, Self, TypeVar

from tuner.measure.experiment import Experiment
from tuner.search.device_kind import DeviceKind
from tuner.search.errors import SearchError
from tuner.store.trials import Finding
from tuner.variants.errors import InputError
from tuner.workers.build_task import is_lost
from tuner.workers.calls import MakeInputs, WorkerCall

if TYPE_CHECKING:
    from tuner.workers.pool import Pool
    from tuner.workers.supply import Worker

R = TypeVar("R")


class Lease:
    """A context manager. It takes its first device when it needs one, and returns them all at the end."""

    def __init__(self, pool: "Pool", device_kind: DeviceKind, experiment: Experiment) -> None:
        self.pool, self._device_kind, self._experiment = pool, device_kind, experiment
        self._all_leases: list[Lease] = pool.leases[device_kind]
        self.held: list[Worker] = []
        self.wanted = 1  # how many devices the study could keep busy
        self.waited_s = 0.0  # for a cluster that had no device for it

    def __enter__(self) -> Self:
        self._all_leases.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._all_leases.remove(self)

    def workers(self, busy: Collection["Worker"] = ()) -> list["Worker"]:
        """The study's fair share of the devices, as far as they are free. It returns any extra that is not `busy`."""
        while True:
            start = time.monotonic()
            living = self.pool.await_workers(self._device_kind)
            self.waited_s += time.monotonic() - start
            share = self._share(len(living))
            self.held = [worker for worker in self.held if worker in living]
            for worker in self.held[share:]:
                if worker not in busy:
                    self.held.remove(worker)
            taken = {worker for lease in self._all_leases for worker in lease.held}
            free = [worker for worker in living if worker not in taken]
            if added := free[: max(share - len(self.held), 0)]:
                self.held += added
                self._make_inputs(added)
            elif self.held:
                return list(self.held)
            else:
                self.pool.turns.pause()

    def run(self, call: WorkerCall[R]) -> R | Finding:
        """Runs the call on one device, and again if the worker is lost. The study's other devices are returned."""
        self.wanted = 1
        return self.pool.run_on(lambda: self.workers()[0], self._device_kind, self._experiment, call)

    def _share(self, devices: int) -> int:
        """Each study gets one, and the rest are dealt out in rounds to those that want more."""
        shares, spare = dict.fromkeys(self._all_leases, 1), devices - len(self._all_leases)
        while spare > 0 and (wanting := [lease for lease in shares if shares[lease] < lease.wanted][:spare]):
            for lease in wanting:
                shares[lease] += 1
            spare -= len(wanting)
        return shares[self]

    def _make_inputs(self, workers: list["Worker"]) -> None:
        """This is a call of its own, so that no trial pays for the inputs or is blamed for them."""
        errors: list[Exception] = []
        # Every call is finished before an error is raised, because only `finish` replaces a worker that has died.
        for started in [self.pool.start(worker, self._experiment, MakeInputs()) for worker in workers]:
            try:
                failure = self.pool.finish(started)
                if failure and not is_lost(failure):
                    raise SearchError(f"the inputs for {self._experiment.shape} could not be made: {failure.message}")
            except (InputError, SearchError) as error:
                errors.append(error)
        if errors:
            raise errors[0]
