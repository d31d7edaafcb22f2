"""Keeps a run's winners safe until it publishes them together as one release."""

import contextlib

from tuner.formatting import first_line, shape_text
from tuner.search.request import Report, Result, Settings
from tuner.search.study import Study
from tuner.search.wrong_kernels import WrongKernels
from tuner.store.errors import StoreError
from tuner.store.finals import FinalsLog, Finished
from tuner.store.releases import Releases
from tuner.store.table import Key, Row
from tuner.store.undecided import UndecidedLog
from tuner.workers.progress import Progress
from tuner.workers.tasks import uninterrupted


class Winners:
    def __init__(self, settings: Settings, report: Report) -> None:
        """The report is told of each release, and of each row that is withdrawn."""
        store, self._report = settings.store, report
        self._releases, self._log, self._undecided = Releases(store), FinalsLog(store), UndecidedLog(store)
        self._limits = (settings.trials, settings.budget_s, bool(settings.total_s), settings.sampler, settings.seed)
        self._finished: set[Key] = set()
        self._waiting: dict[Key, Row] = {}
        self._raced_against: dict[Key, Row | None] = {}  # what was published under each key when its race began

    def published(self) -> dict[Key, Row]:
        return {row.key: row for row in self._releases.current().rows}

    def rows(self) -> list[Row]:
        """The table as it would be if the winners so far were published."""
        return list((self.published() | self._waiting).values())

    def keep(self, study: Study, result: Result, raced_against: Row | None) -> None:
        rival = _digest_of_first(study.serving(self.rows()))
        self._log.add(Finished(result.row, result.changed, False, study.basis(self._limits), rival))
        self._add(result, raced_against)

    def resume(self, study: Study) -> Result | None:
        """Takes over the shape's winner from a run with the same limits that was cut off, if nothing has changed."""
        finished = self._log.find(study.key, study.basis(self._limits)) if study.settings.publish else None
        if finished is None or finished.noisy:
            return None
        if _digest_of_first(study.serving(self.rows())) not in (finished.rival, _digest_of_first([finished.row])):
            return None
        own_row = self.published().get(study.key)
        result = study.result(finished.row, finished.changed and finished.row != own_row, {})
        self._add(result, own_row)
        return result

    def withdraw(self, wrong: WrongKernels, progress: Progress) -> None:
        """Removes rows in a release of its own, at once. A rollback of the winners then does not bring them back."""
        published, waiting = wrong.among(self.published().values()), wrong.among(self._waiting.values())
        if published:
            with uninterrupted():
                self._report.release = self._releases.withdraw(list(published)) or self._report.release
        for row in waiting:
            del self._waiting[row.key]
        for row, cause in (published | waiting).items():
            if row.key not in self._waiting:
                self._finished.discard(row.key)
                self._log.forget([row.key])
                self._undecided.add(row.key, "its kernel was shown to be wrong")
            where = f"{row.op} in {row.dtype} at {shape_text(row.shape, row.op)} on {row.device_name}"
            said = f"the row of {where} is withdrawn, because {row.variant} fails {first_line(cause)}"
            self._report.withdrawn.append(said)
            progress.warn(said)

    def publish(self, progress: Progress) -> int | None:
        """Returns the new release's number, or None if no row changed.

        A row that another search has published meanwhile was not in this one's race, so it is not replaced.
        """
        with contextlib.suppress(StoreError):  # the table does not depend on the trial log
            self._undecided.forget(self._finished)
        if not self._waiting:
            return None
        with uninterrupted():
            published = self.published()
            rows = [row for key, row in self._waiting.items() if published.get(key) in (None, self._raced_against[key])]
            if overtaken := len(self._waiting) - len(rows):
                progress.warn(f"{overtaken} of the rows changed while this search ran, and are left as they are")
            release = self._releases.publish(rows) if rows else None
        self._report.release = release or self._report.release
        return release

    def forget_finished(self) -> None:
        """Ends a run that was not cut off, so that the next one races its shapes again."""
        self._log.forget(self._finished)

    def _add(self, result: Result, raced_against: Row | None) -> None:
        self._finished.add(key := result.row.key)
        if result.changed:
            self._waiting[key], self._raced_against[key] = result.row, raced_against


def _digest_of_first(serving: list[Row]) -> str:
    """The digest of the binary that a call would run. It is empty if the call would run the baseline."""
    return (serving[0].binary_sha256 or "") if serving else ""
