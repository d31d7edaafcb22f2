"""`tuner serve`, and its clients `tuner submit` and `tuner jobs`."""

import json
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner.cli.options import Commands, Options, add_config, add_store, add_work, command, op_of, required_shapes, whole
from tuner.cli.output import plain, print_json, print_table
from tuner.formatting import job_detail, shape_text
from tuner.store.files import store_folder
from tuner.variants.errors import InputError
from tuner.variants.ops.catalog import is_file_name

if TYPE_CHECKING:
    from tuner.service.client import Client

DEFAULT_PORT = 8642


def add_to(commands: Commands) -> None:
    parser = command(
        commands, "serve", serve, "run the daemon: jobs, the schedule, the table and the pages", store=True
    )
    add_config(parser)
    parser.add_argument(
        "--port", type=whole(0, 65535), default=DEFAULT_PORT, metavar="P", help=f"default: {DEFAULT_PORT}; 0: any"
    )
    parser.add_argument("--host", default="127.0.0.1", help="default: loopback; any other needs TLS")
    parser.add_argument("--tls-cert", type=Path, metavar="FILE")
    parser.add_argument("--tls-key", type=Path, metavar="FILE")

    submitting = command(commands, "submit", submit, "queue a search on a daemon")
    add_work(submitting)
    submitting.add_argument("--device", choices=("auto", "cpu", "cuda"), help="default: the daemon's")
    submitting.add_argument("--wait", action="store_true", help="until it ends; exit 1 unless it is done")

    listing = command(commands, "jobs", jobs, "list a daemon's jobs, show one, or cancel it")
    listing.add_argument("id", type=whole(1, 10**18), nargs="?", metavar="ID")
    listing.add_argument("--cancel", action="store_true")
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
    store, tls = store_folder(options.store), (options.tls_cert, options.tls_key) if options.tls_cert else None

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
    request = {"op": op.name, "shapes": list(map(str, required_shapes(options, op)))}
    request |= {name: getattr(options, name) for name in ("dtype", "accuracy", "device", "trials", "budget")}
    client = _client(options)
    job, said = client("POST", "/v1/jobs", request), ""
    while options.wait and job["state"] in ("queued", "running"):
        if said != (said := f"job {job['id']} {job['state']} {job_detail(job)}"):
            print(plain(said), file=sys.stderr, flush=True)
        time.sleep(1)
        job = client("GET", f"/v1/jobs/{job['id']}")
    _print_job(job, options)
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


def _client(options: Options) -> "Client":
    from tuner.service.client import Client

    return Client(store_folder(options.store), options.url)


def _work(job: dict[str, Any]) -> str:
    request = job["request"]
    return " ".join(shape_text(key, request.get("op")) for key in request.get("shapes", ())) or job["kind"]


def _print_job(job: dict[str, Any], options: Options) -> None:
    if options.json:
        print_json(job)
        return
    print(plain(f"Job {job['id']} ({_work(job)}): {job['state']}. {job['error'] or job_detail(job)}".strip()))
    for each in (job["result"] or {}).get("results", ()):
        gain = each["baseline_us"] / each["time_us"]
        print(plain(f"  {shape_text(json.dumps(each['shape']), each.get('op'))}: {each['variant']}, {gain:.2f}× torch"))
