"""How long each page and listing takes with 100,000 trials in the store, beside an empty store.

The trials are made up and live in a scratch store: half at one shape, and the rest over 250. The store
also has a year of nightly races at that one shape, and 20,000 recorded uses.
"""

import contextlib
import os
import random
import sqlite3
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.common import OP, ROOT, TUNER, shape_of
from benchmarks.scratch_rows import scratch_rows
from tuner.cli.output import print_table
from tuner.http_client import exchange
from tuner.store.races import Entrant, RaceLog, RaceRecord, Reason
from tuner.store.releases import Releases
from tuner.store.trials import Finding, Outcome, Setting, Trial, TrialLog
from tuner.store.uploads import Total, Uploads
from tuner.variants.load.devices import Device

TRIALS, TOKEN = 100_000, "token-of-the-benchmark"
ROUTES = ("/", "/studies/1", "/progress", "/metrics", "/v1/jobs")
COMMANDS = ("trials", "trials --failed", "trials --shape 1x4", "trials --json", "show", "releases", "report")


def fill(store: Path) -> None:
    device, log, draw = Device(), TrialLog(store), random.Random(0)
    rows = scratch_rows(device)[:250]
    for release in range(10):
        Releases(store).publish(rows[release::10])
    variants = OP.legal(shape_of("1x4"), device.target)
    log.create()
    for number in range(500):
        setting = Setting(**rows[number % 250 if number % 2 else 0].key._asdict(), target=device.target.name, driver="")
        good = Finding(Outcome.OK, "", tuple(draw.uniform(50, 200) for _ in range(9)), draw.random())
        variant = draw.choice(variants)
        log.add(
            Trial(
                setting,
                variant.id,
                variant.params,
                "a compiler",
                "0" * 64,
                good if number % 19 else Finding(Outcome.CRASH, "why"),
            )
        )
    with contextlib.closing(sqlite3.connect(log.path)) as database, database:
        names = ", ".join(name for _, name, *_ in database.execute("PRAGMA table_info(trials)") if name != "id")
        for _ in range(TRIALS // 500 - 1):
            database.execute(f"INSERT INTO trials ({names}) SELECT {names} FROM trials WHERE id <= 500")
    samples = (tuple(draw.uniform(50, 200) for _ in range(40)),)
    entrants = Entrant("baseline", OP.baseline_variant.id, samples), Entrant("incumbent", rows[0].variant, samples)
    for _ in range(365):
        RaceLog(store).add(
            RaceRecord(log.find(id=1)[0].setting, entrants, 1, Reason.TIE, row_tuned_at=rows[0].tuned_at)
        )
    Uploads(store).create()
    shapes = (shape_of(f"{batch}x{n}") for batch in range(1, 201) for n in range(1, 101))
    uses = [(Total(OP.name, "float32", "cpu", each.key, "nearest", 9), 1) for each in shapes]
    Uploads(store).replace("a program", uses)


@contextlib.contextmanager
def served(store: Path) -> Iterator[str]:
    command = [*TUNER, "serve", "--port", "0", "--store", str(store)]
    with subprocess.Popen(
        command, cwd=ROOT, env={**os.environ, "TUNER_TOKEN": TOKEN}, stderr=subprocess.DEVNULL
    ) as daemon:
        try:
            while not (store / "daemon.url").exists() and daemon.poll() is None:
                time.sleep(0.1)
            url = (store / "daemon.url").read_text().strip()
            exchange(f"{url}/healthz", None, 100)
            yield url
        finally:
            daemon.terminate()


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        stores = Path(folder, "full"), Path(folder, "empty")
        fill(stores[0])
        with served(stores[0]) as full, served(stores[1]) as empty:
            pairs: dict[str, list[Callable[[], object]]] = {
                f"GET {route}": [partial(exchange, url + route, TOKEN, 1 << 28) for url in (full, empty)]
                for route in ROUTES
            }
            for words in COMMANDS:
                command = [*TUNER, *words.split(), *[f"{folder}/report.html"] * (words == "report"), "--store"]
                run = partial(subprocess.run, cwd=ROOT, stdout=subprocess.DEVNULL, check=True)
                pairs[f"tuner {words}"] = [partial(run, [*command, str(store)]) for store in stores]
            times = {name: [[seconds(call) for call in pair] for _ in range(3)] for name, pair in pairs.items()}
    rows = ((name, *(f"{max(column):.2f} s" for column in zip(*runs, strict=True))) for name, runs in times.items())
    print_table(("slowest of three", f">{TRIALS:,} trials", ">empty"), rows)


if __name__ == "__main__":
    main()
