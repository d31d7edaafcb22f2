"""`tuner bench`."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tuner.cli.contenders import Field, add_contenders, fields_of
from tuner.cli.options import Commands, Options, command
from tuner.cli.output import plain, print_json, print_table
from tuner.formatting import device_text, first_line, time_text
from tuner.search.errors import SearchError
from tuner.store.trials import Finding

if TYPE_CHECKING:
    from tuner.measure.evaluator import Job
    from tuner.search.cluster.pool import Pool

_BINS, _BARS = 24, "▁▂▃▄▅▆▇█"


def add_to(commands: Commands) -> None:
    add_contenders(
        command(commands, "bench", run, "time the published winner beside the baseline and others", store=True)
    )


def run(options: Options) -> int:
    from tuner.cli.progress import Lines
    from tuner.measure.evaluator import Job
    from tuner.search.run import devices

    op, device, fields = fields_of(options)
    with devices(type(device), options.threads, progress=Lines()) as pool:
        results = [_measure(pool, Job(op, field.shape, options.accuracy), field) for field in fields]
        used = pool.rigs()[0].fingerprint
    if options.json:
        print_json(
            {"op": op.name, "device": used.kind, "device_name": used.name, "threads": used.threads, "results": results}
        )
    else:
        for field, result in zip(fields, results, strict=True):
            print(plain(f"{op.name} at {field.shape}, on {device_text(used.name, used.threads)}"))
            _print(result)
    return int(any(result["failed"] for result in results))


def _measure(pool: "Pool", job: "Job", field: Field) -> dict[str, Any]:
    """What is wrong on the timing input is not timed."""
    from tuner.measure.evaluator import Evaluator
    from tuner.measure.timing import spread

    rig = pool.rigs()[0]
    findings = [pool.run(rig, job, Evaluator.check_at, each.binary, job.shape) for each in field.contenders[1:]]
    checked = list(zip(field.contenders[1:], findings, strict=True))
    raced = [field.contenders[0], *(each for each, finding in checked if finding.ok)]
    samples = pool.run(rig, job, Evaluator.race, [each.binary for each in raced])
    limit = pool.run(rig, job, Evaluator.limit)
    for failure in (samples, limit):
        if isinstance(failure, Finding):
            raise SearchError(f"timing at {job.shape} failed: {failure.message}")
    floor_us, bound = limit.floor(job.op.costs.flops(job.shape), job.op.costs.traffic(job.shape))
    times = list(map(statistics.median, samples))
    return {
        "shape": dict(job.shape),
        "table": field.remark,
        "limit": {"time_us": floor_us, "bound": bound, **vars(limit)},
        "contenders": [
            {"role": each.role, "variant": each.variant, "time_us": time, "spread": spread(own)}
            | {"speedup": times[0] / time, "share_of_limit": floor_us / time, "samples_us": own}
            for each, time, own in zip(raced, times, samples, strict=True)
        ],
        "failed": [
            {"variant": each.variant, "outcome": finding.outcome, "message": finding.message}
            for each, finding in checked
            if not finding.ok
        ],
    }


def histogram(samples: Sequence[float]) -> str:
    """From the least to the greatest, on a logarithmic axis."""
    low, span = min(samples), math.log(max(samples) / min(samples)) or 1
    counts = Counter(min(int(_BINS * math.log(sample / low) / span), _BINS - 1) for sample in samples)
    heights = (math.ceil(len(_BARS) * counts[place] / max(counts.values())) for place in range(_BINS))
    return "".join(("·" + _BARS)[height] for height in heights)


def _print(result: dict[str, Any]) -> None:
    timed, limit = result["contenders"], result["limit"]
    print_table(
        ("", "variant", ">time", ">spread", ">speed-up", ">of limit"),
        (
            (
                each["role"],
                each["variant"].partition("/")[2],
                time_text(each["time_us"]),
                f"{each['spread']:.1%}",
                f"{each['speedup']:.2f}×",
                f"{each['share_of_limit']:.0%}",
            )
            for each in timed
        ),
    )
    print()
    rows = [(each["role"], each["samples_us"]) for each in timed]
    print_table(
        ("", ">least", f"{len(rows[0][1])} samples", ">greatest"),
        ((role, time_text(min(own)), histogram(own), time_text(max(own))) for role, own in rows),
    )
    rates = (
        f"{limit['flops_per_s'] / 1e9:,.0f} GFLOP/s in products, and {limit['bytes_per_s'] / 1e9:,.0f} GB/s in a copy"
    )
    print(f"\nThe limit is {time_text(limit['time_us'])}, set by {limit['bound']}: this device reached {rates}.")
    print(plain(f"The table's match is {result['table']}."))
    for each in result["failed"]:
        print(
            plain(f"Not timed, as its outcome is {each['outcome']}: {each['variant']}: {first_line(each['message'])}")
        )
    print()
