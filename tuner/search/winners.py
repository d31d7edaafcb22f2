"""Tunes each shape that it is given, keeps the winners safe, and publishes them together as one release."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tuner.formatting import first_line, shape_text
from tuner.search.errors import SearchError, UndecidedError
from tuner.search.finals import Finals, HardErrors
from tuner.search.request import Progress, Request, Result
from tuner.search.sampling.transfer import nearby_winners
from tuner.search.study import Study
from tuner.search.wrong_kernels import WrongKernels
from tuner.store.errors import StoreError
from tuner.store.finals import FinalsLog, Finished
from tuner.store.releases import Releases
from tuner.store.table import Key, Row
from tuner.store.undecided import UndecidedLog
from tuner.variants.errors import InputError
from tuner.variants.load.archive import has_op_file
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape
from tuner.workers.lease import Lease
from tuner.workers.ray_session import uninterrupted

if TYPE_CHECKING:
    from tuner.search.device_kind import DeviceKind
    from tuner.workers.pool import Pool


class Winners:
    def __init__(self, store: Path, resume_key: str) -> None:
        """If a run with the same `resume_key` was cut off, this one takes over the shapes that it had finished."""
        self._releases, self._log, self._resume_key = Releases(store), FinalsLog(store), resume_key
        self._finished: list[Key] = []
        self._rows: dict[Key, Row] = {}  # those waiting to be published
        self._replaced: dict[Key, Row | None] = {}  # what was published under each key when its race began
        self._hard_errors: HardErrors = {}
        self._undecided = UndecidedLog(store)
        self._withdrawn_in: int | None = None  # the latest release that removed a row
        self.withdrawn: list[str] = []  # says which rows were removed, and why

    def tune(
        self, pool: "Pool", request: Request, shape: Shape, device_kind: "DeviceKind", progress: Progress
    ) -> Result:
        """Explores one shape and runs its finals. The winner is logged at once, so that it survives a crash.

        It raises UndecidedError if the machine is too busy.
        """
        study = Study(request, shape, device_kind, progress, self._releases.note(self._releases.current()).holds)
        published = self._published()
        _require_same_op(published.get(study.key), request.op, shape)
        serving = study.serving([*(published | self._rows).values()])
        finished = self._log.find(study.key, study.basis(self._resume_key)) if request.publish else None
        slowdowns: Mapping[str, float] = {}
        if (
            finished
            and not finished.noisy
            and _incumbent_digest(serving) in (finished.rival, _incumbent_digest([finished.row]))
        ):
            progress.exploring(shape, device_kind.fingerprint.name, study.reused, study.reused)
            progress.note("was already finished by an earlier run that was cut off")
            row = finished.row
            changed = finished.changed and row != published.get(study.key)
        else:
            with self._settling(study) as wrong, Lease(pool, device_kind, study.experiment) as lease:
                from tuner.search.exploration import Exploration  # Optuna is slow to import

                Exploration(study, lease, nearby_winners(study, self.rows())).run()
                published = self._published()
                rows = published | self._rows
                serving = study.serving([*rows.values()])
                finals = Finals(study, lease, rows.get(study.key), serving, self._hard_errors, wrong)
                row, changed, slowdowns = finals.run()
            if request.publish:
                serving = study.serving(self.rows())
                self._log.add(Finished(row, changed, False, study.basis(self._resume_key), _incumbent_digest(serving)))
        if request.publish:
            self._finished.append(study.key)
        if changed and request.publish:
            self._replaced[study.key], self._rows[study.key] = published.get(study.key), row
        failed = sum(not trial.finding.ok for trial in study.trials.values())
        return Result(shape, row, changed, len(study.trials) - study.reused, study.reused, failed, slowdowns)

    @contextlib.contextmanager
    def _settling(self, study: Study) -> Iterator[WrongKernels]:
        """However the study ends, the kernels that it has shown to be wrong stop serving."""
        wrong = WrongKernels(study)
        try:
            yield wrong
        except UndecidedError as error:
            if study.request.publish:
                self._undecided.add(study.key, str(error))
            raise
        except (InputError, SearchError):
            self._undecided.forget([study.key])  # or else every night would fail on it
            raise
        finally:
            if study.request.publish:
                self._withdraw(wrong, study.progress)

    def _withdraw(self, wrong: WrongKernels, progress: Progress) -> None:
        """Removes rows in a release of its own, at once. A rollback of the winners then does not bring them back."""
        published, waiting = wrong.among(self._published().values()), wrong.among(self._rows.values())
        if published:
            with uninterrupted():
                self._withdrawn_in = self._releases.withdraw(list(published)) or self._withdrawn_in
        for row in waiting:
            del self._rows[row.key]
        for row, cause in (published | waiting).items():
            if row.key not in self._rows:
                self._finished = [key for key in self._finished if key != row.key]
                self._log.forget([row.key])
                self._undecided.add(row.key, "its kernel was shown to be wrong")
            where = f"{row.op} in {row.dtype} at {shape_text(row.shape, row.op)} on {row.device_name}"
            self.withdrawn.append(f"the row of {where} is withdrawn, because {row.variant} fails {first_line(cause)}")
            progress.warn(self.withdrawn[-1])

    def rows(self) -> list[Row]:
        """The table as it would be if the winners so far were published."""
        return list((self._published() | self._rows).values())

    def publish(self, progress: Progress) -> int | None:
        """Ends a run that was not cut off. It returns the new release's number, or None if no row changed."""
        release = self._release(progress)
        self._log.forget(self._finished)
        return release or self._withdrawn_in

    @contextlib.contextmanager
    def published_if_cut_off(self, progress: Progress) -> Iterator[None]:
        """If the block raises or is interrupted, the shapes that had finished are still published."""
        try:
            yield
        except BaseException:
            try:
                if (release := self._release(progress)) is not None:
                    progress.warn(f"the shapes that had finished are in release {release}")
            except StoreError as error:
                progress.warn(f"the shapes that had finished will be published by the next run: {error}")
            raise

    def _release(self, progress: Progress) -> int | None:
        """A row that another search has published meanwhile was not in this one's race, so it is not replaced."""
        with contextlib.suppress(StoreError):  # the table does not depend on the trial log
            self._undecided.forget(self._finished)
        if not self._rows:
            return None
        with uninterrupted():
            published = self._published()
            rows = [row for key, row in self._rows.items() if published.get(key) in (None, self._replaced[key])]
            if overtaken := len(self._rows) - len(rows):
                progress.warn(f"{overtaken} of the rows changed while this search ran, and are left as they are")
            release = self._releases.publish(rows) if rows else None
            self._rows.clear()
        return release

    def _published(self) -> dict[Key, Row]:
        return {row.key: row for row in self._releases.current().rows}


def _require_same_op(row: Row | None, op: Op, shape: Shape) -> None:
    """A user's op may have the name and the axes of a built-in op. Neither may replace a row of the other."""
    if row and has_op_file(row.binary) == op.is_built_in:
        owner = "an op file" if op.is_built_in else "the built-in op"
        raise InputError(f"the row for {op.name} at {shape} belongs to {owner} of that name: use another --store")


def _incumbent_digest(serving: list[Row]) -> str:
    """The digest of the binary that a call would run. It is empty if the call would run the baseline."""
    if not serving:
        return ""
    return serving[0].binary_sha256 or ""
