"""The daemon's jobs, as the pages show them."""

from collections.abc import Iterable
from pathlib import Path

from tuner.formatting import job_work
from tuner.service.pages.charts import grouped
from tuner.store.errors import StoreError
from tuner.store.jobs import Job, Jobs, State

MOST_WAITING, MOST_ENDED = 5, 10  # of the jobs that the overview lists


class Activity:
    """`night_work` says what a night tunes under the daemon's configuration."""

    def __init__(self, store: Path, night_work: str) -> None:
        self._night_work, self.problem = night_work, ""  # why the queue cannot be read
        try:
            unfinished, ended = Jobs(store).unfinished(), Jobs(store).latest(MOST_ENDED, ended=True)
        except StoreError as error:
            unfinished, ended, self.problem = [], [], str(error)
        self.running = [job for job in unfinished if job.state is State.RUNNING]
        waiting = [job for job in unfinished if job.state is State.QUEUED]
        self.next_up, self.waiting = waiting[:MOST_WAITING], len(waiting)
        self.ended = [job for job in unfinished if job.state is State.FAILED] + ended  # the first are damaged

    def work(self, job: Job) -> str:
        if job.kind != "nightly":
            return job_work(job.kind, job.request)
        if results := (job.result or {}).get("results"):
            ops = [(str(each.get("op")), str(each.get("dtype"))) for each in results]
            return f"nightly: {describe_ops(ops, results[0].get('accuracy'))}"
        is_to_come = job.state in (State.QUEUED, State.RUNNING)
        return f"nightly: {self._night_work}" if is_to_come and self._night_work else "nightly"


def describe_ops(ops: Iterable[tuple[str, str]], accuracy: object) -> str:
    """Names each op once, from pairs of an op and a dtype."""
    pairs_of = grouped(dict.fromkeys(ops), lambda pair: pair[0])
    ops_in = grouped(pairs_of, lambda op: " and ".join(dtype for _, dtype in pairs_of[op]))
    return "; ".join(f"{', '.join(names)} in {dtypes}" for dtypes, names in ops_in.items()) + f", {accuracy}"
