"""A launch with its real arguments, in the private folder of one `tuner tune`.

Whole storages are saved, so that aliases and strides survive. Each is a file that is named by its contents, and that
all launches share.
"""

import hashlib
import os
import pickle
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from tuner.variants.errors import InputError
from tuner.variants.load.devices import open_device
from tuner.variants.load.launches.description import Description
from tuner.variants.load.launches.live import Launch
from tuner.variants.load.launches.packing import Function, Packer

MOST_SAVED = 16 << 30  # bytes in the folder. It also takes no more than half of the room that its disk has.
MOST_LAUNCHES = 500
LAUNCH, _STORAGE = ".launch", ".storage"  # suffixes
_ALIGNMENT = 256


class Storage(NamedTuple):
    file: Path
    size: int  # in bytes
    misalignment: int

    def read(self) -> torch.Tensor:
        return torch.from_numpy(np.fromfile(self.file, np.uint8))


class View(NamedTuple):
    """A tensor, by its place in a storage."""

    argument: str
    storage: int
    dtype: torch.dtype
    offset: int
    size: tuple[int, ...]
    stride: tuple[int, ...]

    def of(self, memory: torch.Tensor) -> torch.Tensor:
        """`memory` is a vector with the bytes of the storage."""
        start = memory.storage_offset() // self.dtype.itemsize + self.offset
        return memory.new_empty(0, dtype=self.dtype).set_(memory.untyped_storage(), start, self.size, self.stride)


@dataclass(frozen=True)
class SavedLaunch:
    description: Description
    device: str  # cpu or cuda
    device_name: str
    cost: int
    variables: dict[str, str]  # those of the program's environment that Triton reads
    module_path: list[str]
    storages: list[Storage]
    views: list[View]
    functions: list[Function]
    arguments: dict[str, str]  # packed, by name
    configs: str  # packed: the settings, grid and hook of each config of the description
    resetting: str  # packed: the names in `reset_to_zero`, and the autotuner's own hook if it was given one

    @property
    def size(self) -> int:
        return sum(each.size for each in self.storages)


def read_launch(path: Path) -> SavedLaunch:
    saved: SavedLaunch = pickle.loads(path.read_bytes())
    return saved


def save_launch(launch: Launch, configs: Sequence[tuple[Mapping[str, Any], Any]], path: Path) -> None:
    """Replaces the launch in this file. It raises InputError if the folder would grow past its limit.

    No other process may be saving to the folder.
    """
    if not path.exists() and len(list(path.parent.glob(f"*{LAUNCH}"))) >= MOST_LAUNCHES:
        raise InputError(f"the program has more keys than the limit of {MOST_LAUNCHES}")
    numbers, memories, views, argument = dict[int, int](), list[torch.Tensor](), list[View](), "pre_hook"

    def number_tensor(x: torch.Tensor) -> int:
        storage = x.untyped_storage()
        if (number := numbers.setdefault(storage.data_ptr(), len(numbers))) == len(memories):
            memories.append(torch.empty(0, dtype=torch.uint8, device=x.device).set_(storage))
        views.append(View(argument, number, x.dtype, int(x.storage_offset()), tuple(x.shape), x.stride()))
        return len(views) - 1

    packer, autotuner, arguments = Packer(number_tensor), launch.autotuner, {}
    for argument, value in launch.named.items():
        arguments[argument] = packer.pack(value)
    argument = "a hook's tensor"
    launches = [(settings := launch.settings(config), launch.grid(settings), config.pre_hook) for _, config in configs]
    packed = packer.pack(launches)
    resetting = packer.pack((autotuner.reset_to_zero, autotuner.pre_hook if autotuner.user_defined_pre_hook else None))
    description, device, draft = launch.describe(configs), open_device(launch.device), path.with_suffix(".part")
    variables = {name: value for name, value in os.environ.items() if name.startswith("TRITON_")}
    variables["TRITON_INTERPRET"] = str(int(description.is_interpreted))
    try:
        storages = list(map(_writer(path.parent, memories), memories))
        place = (description, device.kind, device.name, launch.cost, variables, list(map(os.path.abspath, sys.path)))
        draft.write_bytes(
            pickle.dumps(SavedLaunch(*place, storages, views, packer.functions, arguments, packed, resetting))
        )
        draft.replace(path)
    finally:
        used = {storage.file for each in path.parent.glob(f"*{LAUNCH}") for storage in read_launch(each).storages}
        for unused in set(path.parent.glob(f"*{_STORAGE}")) - used:
            unused.unlink()


def _writer(folder: Path, memories: Sequence[torch.Tensor]) -> Callable[[torch.Tensor], Storage]:
    used = sum(each.stat().st_size for each in folder.glob(f"*{_STORAGE}"))
    limit = min(MOST_SAVED, (used + shutil.disk_usage(folder).free) // 2)
    too_large = InputError(f"the saved arguments would pass their limit of {limit / 2**30:.3g} GiB in {folder.parent}")
    if sum(map(len, memories)) > limit:  # found out before anything is copied
        raise too_large

    def write(memory: torch.Tensor) -> Storage:
        nonlocal used
        content = memory.cpu().numpy().data  # the copy waits for the work that is queued before the launch
        file = folder / f"{hashlib.sha256(content).hexdigest()}{_STORAGE}"
        if not file.exists():
            if (used := used + len(content)) > limit:
                raise too_large
            file.write_bytes(content)
        return Storage(file, len(content), memory.data_ptr() % _ALIGNMENT)

    return write
