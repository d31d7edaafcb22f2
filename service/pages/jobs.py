"""The daemon's jobs, as the pages show them."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tuner.formatting import job_detail, job_work
from tuner.store.errors import StoreError
from tuner.store.jobs import Job, Jobs, State

MOST_WAITING, MOST_ENDED = 5, 10  # of the jobs that the overview lists


@dataclass(frozen=True)
class JobView:
    job: Job
    work: str
    detail: str  # how far it has come, or how it ended


@dataclass(frozen=True)
class Activity:
    running: list[JobView]
    next_up: list[JobView]  # the first of the waiting jobs, in the order that they will run
    waiting: int
    ended: list[JobView]  # newest first
    problem: str = ""  # why the queue cannot be read


def activity_of(store: Path, night_work: str) -> Activity:
    """`night_work` says what a night tunes under the daemon's configuration."""
    queue = Jobs(store)
    try:
        unfinished, ended = queue.unfinished(), queue.latest_ended(MOST_ENDED)
    except StoreError as error:
        return Activity([], [], 0, [], str(error))
    running = [job for job in unfinished if job.state is State.RUNNING]
    waiting = [job for job in unfinished if job.state is State.QUEUED]
    damaged = [job for job in unfinished if job.state is State.FAILED]

    def views(jobs: Iterable[Job]) -> list[JobView]:
        return [JobView(job, _work(job, night_work), job_detail(vars(job))) for job in jobs]

    return Activity(views(running), views(waiting[:MOST_WAITING]), len(waiting), views([*damaged, *ended]))


def describe_ops(ops: Iterable[tuple[str, str]], accuracy: str) -> str:
    """Names each op once, from pairs of an op and a dtype."""
    dtypes_of: dict[str, list[str]] = {}
    for op, dtype in dict.fromkeys(ops):
        dtypes_of.setdefault(op, []).append(dtype)
    ops_in: dict[str, list[str]] = {}
    for op, dtypes in dtypes_of.items():
        ops_in.setdefault(" and ".join(dtypes), []).append(op)
    return "; ".join(f"{', '.join(names)} in {dtypes}" for dtypes, names in ops_in.items()) + f", {accuracy}"


def _work(job: Job, night_work: str) -> str:
    if job.kind != "nightly":
        return job_work(job.kind, job.request)
    if results := (job.result or {}).get("results"):
        ops = [(str(each.get("op")), str(each.get("dtype"))) for each in results]
        return f"nightly: {describe_ops(ops, str(results[0].get('accuracy')))}"
    is_to_come = job.state in (State.QUEUED, State.RUNNING)
    return f"nightly: {night_work}" if is_to_come and night_work else "nightly"
