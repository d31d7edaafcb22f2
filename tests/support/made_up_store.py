"""A store with several ops and devices, a rollback and a long queue. All its times and fingerprints are made up."""

import contextlib
import itertools
import json
import random
import sqlite3
from dataclasses import replace

from tuner.store.jobs import Jobs
from tuner.store.races import Dropout, Entrant, RaceLog, RaceRecord, Reason
from tuner.store.releases import Releases
from tuner.store.rows import Serves
from tuner.store.table import Row
from tuner.store.trials import Finding, Outcome, Setting, Trial, TrialLog
from tuner.store.uploads import Total, Uploads
from tuner.values import Sizes

MARKUP = '</pre></title></svg><img src=x onerror="document.title=1"><script>document.title=1</script><b id="bold">error'
EARLIER, LATER = "2026-01-01T00:00:00+00:00", "2026-02-01T00:00:00+00:00"
CPU = {"device": "cpu", "device_name": "A made-up CPU (avx2)", "target": "avx2", "threads": 2, "driver": ""}
H100 = {"device": "cuda", "device_name": "NVIDIA H100 80GB HBM3", "target": "sm_90", "threads": 0, "driver": "580.1"}
NODE = CPU | {"device_name": "A node of a cluster (avx512)", "target": "avx512", "threads": 64}


def setting_of(op="cholesky", dtype="float32", accuracy="strict", device=CPU, **sizes):
    return Setting(op=op, shape=Sizes(sizes), dtype=dtype, accuracy=accuracy, **device)


def id_of(setting, family, **params):
    return f"{setting.op}/{family}/{','.join(f'{name}={value}' for name, value in sorted(params.items()))}"


def params_in(variant):
    pairs = (each.partition("=") for each in variant.split("/", 2)[2].split(","))
    return {name: int(value) if value.isdecimal() else value for name, _, value in pairs}


def row_of(setting, variant, time_us, baseline_us, tuned_at=EARLIER):
    """It serves from half to twice each size. Its binary cannot be loaded."""
    ranges = {axis: (max(size // 2, 1), 2 * size) for axis, size in setting.shape.items()}
    return Row(
        **vars(setting),
        serves=Serves(ranges),
        variant=variant,
        params=json.dumps(params_in(variant)),
        time_us=time_us,
        baseline_us=baseline_us,
        spread=0.01,
        residual=0.01,
        toolchain="a compiler",
        source_hash="0",
        tuned_at=tuned_at,
        kind="native",
        binary=variant.encode(),
    )


def trial_of(setting, variant, time_us):
    return Trial(setting, variant, params_in(variant), "a compiler", "0", Finding(Outcome.OK, "", (time_us,), 0.1))


def race_of(setting, times, reason="gain", winner=-1, noise=0.002, row_tuned_at=EARLIER, **more):
    """`times` has each role's variant, and then its time in each storage order."""
    draw = random.Random(0)
    entrants = tuple(
        Entrant(role, variant, tuple(tuple(time * draw.lognormvariate(0, noise) for _ in range(20)) for time in each))
        for role, (variant, *each) in times.items()
    )
    more.setdefault("created", row_tuned_at or EARLIER)
    return RaceRecord(setting, entrants, winner % len(entrants), Reason(reason), row_tuned_at=row_tuned_at, **more)


def add_trials(store, trials):
    """As `TrialLog.add` does, but without waiting for the disk."""
    log = TrialLog(store)
    log.create()
    with contextlib.closing(sqlite3.connect(log.path)) as database, database:
        log._writing = lambda: contextlib.nullcontext(database)
        return [log.add(trial).id for trial in trials]


TWO_FAMILIES = setting_of(batch=20000, n=11)
WINNER = id_of(TWO_FAMILIES, "interleaved", lanes=4, prefetch=0, rows=4)
LUCKY = id_of(TWO_FAMILIES, "interleaved", lanes=8, prefetch=49, rows=4)
INCUMBENT = id_of(TWO_FAMILIES, "packed", lanes=16, block=0)
TIED = setting_of("cholesky_solve", "float64", batch=512, n=32, k=8)
NOISY = setting_of("tridiagonal", device=NODE, batch=4096, n=64)
ROLLED_BACK = setting_of(accuracy="relaxed", device=H100, batch=8, n=2048)
HELD = id_of(ROLLED_BACK, "dataflow", access="bulk", blocks=2, engine="wgmma_f16", merged=1, rank=4, stages=3, tile=64)
TORCH_HELD = setting_of(dtype="float64", device=H100, batch=1, n=4096)
HOSTILE = setting_of("scaled", device=CPU | {"device_name": MARKUP}, rows=512, width=4096, number_of_heads=32)


def two_families():
    """Within `interleaved`, only `rows` matters. `lanes` is 16 just in the slow family, so it seems to matter more.

    The winner is the first of 200 trials of its family, and not the fastest of them.
    """
    setting, draw = TWO_FAMILIES, random.Random(0)
    yield trial_of(setting, id_of(setting, "library", method="batched"), 900)
    for prefetch, lanes, rows in itertools.product(range(50), (4, 8), (4, 2)):
        variant = id_of(setting, "interleaved", lanes=lanes, prefetch=prefetch, rows=rows)
        time_us = {4: 100, 2: 130}[rows] * draw.lognormvariate(0, 0.02)
        yield trial_of(setting, variant, 90 if variant == LUCKY else time_us)
    for block in range(60):
        yield trial_of(setting, id_of(setting, "packed", lanes=16, block=block), 500 + block)


def fill(store):
    """Returns the number of each setting's study."""

    def torch(setting):
        return id_of(setting, "library", method="batched")

    def kernel(setting, tile):
        return id_of(setting, "packed", tile=tile, **({"engine": f"{MARKUP[:9]}{tile}"} if setting is HOSTILE else {}))

    others = (TIED, NOISY, ROLLED_BACK, TORCH_HELD, HOSTILE)
    trials = [*two_families(), trial_of(ROLLED_BACK, HELD, 50)]
    trials += [trial_of(each, kernel(each, tile), 100.0 + tile) for each in others for tile in (32, 64)]
    wrong = replace(trial_of(HOSTILE, kernel(HOSTILE, 8), 50), finding=Finding(Outcome.WRONG, "too far", (50.0,), 30.0))
    trials += [wrong, replace(wrong, variant=f"scaled/{MARKUP}", finding=Finding(Outcome.BUILD_ERROR, MARKUP))]
    numbers = dict(reversed(list(zip((trial.setting for trial in trials), add_trials(store, trials), strict=True))))

    releases, log = Releases(store), RaceLog(store)
    releases.publish([row_of(each, kernel(each, 32), 132, 400) for each in others])
    releases.publish([row_of(TWO_FAMILIES, WINNER, 101, 909)])
    torch_row = replace(row_of(TORCH_HELD, torch(TORCH_HELD), 90, 90, LATER), kind="builtin", binary=None)
    releases.publish([row_of(ROLLED_BACK, HELD, 50, 400, LATER), torch_row])
    releases.rollback()

    def times(setting, *incumbent, **finalist):
        entrants = {
            "baseline": (torch(setting), *[400] * len(incumbent)),
            "incumbent": (kernel(setting, 32), *incumbent),
        }
        return entrants | finalist

    entrants = {"baseline": (torch(TWO_FAMILIES), 909), "incumbent": (INCUMBENT, 505), "finalist": (WINNER, 101)}
    log.add(race_of(TWO_FAMILIES, entrants, heats={WINNER: 1, LUCKY: 1.04}))
    log.add(race_of(TIED, {"baseline": (torch(TIED), 400, 400), "finalist": (kernel(TIED, 32), 132, 500)}, orders=(0,)))
    tie = times(TIED, 132, 500, finalist=(kernel(TIED, 64), 131, 500))
    log.add(race_of(TIED, tie, "tie", 1, orders=(0,), created=LATER))
    for row_tuned_at in ("", "", EARLIER):
        log.add(race_of(NOISY, times(NOISY, 132, finalist=(kernel(NOISY, 64), 100)), "noise", 1, 0.6, row_tuned_at))
    log.add(race_of(ROLLED_BACK, {"baseline": (torch(ROLLED_BACK), 400), "finalist": (kernel(ROLLED_BACK, 32), 132)}))
    log.add(race_of(ROLLED_BACK, times(ROLLED_BACK, 132, finalist=(HELD, 50)), row_tuned_at=LATER))
    log.add(race_of(TORCH_HELD, times(TORCH_HELD, 500), "hold", 1, held=(torch(TORCH_HELD),), created=LATER))
    log.add(race_of(HOSTILE, times(HOSTILE, 132), "lead", dropouts=(Dropout("finalist", MARKUP, MARKUP),)))

    uploads, jobs = Uploads(store), Jobs(store)
    uploads.create()
    uses = [
        Total("cholesky", "float32", "cpu", TWO_FAMILIES.shape, "exact", 3e6),
        Total("cholesky", "float32", "cpu", Sizes({"batch": 30000, "n": 12}), "fallback", 2e6),
        Total("cholesky", "float32", "cpu", ROLLED_BACK.shape, "fallback", 1e6),  # that row is for a GPU
        Total("cholesky_inverse", "float64", "", TWO_FAMILIES.shape, "fallback", 2e6),
    ]
    uploads.replace("a program", [(each, 1) for each in uses])
    jobs.create()
    request = {"op": TIED.op, "dtype": TIED.dtype, "shapes": [TIED.shape.text], "accuracy": "relaxed", "device": "cpu"}
    jobs.add("search", request | {"trials": 1, "budget_s": None})
    jobs.add("nightly", {})
    for _ in range(60):
        jobs.add("search", {"op": "cholesky", "shapes": [TWO_FAMILIES.shape.text], "accuracy": "strict"})
    return numbers
