"""`tuner search`."""

import os
from typing import TYPE_CHECKING

from tuner.cli.options import SEED, Commands, Options, add_cluster, add_work, command, op_of, shapes_to_tune, whole
from tuner.cli.outcomes import exit_status, print_release, print_undecided
from tuner.cli.output import print_json
from tuner.cli.rows import print_rows
from tuner.formatting import count
from tuner.search.defaults import budget_for
from tuner.store.advice import command_for
from tuner.store.files import store_folder
from tuner.variants.errors import InputError
from tuner.workers.packages import require_tuning_packages

if TYPE_CHECKING:
    from tuner.search.request import Report, Request

SAMPLERS = ("gp", "tpe", "random")


def add_to(commands: Commands) -> None:
    examples = (
        "tuner search --shape 8x2048",
        "tuner search --op solve_triangular --dtype float64 --shape 4096x32x8",
        "tuner search --shape 1..4096x32",
        "tuner search --shapes workload.csv --budget 5m",
    )
    parser = command(commands, "search", run, "tune shapes and publish the winners", examples, store=True)
    add_work(parser)
    parser.add_argument(
        "--device", choices=("auto", "cpu", "cuda"), default="auto", help="default: auto, every GPU or else the CPU"
    )
    parser.add_argument(
        "--threads", type=whole(1, 1024), metavar="N", help="threads on the CPU; default: torch's, within limits"
    )
    parser.add_argument("--sampler", choices=SAMPLERS, default="gp", help="default: gp, a Gaussian process")
    parser.add_argument("--seed", type=SEED, default=0, metavar="N", help="for the sampler; default: 0")
    add_cluster(parser)
    parser.add_argument("--no-publish", action="store_true", help="keep the trials and leave the table alone")


def run(options: Options) -> int:
    require_tuning_packages()
    from tuner.cli.progress import shown_progress
    from tuner.search.request import Request
    from tuner.search.run import device_type_of, search

    op = op_of(options)
    shapes = shapes_to_tune(options, op)
    cores = os.cpu_count() or 1  # not the limits: a program under a quota may well start a thread for each core
    if options.ray_address is None and (options.threads or 0) > 4 * cores:
        raise InputError(f"--threads {options.threads} is over four times this machine's {cores} cores")
    request = Request(
        store_folder(options.store),
        op,
        shapes,
        device_type_of(options.device, options.ray_address),
        threads=options.threads,
        accuracy=options.accuracy,
        trials=options.trials,
        budget_s=budget_for(options.trials, options.budget),
        sampler=options.sampler,
        seed=options.seed,
        publish=not options.no_publish,
        ray_address=options.ray_address,
        max_devices=options.max_devices,
    )
    with shown_progress() as progress:
        report = search(request, progress)

    if options.json:
        print_json(report.document())
    else:
        _print(report, request)
    return exit_status(report)


def _print(report: "Report", request: "Request") -> None:
    print_rows([each.row for each in report.results])
    ran, reused = sum(each.trials_run for each in report.results), sum(each.trials_reused for each in report.results)
    failed = sum(each.trials_failed for each in report.results)
    failures = f", {failed:,} failed: see {command_for(request.store, 'trials', '--failed')}" if failed else "."
    if report.results:
        print(f"{count(ran, 'trial')} run, {reused:,} reused{failures}")
    print_undecided(report.undecided)
    if request.publish:
        print_release(report, request.store)
    else:
        print("Nothing was published, as asked.")
