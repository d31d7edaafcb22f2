"""Spends a study's trials and time: propose, build ahead, check and time."""

import contextlib
import math
import time
from collections import deque
from typing import TYPE_CHECKING

from tuner.measure.evaluator import Evaluator
from tuner.search.cluster.tasks import Built, is_lost
from tuner.search.errors import SearchError
from tuner.search.sampling.proposer import Proposer
from tuner.search.sampling.space import Space
from tuner.search.sampling.transfer import priors_for
from tuner.search.study import Study
from tuner.store.trials import Finding, Outcome
from tuner.variants.errors import InputError
from tuner.variants.spec.family import Variant, has_binary

if TYPE_CHECKING:
    from tuner.search.cluster.pool import Pool, Ticket, Worker

CLEARLY_SLOW = 1.5  # times the best so far: one sample is enough
_FEWEST_FAILURES = 8  # builds that fail, with none that works, before the search gives up early


class Exploration:
    def __init__(self, study: Study, pool: "Pool") -> None:
        self._study, self._pool, request = study, pool, study.request
        self._rows = {variant: row for row, variant in enumerate(study.candidates)}
        space = Space.of([{"family": variant.family, **variant.params} for variant in study.candidates])
        starts = [self._rows[variant] for variant in study.starts()]
        self._proposer = Proposer(space, request.sampler, request.seed, starts, priors_for(study))
        for variant, trial in study.trials.items():
            self._proposer.recall(self._rows[variant], trial.finding.time_us)
        self._most = min(request.trials or len(study.candidates), len(study.candidates))
        self._deadline = math.inf
        # On the CPU, builds and proposals would disturb the timing, so they happen between rounds.
        self._takes_turns = study.target.platform == "cpu"
        self._building: dict[Ticket, Variant] = {}
        self._built: deque[tuple[Variant, Built]] = deque()
        self._running: dict[Ticket, tuple[Worker, Variant, Built]] = {}
        self._retried: set[Variant] = set()
        self._build_errors: list[str] = []
        self._any_built = any(map(has_binary, study.trials))

    def run(self) -> None:
        try:
            self._explore()
        except (InputError, SearchError):
            # The next shape needs these workers, and one that a trial has ended is replaced only by `finish`.
            self._drop_unstarted()
            for ticket, (worker, _, _) in self._running.items():
                with contextlib.suppress(InputError, SearchError):
                    self._pool.finish(worker, ticket)
            raise

    def _explore(self) -> None:
        study, pool = self._study, self._pool
        study.progress.exploring(study.shape, study.rig.fingerprint.name, study.reused, self._most)
        if study.reused >= self._most:
            return
        self._deadline = time.monotonic() + (study.request.budget_s or math.inf)
        while len(self._build_errors) < _FEWEST_FAILURES or self._any_built:
            if self._time_left() <= 0:
                self._drop_unstarted()
            else:
                self._propose()
                self._start_trials()
            if not (self._building or self._running):
                break
            wait_s = self._time_left() if self._building and self._time_left() < math.inf else None
            for ticket in pool.wait([*self._running, *self._building], wait_s and max(wait_s, 0.001)):
                self._finish(ticket)
        if self._build_errors and not self._any_built:
            raise SearchError(f"every build failed. The compiler said:\n{self._build_errors[0]}")

    def _time_left(self) -> float:
        """The budget always allows one trial."""
        return self._deadline - time.monotonic() if self._study.trials or self._running else math.inf

    def _under_way(self) -> int:
        return len(self._building) + len(self._built) + len(self._running)

    def _propose(self) -> None:
        study, pool = self._study, self._pool
        if self._takes_turns and self._under_way():
            return
        # Enough to keep every core and device busy. More would be proposed on less knowledge.
        devices, cores = len(pool.workers(study.rig)), pool.cores(study.rig)
        ahead = min(cores, 4 * devices) if self._takes_turns else devices + min(cores, 8 * devices)
        while self._under_way() < ahead and len(study.trials) + self._under_way() < self._most:
            row = self._proposer.ask()
            if row is None:
                break
            self._start_build(study.candidates[row])

    def _start_build(self, variant: Variant) -> None:
        self._building[self._pool.start_build(self._study.rig, variant)] = variant

    def _start_trials(self) -> None:
        if self._takes_turns and self._building:
            return
        study, busy = self._study, {worker for worker, _, _ in self._running.values()}
        for worker in self._pool.workers(study.rig):
            if self._built and worker not in busy:
                variant, built = self._built.popleft()
                ticket = self._pool.start(
                    worker, study.job, Evaluator.trial, built.binary, CLEARLY_SLOW * study.best_us()
                )
                self._running[ticket] = worker, variant, built

    def _drop_unstarted(self) -> None:
        for ticket in self._building:
            self._pool.cancel_build(ticket)
        self._building.clear()
        self._built.clear()

    def _finish(self, ticket: "Ticket") -> None:
        if ticket in self._running:
            worker, variant, built = self._running.pop(ticket)
            self._conclude(variant, self._pool.finish(worker, ticket), built)
            return
        variant, built = self._building.pop(ticket), self._pool.finish_build(ticket)
        if built.failure:
            self._conclude(variant, built.failure, built)
        else:
            self._any_built |= has_binary(variant)
            self._built.append((variant, built))

    def _conclude(self, variant: Variant, finding: Finding, built: Built) -> None:
        if is_lost(finding) and variant not in self._retried:
            self._retried.add(variant)
            self._start_build(variant)
            return
        if finding.outcome is Outcome.BUILD_ERROR:
            self._build_errors.append(finding.message)
        self._study.record(variant, finding, built.seconds)
        self._proposer.tell(self._rows[variant], finding.time_us)
