"""Makes the processes that tests start decide every race, however busy other tests keep the machine.

A test of a command accepts any winner, but it needs one. What is done about a busy machine is tested with stated
samples and made-up scheduler files. The processes also take the device locks of the test worker that started them,
and search without Ray if they are given `WITHOUT_RAY` of searches.py.
"""

import gc
import importlib
import math
import os
import sys
from importlib.machinery import PathFinder

_CHANGES = {
    # torch is imported by then. Going through its objects, at exit above all, takes a fifth of a short process's time.
    "tuner.variants.load.devices": lambda devices: gc.freeze(),
    "tuner.measure.timing": lambda timing: setattr(timing, "Watched", _unwatched(timing.Watched)),
    "tuner.measure.promotion": lambda promotion: setattr(promotion, "QUIET_SPREAD", math.inf),
    "tuner.measure.device_lock": lambda locks: setattr(
        locks, "FOLDER", locks.Path(os.environ.get("TUNER_TEST_LOCKS", locks.FOLDER))
    ),
}
if "TUNER_TEST_WITHOUT_RAY" in os.environ:
    _CHANGES["tuner.search.run"] = lambda run: setattr(
        run, "ray_pool", importlib.import_module("tests.support.searches").pool_without_ray
    )


def _unwatched(watched):
    class Unwatched(watched):
        def __new__(cls, clock, *watchers):
            return clock

    return Unwatched


class _Changing:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name not in _CHANGES or not (spec := PathFinder.find_spec(name, path)):
            return None
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (execute(module), _CHANGES[name](module))
        return spec


sys.meta_path.insert(0, _Changing)
