"""The CPU, the GPUs and the CUDA emulator behind one interface: their tensors, threads, streams and memory."""

import contextlib
import platform
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from tuner.variants.errors import InputError
from tuner.variants.load import nvidia_driver, openmp
from tuner.variants.load.host_limits import usable_memory
from tuner.variants.load.nvidia_driver import CudaVersion
from tuner.variants.spec import private_torch
from tuner.variants.spec.targets import Target, cpu_info, cuda_target, get_target, host_target

T = TypeVar("T")
Allocate = Callable[..., torch.Tensor]  # as torch.empty_strided
Empty = Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], torch.Tensor]  # from sizes and strides, as tuples

_CAPTURING = -1  # the side stream that graphs are captured on
_DELAYED = -2  # the side stream of `on_delayed_stream`
_DELAY_PASSES = 256  # passes over a buffer; they take some milliseconds, in which the host can queue a whole call
_EMULATED_STREAM = 0xE000
_side_streams: dict[tuple[int, int, int], Any] = {}  # kept, because cuBLAS has a workspace for each stream
_first_graphs: dict[tuple[int, int], Any] = {}  # by GPU and stream: see `Gpu.capture`


@dataclass(frozen=True)
class Fingerprint:
    """Devices with equal fingerprints are interchangeable."""

    kind: str  # cpu, cuda or emulator
    name: str
    target: str
    threads: int  # 0 where the host's threads do no work
    driver: str  # the version of the NVIDIA driver; empty for other devices
    cuda: CudaVersion | None = None  # what that driver implements


class Device:
    """The CPU. The other devices are subclasses, which override what is different for them."""

    kind = "cpu"
    index: int | None = None  # of a GPU

    def __init__(self) -> None:
        self.torch_device = torch.device("cpu")
        self.target = host_target()
        # Virtual machines give one model name to CPUs of several generations.
        self.name = f"{cpu_info().get('model name') or platform.machine()} ({self.target.name})"

    @classmethod
    def gpu_count(cls) -> int:
        """How many GPUs of this class the machine has."""
        return 0

    def threads(self) -> int:
        return torch.get_num_threads() if openmp.can_start_threads() else 1

    def stream(self) -> int:
        return 0

    def current(self) -> contextlib.AbstractContextManager[object]:
        """Makes this the device that a launch goes to."""
        return contextlib.nullcontext()

    def while_current(self, function: Callable[..., T]) -> Callable[..., T]:
        """Returns the function as it would run inside `current()`, at a fraction of the cost."""
        return function

    def allocator(self, allocate: Allocate) -> Empty:
        """Returns `allocate` for this device, which must be current when the result is called."""
        torch_device = self.torch_device
        if allocate is not torch.empty_strided:
            return lambda size, stride, dtype: allocate(size, stride, dtype=dtype, device=torch_device)
        return private_torch.allocator(torch_device)

    def synchronize(self) -> None:
        pass

    def on_side_stream(self, side: int) -> contextlib.AbstractContextManager[object]:
        """Makes one of the current stream's side streams the current one."""
        return contextlib.nullcontext()

    def make_stream_wait(self, side: int | None, after: int | None) -> None:
        """Makes stream `side` wait for the work that is now queued on stream `after`. None is the current stream."""

    def on_delayed_stream(self) -> contextlib.AbstractContextManager[object]:
        """Inside, the current stream starts late. A kernel that uses another stream then runs too early, and fails."""
        return contextlib.nullcontext()

    def can_capture(self) -> bool:
        return False

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        """Captures the launches that `work` makes as a CUDA graph, and returns a function that runs them."""
        return work

    def identity(self) -> str:
        """A name that distinguishes this physical device from the others in its machine."""
        return "cpu"

    def nvidia_driver_version(self) -> str:
        return ""

    def cuda_version(self) -> CudaVersion | None:
        """The CUDA that the NVIDIA driver implements. It is None for other devices."""
        return None

    def memory(self) -> int:
        return usable_memory()

    def memory_allocated(self) -> int:
        """The bytes that this process has allocated on a GPU. It is 0 for other devices."""
        return 0

    def fingerprint(self) -> Fingerprint:
        driver = self.nvidia_driver_version(), self.cuda_version()
        return Fingerprint(self.kind, self.name, self.target.name, self.threads(), *driver)


class Emulator(Device):
    """CUDA source run on the host. It shows whether a kernel is right, never how fast it is."""

    kind = "emulator"

    def __init__(self) -> None:
        super().__init__()
        self.target = get_target("emulator")
        self.name = "CUDA emulator"

    def threads(self) -> int:
        return 0

    def stream(self) -> int:
        return _EMULATED_STREAM  # not 0, so that a launch on the default stream can be detected


class Gpu(Device):
    kind = "cuda"
    index: int
    # Every call to CUDA goes through these two, so that tests can replace them.
    cuda: Any = torch.cuda
    bindings: Any = private_torch.CUDA_BINDINGS  # they save the microseconds that the Python of torch.cuda takes

    def __init__(self, index: int = 0) -> None:
        self.index = index
        self.properties = self.cuda.get_device_properties(index)
        self.torch_device, self.target = self._locate()
        self.name = self.properties.name
        self._read_stream = private_torch.stream_reader(self.bindings)

    @classmethod
    def gpu_count(cls) -> int:
        return int(cls.cuda.device_count())

    def _locate(self) -> tuple[torch.device, Target]:
        return torch.device("cuda", self.index), cuda_target(10 * self.properties.major + self.properties.minor)

    def threads(self) -> int:
        return 0

    def stream(self) -> int:
        return self._read_stream(self.index)

    def current(self) -> contextlib.AbstractContextManager[object]:
        guard: contextlib.AbstractContextManager[object] = self.cuda.device(self.index)
        return guard

    def while_current(self, function: Callable[..., T]) -> Callable[..., T]:
        return private_torch.on_gpu(self.bindings, self.index, function)

    def synchronize(self) -> None:
        self.cuda.synchronize(self.index)

    def on_side_stream(self, side: int) -> contextlib.AbstractContextManager[object]:
        guard: contextlib.AbstractContextManager[object] = self.cuda.stream(self._side_stream(side))
        return guard

    def make_stream_wait(self, side: int | None, after: int | None) -> None:
        self._side_stream(side).wait_stream(self._side_stream(after))

    def _side_stream(self, side: int | None) -> Any:
        if side is None:
            return self.cuda.current_stream(self.index)
        key = (self.index, self.stream(), side)
        if key not in _side_streams:
            _side_streams[key] = self._new_stream()
        return _side_streams[key]

    def _new_stream(self) -> Any:
        """torch hands out its own 32 streams in turn, so the program might be using or capturing on any of them."""
        return self.cuda.ExternalStream(nvidia_driver.new_stream(self.index), self.index)

    @contextlib.contextmanager
    def on_delayed_stream(self) -> Iterator[None]:
        # Twice the size of the L2 cache, so that each pass is slow. Its dtype is unrelated to the op's.
        dtype, size = torch.float32, 2 * self.properties.L2_cache_size
        ballast = torch.zeros(size // dtype.itemsize, dtype=dtype, device=self.torch_device)
        self.synchronize()
        with self.current(), self.on_side_stream(_DELAYED):
            for _ in range(_DELAY_PASSES):
                ballast.add_(1)
            yield
        self.synchronize()

    def can_capture(self) -> bool:
        with self.current():
            return not self.cuda.is_current_stream_capturing()

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        """A graph holds the address of cuBLAS's workspace, which torch frees whenever any graph of its stream goes.

        So the graphs for one stream share a memory pool, which the first of them keeps for good. The workspace is
        allocated there, and once it is freed only these graphs can get its memory. They never run at the same time.
        """
        graph = self.cuda.CUDAGraph()
        first = _first_graphs.get(key := (self.index, self.stream()))
        # torch.cuda.graph would synchronise the device and empty the allocator's cache.
        with self.current(), self.on_side_stream(_CAPTURING):
            graph.capture_begin(pool=first and first.pool(), capture_error_mode="thread_local")
            try:
                work()
            finally:
                graph.capture_end()
        _first_graphs.setdefault(key, graph)
        launch: Callable[[], None] = graph.replay
        return launch

    def identity(self) -> str:
        return f"gpu-{self.properties.uuid}"

    def nvidia_driver_version(self) -> str:
        return nvidia_driver.version()

    def cuda_version(self) -> CudaVersion | None:
        return nvidia_driver.cuda_version()

    def memory(self) -> int:
        return int(self.properties.total_memory)

    def memory_allocated(self) -> int:
        return torch.cuda.memory_allocated(self.index) if self.torch_device.type == "cuda" else 0


def open_device(name: str | torch.device) -> Device:
    """Opens `cpu`, `cuda`, `cuda:1` or `emulator`. The name `auto` means a GPU if there is one, or else the CPU."""
    text = str(name).strip().lower()
    if text == "auto":
        text = "cuda" if torch.cuda.is_available() else "cpu"
    if text == "emulator":
        return Emulator()
    kind, _, index = text.partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdecimal()):
        raise InputError(f"unknown device {str(name)!r}: choose from auto, cpu, cuda, emulator")
    if kind == "cpu":
        return Device()
    if int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"device {text} is not there: torch sees {torch.cuda.device_count()} GPUs (see tuner doctor)")
    return Gpu(int(index) if index else torch.cuda.current_device())
