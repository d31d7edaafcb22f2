"""Triton launches that are saved and replayed in this process. Without a GPU they run on Triton's interpreter."""

import importlib.util
import itertools

from tuner.measure.experiment import Experiment
from tuner.measure.replay import Replay
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.load.autotuned import params_of
from tuner.variants.load.devices import open_device
from tuner.variants.load.launches.live import Launch
from tuner.variants.load.launches.saved import LAUNCH, read_launch, save_launch
from tuner.variants.ops.custom.launch_op import launch_op
from tuner.variants.spec.targets import host_target

IMPORTS = "import os, time, torch, triton\nimport triton.language as tl\n"
_numbers = itertools.count()


def module_of(folder, text, name="kernels"):
    """It is not in `sys.modules`, so only its source can reach a replay."""
    (path := folder / f"{name}_{next(_numbers)}.py").write_text(IMPORTS + text)
    spec = importlib.util.spec_from_file_location(name, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def launch_of(autotuner, grid, *arguments, **keywords):
    return Launch(autotuner, arguments, {"grid": grid, "warmup": False, **keywords})


def listed(launch):
    return list(zip(params_of(launch.configs), launch.configs, strict=True))


def op_of(folder, launch, scratch=(), reference=None, name="one"):
    save_launch(launch, listed(launch), path := folder / f"{name}{LAUNCH}")
    saved = read_launch(path)
    return launch_op(saved.description, saved, frozenset(scratch), reference)


def binary_of(variant):
    return build(recipe_for(variant, host_target()))


def replay_of(op, **options):
    return Replay(Experiment(op, op.shape, "strict", **options), open_device(op.saved.device))


def messages(op):
    """What the gate says of each config, beside the first. It is empty for one that passes."""
    return [replay_of(op).gate(binary_of(variant)).message for variant in op.family.variants()]


def clock_by_position(device):
    """A stated clock that makes no call. The later a config is in its kernel's list, the faster it is."""
    return lambda call, repeats: 50_000 * 0.9 ** call.call.args[0]
