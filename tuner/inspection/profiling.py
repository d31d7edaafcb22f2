"""Where a call's time goes, from the Chrome trace of torch's profiler. The kernels run in this process."""

import contextlib
import copy
import ctypes
import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from tuner.inspection.contenders import Comparison, Contender
from tuner.measure.caller import Caller
from tuner.measure.cores import ReservedCore
from tuner.measure.device_lock import lock_device
from tuner.measure.timing import Restoring, TimedCall
from tuner.store.files import write_atomically
from tuner.variants.load.devices import Device, Gpu
from tuner.variants.load.kernel import Kernel
from tuner.variants.load.shared_library import ENTRY

# How the names of our ranges in a trace begin: for one call, for all calls of a variant, and for one launch.
CALL, ALL, LAUNCH = "tuner call: ", "tuner calls: ", "tuner kernel: "
WARM_UP_CALLS = 3
_ON_DEVICE = ("kernel", "gpu_memcpy", "gpu_memset")
_WAITS = re.compile(r"cu(da)?(Device|Ctx|Stream|Event)Synchronize|cudaMemcpy$|cudaFree$")
_BOOKKEEPING = re.compile(
    r"aten::(empty.*|new_empty.*|as_strided_?|resize_|view|reshape|.*_alias|transpose|mT|t|expand|select|slice)"
)
Event = Mapping[str, Any]


@dataclass(frozen=True)
class KernelTime:
    """The time that one call spends in one GPU kernel, or in one operator on the CPU."""

    name: str
    calls: float
    time_us: float
    share: float  # of the device's time


@dataclass(frozen=True)
class Profile:
    """Every figure is for one call."""

    host_us: float  # on a GPU, until the call returns; on the CPU, outside the kernels
    device_us: float
    kernels: list[KernelTime]
    allocations: float
    allocated_bytes: float
    copies_to_host: float
    synchronisations: float


@contextlib.contextmanager
def _range(name: str, on_gpu: bool) -> Iterator[None]:
    nvtx: Any = torch.cuda.nvtx
    with nvtx.range(name) if on_gpu else contextlib.nullcontext(), torch.profiler.record_function(name):
        yield


def _marked(kernel: Kernel, name: str) -> Kernel:
    """The profiler cannot see into a shared library, so each launch gets a range."""
    if (shared_library := kernel.contents.shared_library) is None:
        return kernel

    def run(*arguments: object) -> object:
        with _range(LAUNCH + name, kernel.device.torch_device.type == "cuda"):
            return ENTRY(shared_library.run_address)(*arguments)

    marked, watched = copy.copy(kernel), copy.copy(shared_library)
    in_range = ENTRY(run)
    vars(watched).update(run=in_range, run_address=ctypes.cast(in_range, ctypes.c_void_p).value, copies=[watched])
    marked.contents = replace(kernel.contents, shared_library=watched)
    return marked


def profile(comparison: Comparison, device: Device, calls: int, trace_file: Path) -> dict[Contender, Profile]:
    """Makes the calls under torch's profiler, writes its Chrome trace, and sums it up for each contender."""
    on_gpu, activity = device.torch_device.type == "cuda", torch.profiler.ProfilerActivity
    profiler = torch.profiler.profile(activities=[activity.CPU, *[activity.CUDA] * on_gpu], profile_memory=True)
    contenders = run_in_ranges(comparison, device, calls, profiler)
    with tempfile.TemporaryDirectory(prefix="tuner-") as folder:
        profiler.export_chrome_trace(str(path := Path(folder) / "trace.json"))
        trace = json.loads(path.read_text())
    trace_file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(trace_file, json.dumps(trace).encode())
    return {each: summary(trace["traceEvents"], each.variant, on_gpu) for each in contenders}


def run_in_ranges(comparison: Comparison, device: Device, calls: int, profiler: Any = None) -> list[Contender]:
    """Warms up each kernel, and then calls it under `profiler`, in named ranges that torch and NVTX both record.

    It returns the contenders that ran. Ranges are named by variant, so one that is both published and named runs once.
    """
    contenders: dict[str, Contender] = {}
    for contender in comparison.contenders:
        contenders.setdefault(contender.variant, contender)
    op, on_gpu = comparison.op, device.torch_device.type == "cuda"
    case = op.gate.timing_case(comparison.shape, comparison.accuracy, device.torch_device)
    inputs = tuple(x.clone() for x in case.inputs)
    kernels = {name: Kernel(op, each.binary, device) for name, each in contenders.items()}
    ready = {name: Caller(_marked(kernel, name), inputs, case).call for name, kernel in kernels.items()}

    def call_in_range(name: str, call: TimedCall, count: int) -> None:
        with _range(ALL + name, on_gpu):
            for _ in range(count):
                with _range(CALL + name, on_gpu):
                    call()
            device.synchronize()

    core = ReservedCore().alone() if isinstance(device, Gpu) else contextlib.nullcontext()
    with lock_device(device.identity()), core:
        for call in [*ready.values()] * WARM_UP_CALLS:
            call()
        device.synchronize()
        with profiler or contextlib.nullcontext():
            for name, call in ready.items():
                if not isinstance(call, Restoring):
                    call_in_range(name, call, calls)
                    continue
                for _ in range(calls):  # the copies that restore the inputs stay outside every range
                    call.restore()
                    device.synchronize()
                    call_in_range(name, call.call, 1)
    return list(contenders.values())


def summary(events: Sequence[Event], name: str, on_gpu: bool) -> Profile:
    """Sums up the events of the kernel that has this name in the trace."""
    ranges = [event for event in events if event.get("cat") == "user_annotation"]
    calls = [event for event in ranges if event["name"] == CALL + name]
    events = _inside(events, [event for event in ranges if event["name"] == ALL + name])
    during = _inside(events, calls)  # leaves out our own wait for the last call
    times: dict[str, list[float]] = defaultdict(list)
    on_device = [event for event in events if event.get("cat") in _ON_DEVICE]
    launches = [(event["name"], event["dur"]) for event in on_device] if on_gpu else _own_times(during)
    for kernel, time_us in launches:
        times[kernel].append(time_us)
    count, busy = len(calls), sum(map(sum, times.values()))
    shares = [
        KernelTime(kernel, len(each) / count, sum(each) / count, sum(each) / (busy or 1))
        for kernel, each in times.items()
    ]
    sizes = [event["args"]["Bytes"] for event in during if event["name"] == "[memory]" and event["args"]["Bytes"] > 0]
    return Profile(
        host_us=(sum(event["dur"] for event in calls) - (0 if on_gpu else busy)) / count,
        device_us=busy / count,
        kernels=sorted(shares, key=lambda share: -share.time_us),
        allocations=len(sizes) / count,
        allocated_bytes=sum(sizes) / count,
        copies_to_host=sum("DtoH" in event["name"] for event in on_device) / count,
        synchronisations=sum(bool(_WAITS.match(event["name"])) for event in during) / count,
    )


def _inside(events: Iterable[Event], ranges: Sequence[Event]) -> list[Event]:
    spans = [(each["ts"], each["ts"] + each["dur"]) for each in ranges]
    timed = (event for event in events if event.get("ph") in ("X", "i"))
    return [event for event in timed if any(start <= event["ts"] <= end for start, end in spans)]


def _own_times(events: Sequence[Event]) -> Iterator[tuple[str, float]]:
    """Each of our launches and each torch operator that computes, with the time spent in it and not in callees."""
    nested = [each for each in events if each.get("cat") == "cpu_op" or each["name"].startswith(LAUNCH)]
    nested.sort(key=lambda event: (event["ts"], -event["dur"]))
    own = [float(event["dur"]) for event in nested]
    callers: list[int] = []
    for index, event in enumerate(nested):
        while callers and nested[callers[-1]]["ts"] + nested[callers[-1]]["dur"] <= event["ts"]:
            callers.pop()
        if callers:
            own[callers[-1]] -= event["dur"]
        callers.append(index)
    for event, time_us in zip(nested, own, strict=True):
        if not _BOOKKEEPING.fullmatch(event["name"]):
            yield event["name"].removeprefix(LAUNCH), max(time_us, 0)
