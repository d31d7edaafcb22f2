"""Host memory that shows whether it was ever written, even by native code that then put the old values back."""

import functools
import mmap

import torch

from tuner.variants.load.shared_library import file_in_memory


class WatchedMemory:
    """A private mapping of a file. A page follows changes to that file only until it is first written."""

    def __init__(self, content: torch.Tensor) -> None:
        """`content` is a vector of bytes."""
        with file_in_memory() as file:
            file.truncate(len(content))
            self._file, self.bytes = (
                torch.frombuffer(mmap.mmap(file.fileno(), len(content), flags), dtype=torch.uint8)
                for flags in (mmap.MAP_SHARED, mmap.MAP_PRIVATE)
            )
        self._file.copy_(content)

    def was_written(self) -> bool:
        follows = torch.equal(self._file.bitwise_not_(), self.bytes)
        self._file.bitwise_not_()
        return not follows


@functools.cache
def can_watch() -> bool:
    """POSIX lets a system copy a page as soon as it is read, and a sandbox may forbid files in memory."""
    try:
        memory = WatchedMemory(torch.zeros(1, dtype=torch.uint8))
    except OSError:
        return False
    return not (memory.bytes.any() or memory.was_written())
