"""Saves a program's Triton launches for `tuner tune`, and asks it which config is safe to run meanwhile.

A config that is wrong would spoil the arguments of later kernels, and one that crashes would end the program. So at a
new key the program leaves a *question* beside the saved launch, and waits until `tuner tune` has put an *answer* there.
"""

import contextlib
import fcntl
import functools
import json
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tuner.program.startup.sitecustomize import Stopwatch, say
from tuner.runtime.guest import is_from_signal_handler
from tuner.variants.load.autotuned import params_of
from tuner.variants.load.devices import Gpu
from tuner.variants.load.launches.live import Launch, place_of
from tuner.variants.load.launches.saved import LAUNCH, read_launch, save_launch

QUESTION, ANSWER = ".question", ".answer"  # suffixes. An answer is the config's parameters in JSON, or null.
OWNER = "owner"  # the file that has the process id of `tuner tune`, and that is locked while the folder is in use
POLL_S = 0.02
# After this many launches of a key have been saved, the next must cost this many times as much as the last.
_FREELY_SAVED, _GROWTH = 8, 1.25


class LaunchSaver:
    def __init__(self, folder: Path, clock: Stopwatch) -> None:
        self._folder, self._save_off_the_clock = folder, clock.leaving_out(self._save)
        self._say = functools.cache(say)  # once for each text
        self._seen: dict[tuple[Any, object], list[float]] = {}  # the costs that each key has had, each above the last

    def __call__(self, launch: Launch, winner: Any) -> Any:
        """Returns the config for a key that is new to Triton, or None if Triton is to tune it."""
        if launch.device.type == "cuda" and Gpu.cuda.is_current_stream_capturing():  # nothing can be read then
            return winner
        costs = self._seen.setdefault((launch.autotuner, launch.key), [])
        try:
            if costs and launch.cost <= costs[-1] * (1 if len(costs) < _FREELY_SAVED else _GROWTH):
                return winner
            costs.append(launch.cost)
            params = self._save_off_the_clock(launch, winner is None and launch.key not in launch.autotuner.cache)
        except Exception as error:
            if is_from_signal_handler(error):
                raise
            self._say(f"a launch of the Triton kernel {launch.autotuner.base_fn.__name__} is not saved: {error}")
            return winner
        return launch.config_with(params) if params else winner

    def _save(self, launch: Launch, asks: bool) -> Any:
        op, dtype, shape = place_of(launch.autotuner, launch.key)
        path = self._folder / f"{op}-{dtype}-{shape}{LAUNCH}"
        with self._locked() as owner:
            earlier = read_launch(path) if path.exists() else None
            if earlier is None or earlier.cost < launch.cost:
                # One config serves every launch at a key, so it must be one that none of them prunes.
                configs = zip(params_of(launch.configs), launch.configs, strict=True)
                if common := [
                    each for each in configs if not earlier or earlier.description.index_of(each[0]) is not None
                ]:
                    save_launch(launch, common, path)
            if not asks:
                return None
            if not (answer := path.with_suffix(ANSWER)).exists():
                path.with_suffix(QUESTION).touch()
            while not answer.exists():
                os.kill(owner, 0)  # raises once nobody is left to answer
                time.sleep(POLL_S)
            return json.loads(answer.read_text())

    @contextlib.contextmanager
    def _locked(self) -> Iterator[int]:
        """Keeps out the program's other threads and processes, and yields the owner's id."""
        with (self._folder / OWNER).open() as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                yield int(file.read())
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # a child that was forked meanwhile has the file too
                if not os.fstat(file.fileno()).st_nlink:  # the folder was cleared while this was adding to it
                    shutil.rmtree(self._folder, ignore_errors=True)
