"""`tuner doctor`."""

import functools
import importlib.metadata
import importlib.util
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from tuner.cli.options import Options
from tuner.cli.output import print_json, print_table
from tuner.formatting import count, device_text, first_line
from tuner.store.errors import StoreError
from tuner.store.files import store_folder
from tuner.variants.build import cache_folder, toolchain
from tuner.variants.build.ninja import build
from tuner.variants.errors import BuildError, InputError, KernelError, MachineError
from tuner.variants.load import nvidia_driver
from tuner.variants.ops.catalog import DEFAULT_OP
from tuner.variants.spec.family import has_binary
from tuner.variants.spec.shape import Shape
from tuner.workers.packages import TUNING_PACKAGES, why_ray_is_not_confinable


class Item(NamedTuple):
    name: str
    state: str  # "ok", "missing" if a search on this machine needs it, or "absent" if a search can do without it
    detail: str


def doctor(options: Options) -> int:
    items = list(_examine(store_folder(options.store)))
    missing = [item.name for item in items if item.state == "missing"]
    if options.json:
        print_json(ready=not missing, checks=[item._asdict() for item in items])
    else:
        print_table(("part", "state", "detail"), items)
        print(f"\nA search needs: {', '.join(missing)}." if missing else "\nReady to search.")
    return int(bool(missing))


def _examine(store: Path) -> Iterator[Item]:
    names = ("torch", *TUNING_PACKAGES, "pyarrow")
    packages = [_item(name, functools.partial(_version, name)) for name in names]
    yield from packages
    if any(item.state != "ok" for item in packages):
        return
    gpu = _item("GPU", _gpus, needed=False)
    yield _item("CPU", _cpu)
    yield gpu
    yield _item("ninja", toolchain.find_ninja)
    yield _item("C++ compiler", lambda: toolchain.find_cxx().version)
    yield _item("nvcc", _nvcc, needed=gpu.state == "ok")
    yield _item("compute-sanitizer", _sanitizer, needed=False)
    yield _item("native cache", _native_cache, needed=False)
    yield _item("daemon", _service, needed=False)
    yield _item("build cache", lambda: _writable(cache_folder(), "$TUNER_CACHE"))
    yield _store(store)
    yield _item("trial build", _trial_build)


def _item(name: str, probe: Callable[[], str], *, needed: bool = True) -> Item:
    try:
        return Item(name, "ok", probe())
    except (BuildError, InputError, KernelError, MachineError, OSError, StoreError) as error:
        return Item(name, "missing" if needed else "absent", first_line(str(error)))


def _version(package: str) -> str:
    try:
        version = importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        raise InputError("not installed: install this package again, without --no-deps") from None
    if package == "ray" and (cause := why_ray_is_not_confinable(version)):
        raise InputError(cause)
    return version


def _cpu() -> str:
    """What a search may use, which can be less than the machine has."""
    from tuner.variants.load.devices import Device
    from tuner.variants.load.host_limits import default_threads, thread_advice

    cpu = Device()
    usable = f"{device_text(cpu.name, default_threads())}, {cpu.memory() / 2**30:.1f} GiB"
    return "; ".join(filter(None, [usable, thread_advice()]))


def _gpus() -> str:
    import torch

    from tuner.variants.load.devices import Gpu

    if gpus := [Gpu(index) for index in range(Gpu.gpu_count())]:
        names = ", ".join(f"{gpu.name} ({gpu.target.name})" for gpu in gpus)
        cuda = gpus[0].cuda_version()
        with_cuda = f", with CUDA {cuda[0]}.{cuda[1]}" if cuda else ""
        return f"{names}; NVIDIA driver {gpus[0].nvidia_driver_version()}{with_cuda}"
    if torch.version.cuda is None:
        raise InputError("this torch is a CPU build, so the CPU is tuned: for a GPU, install a CUDA build of torch")
    major, minor = map(int, torch.version.cuda.split(".")[:2])
    if cause := nvidia_driver.why_too_new((major, minor), nvidia_driver.cuda_version()):
        raise InputError(
            f"this torch was built with {cause}, so the CPU is tuned: "
            "for a GPU, update the driver, or install a build of torch for its CUDA"
        )
    has_driver = shutil.which("nvidia-smi")
    advice = "see what nvidia-smi says, and $CUDA_VISIBLE_DEVICES" if has_driver else "install NVIDIA's driver"
    raise InputError(f"torch sees none, so the CPU is tuned: for a GPU, {advice}")


def _nvcc() -> str:
    """The nvcc that a search would use for each GPU here."""
    from tuner.variants.load.devices import Gpu

    targets = [Gpu(index).target for index in range(Gpu.gpu_count())]
    compilers = [toolchain.find_nvcc(target) for target in targets] or [toolchain.find_nvcc()]
    return "; ".join(f"{each.version}, at {each.command[0]}" for each in dict.fromkeys(compilers))


def _native_cache() -> str:
    from tuner.variants.load.native import WHY_ABSENT

    if WHY_ABSENT:
        raise InputError(f"every call goes through Python, because {WHY_ABSENT}")
    return "repeated calls need no Python"


def _sanitizer() -> str:
    if path := toolchain.find_cuda_tool("compute-sanitizer"):
        return path
    raise InputError("only the GPU host's checks use it: it comes with the CUDA toolkit")


def _service() -> str:
    if all(map(importlib.util.find_spec, ("fastapi", "uvicorn", "cronsim", "prometheus_client"))):
        return "tuner serve has what it needs"
    raise InputError('only tuner serve needs it: install this package with its "service" extra')


def _writable(folder: Path, setting: str) -> str:
    existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"{existing} is not a folder that can be written to: name another in {setting}")
    return f"{folder}, {shutil.disk_usage(existing).free / 2**30:.0f} GiB free"


def _store(store: Path) -> Item:
    """Checks every file of the store, even if one of them is damaged."""
    from tuner.store.releases import Releases
    from tuner.store.verification import faults_of

    place = _item("store", lambda: _writable(store, "--store or $TUNER_STORE"))
    if faults := [*([] if place.state == "ok" else [place.detail]), *faults_of(store)]:
        return Item("store", "missing", "\n".join(faults))
    table = Releases(store).current()
    published = f"release {table.release}, {count(len(table.rows), 'row')}" if table.release else "nothing published"
    return Item("store", "ok", f"{place.detail}; {published}")


def _trial_build() -> str:
    """Builds a kernel, launches it and checks its result.

    A compiler that answers may still lack OpenMP or the GPU's target, a temporary folder may forbid code, and under an
    NVIDIA driver that is too old a binary loads and then fails at every launch.
    """
    from tuner.measure.cores import building
    from tuner.variants.build.recipe import recipe_for
    from tuner.variants.load.devices import open_device
    from tuner.variants.load.kernel import Kernel
    from tuner.variants.ops.registry import get_op

    op, device = get_op(DEFAULT_OP), open_device("auto")
    shape = Shape.parse(op.axes, op.gate.check_shapes[0])
    variant = next(filter(has_binary, op.legal(shape, device.target)))
    with building():
        binary = build(recipe_for(variant, device.target))
    kernel = Kernel(op, binary, device)
    built = f"{variant.family} builds for {device.target.name}"
    try:
        case = op.gate.timing_case(shape, "strict", device.torch_device)
        outputs = kernel.plan(*case.inputs)(*case.inputs)
        device.synchronize()
    except RuntimeError as error:  # both torch's errors and our own derive from it
        raise MachineError(f"{built}, but does not run: {first_line(str(error))}") from None
    if fault := case.judge(outputs).fault:
        raise KernelError(f"{built}, but its result is wrong: {fault}")
    return f"{built}, runs, and gives the right result"
