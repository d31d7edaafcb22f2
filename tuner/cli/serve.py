"""`tuner serve`, and its clients `tuner submit` and `tuner jobs`."""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tuner.cli.options import Commands, Options, add_config, add_store, add_work, command, op_of, shapes_to_tune, whole
from tuner.cli.outcomes import UNDECIDED
from tuner.cli.output import plain, print_json, print_table
from tuner.formatting import job_detail, job_work, shape_text
from tuner.store.files import store_folder
from tuner.variants.errors import InputError
from tuner.variants.ops.catalog import is_file_name

DEFAULT_PORT = 8642


def add_to(commands: Commands) -> None:
    summary = "run the daemon, which runs jobs and the schedule, and serves the table and the pages"
    parser = command(commands, "serve", serve, summary, ["tuner serve --config tuner.toml --port 8642"], store=True)
    add_config(parser)
    parser.add_argument(
        "--port",
        type=whole(0, 65535),
        default=DEFAULT_PORT,
        metavar="P",
        help=f"default: {DEFAULT_PORT}; 0 picks a free port",
    )
    parser.add_argument(
        "--host", default="127.0.0.1", help="the address to listen on; any but loopback, the default, needs TLS"
    )
    parser.add_argument("--tls-cert", type=Path, metavar="FILE", help="the certificate for TLS")
    parser.add_argument("--tls-key", type=Path, metavar="FILE", help="the certificate's private key")

    submitting = command(
        commands, "submit", submit, "queue a search on a daemon", ["tuner submit --shape 8x2048 --budget 5m --wait"]
    )
    add_work(submitting)
    submitting.add_argument("--device", choices=("auto", "cpu", "cuda"), help="default: the daemon's")
    submitting.add_argument(
        "--wait", action="store_true", help="wait for the job to end, and exit 1 unless it succeeds"
    )

    listing = command(
        commands, "jobs", jobs, "list a daemon's jobs, show one, or cancel it", ["tuner jobs", "tuner jobs 12 --cancel"]
    )
    listing.add_argument("id", type=whole(1, 10**18), nargs="?", metavar="ID", help="show only this job")
    listing.add_argument("--cancel", action="store_true", help="cancel that job")
    for each in (submitting, listing):
        add_store(each)
        each.add_argument("--url", help="default: $TUNER_URL, or else the store's daemon; the token is $TUNER_TOKEN")


def serve(options: Options) -> None:
    from tuner.service.config_file import config_path

    try:
        from tuner.service import daemon
    except ModuleNotFoundError as error:
        raise InputError(f'tuner serve needs {error.name}: install this package with its "service" extra') from None
    if bool(options.tls_cert) != bool(options.tls_key):
        raise InputError("--tls-cert and --tls-key go together")
    store = store_folder(options.store)
    tls = (options.tls_cert, options.tls_key) if options.tls_cert else None

    def announce(url: str, notes: list[str]) -> None:
        print("\n  ".join([f"Serving {store} at {url}", *notes]), file=sys.stderr, flush=True)
        if options.json:
            print_json({"url": url})
            sys.stdout.flush()

    daemon.serve(store, config_path(options.config, store), options.host, options.port, tls, announce)


def submit(options: Options) -> int:
    if is_file_name(options.op or ""):
        raise InputError("a daemon runs no file that it is sent: name the op file in its configuration instead")
    op = op_of(options)
    request = {"op": op.name, "dtype": op.precision.name, "shapes": list(map(str, shapes_to_tune(options, op)))}
    request |= {name: getattr(options, name) for name in ("accuracy", "device", "trials", "budget")}
    client = _client(options)
    job, last_status = client("POST", "/v1/jobs", request), ""
    while options.wait and job["state"] in ("queued", "running"):
        status = f"job {job['id']} {job['state']} {job_detail(job)}"
        if status != last_status:
            print(plain(status), file=sys.stderr, flush=True)
            last_status = status
        time.sleep(1)
        job = client("GET", f"/v1/jobs/{job['id']}")
    _print_job(job, options)
    if options.wait and job["state"] == "done" and (job["result"] or {}).get("undecided"):
        return UNDECIDED
    return int(options.wait and job["state"] != "done")


def jobs(options: Options) -> None:
    if options.cancel and not options.id:
        raise InputError("--cancel needs a job's id")
    client = _client(options)
    if options.id:
        _print_job(client("DELETE" if options.cancel else "GET", f"/v1/jobs/{options.id}"), options)
        return
    found = client("GET", "/v1/jobs")
    if options.json:
        print_json(found)
    elif found["jobs"]:
        rows = ((job["id"], job["created"], _work(job), job["state"], job_detail(job)) for job in found["jobs"])
        print_table((">id", "created", "work", "state", ""), rows)
    else:
        print("There are no jobs.")


def _client(options: Options) -> Callable[..., Any]:
    from tuner.service.client import Client  # urllib3 is slow to import

    return Client(store_folder(options.store), options.url)


def _work(job: dict[str, Any]) -> str:
    return job_work(job["kind"], job["request"])


def _print_job(job: dict[str, Any], options: Options) -> None:
    if options.json:
        print_json(job)
        return
    print(plain(f"Job {job['id']} ({_work(job)}): {job['state']}. {job['error'] or job_detail(job)}".strip()))
    for each in (job["result"] or {}).get("results", ()):
        speedup = each["baseline_us"] / each["time_us"]
        shape = shape_text(each["shape"], each.get("op"))
        print(plain(f"  {shape}: {each['variant']}, {speedup:.2f}× torch"))
