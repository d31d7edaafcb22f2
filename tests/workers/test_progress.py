"""How a wait for a cluster is shown on a terminal and in a job's row."""

import io

from rich import progress as bars
from rich.console import Console

from tests.support.parts import CHOLESKY, shape
from tuner.cli.progress import Live
from tuner.formatting import job_detail
from tuner.service.job import StoredProgress
from tuner.store.jobs import Jobs

WHY = "waiting for the cluster to grant one GPU: other jobs hold its 2 GPUs"


def test_a_terminal_keeps_the_reason_and_its_spinner_says_that_it_waits():
    screen = io.StringIO()
    with bars.Progress(console=Console(file=screen, width=200), auto_refresh=False) as bar:
        Live(bar).waiting(WHY)
        assert (screen.getvalue(), bar.tasks[0].description) == (f"tuner: {WHY}\n", "waiting for the cluster")


def test_a_jobs_row_keeps_its_shape_while_it_waits(store):
    store.mkdir()
    jobs = Jobs(store)
    jobs.create()
    jobs.add("nightly", {})
    number = jobs.claim().id
    progress = StoredProgress(jobs, number)
    with progress.study(CHOLESKY, shape("2x4")) as own:
        own.exploring(shape("2x4"), "H100", 3, 9)
        progress.waiting(WHY)
    job = jobs.get(number)
    assert job_detail(vars(job)) == f"cholesky in float32 at 2x4: 3 of up to 9 trials, {WHY}"
    assert job.progress == {
        "op": "cholesky",
        "dtype": "float32",
        "shape": "2x4",
        "device": "H100",
        "trials": 3,
        "most": 9,
        "doing": WHY,
    }
