"""`tuner serve`, its clients `tuner submit` and `tuner jobs`, and `tuner report`, which writes its pages."""

import sys
import time
from typing import Any

from tuner.cli.options import Options
from tuner.cli.output import UNDECIDED, log, outside_store, print_json, print_table, say, warn
from tuner.cli.reading import op_of, shapes_to_tune
from tuner.formatting import job_detail, job_work, shape_text
from tuner.service.client import Client
from tuner.store.files import store_folder
from tuner.variants.errors import InputError
from tuner.variants.ops.catalog import is_file_name


def report(options: Options) -> None:
    from tuner.service.pages import write_report

    write_report(store_folder(options.store), outside_store(options.file, options.store))
    if options.file.suffix.lower() not in ("", ".html", ".htm"):
        warn(f"{options.file} holds HTML, whatever its name says")
    if options.json:
        print_json(file=str(options.file.absolute()))
    else:
        print(f"Wrote {options.file.absolute()}")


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
        log("\n  ".join([f"Serving {store} at {url}", *notes]))
        if options.json:
            print_json(url=url)
            sys.stdout.flush()

    daemon.serve(store, config_path(options.config, store), options.host, options.port, tls, announce)


def submit(options: Options) -> int:
    if is_file_name(options.op or ""):
        raise InputError("a daemon runs no file that it is sent: name the op file in its configuration instead")
    op = op_of(options)
    request = {"op": op.name, "dtype": op.precision.name, "shapes": list(map(str, shapes_to_tune(options, op)))}
    request |= {name: getattr(options, name) for name in ("accuracy", "device", "trials", "budget")}
    client = Client(store_folder(options.store), options.url)
    job, last_status = client("POST", "/v1/jobs", request), ""
    while options.wait and job["state"] in ("queued", "running"):
        status = f"job {job['id']} {job['state']} {job_detail(job)}"
        if status != last_status:
            log(status)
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
    client = Client(store_folder(options.store), options.url)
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


def _work(job: dict[str, Any]) -> str:
    return job_work(job["kind"], job["request"])


def _print_job(job: dict[str, Any], options: Options) -> None:
    if options.json:
        print_json(job)
        return
    say(f"Job {job['id']} ({_work(job)}): {job['state']}. {job['error'] or job_detail(job)}".strip())
    for each in (job["result"] or {}).get("results", ()):
        speedup = each["baseline_us"] / each["time_us"]
        shape = shape_text(each["shape"], each.get("op"))
        say(f"  {shape}: {each['variant']}, {speedup:.2f}× torch")
