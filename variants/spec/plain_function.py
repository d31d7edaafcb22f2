"""A *plain function* is a user's C, C++ or CUDA function that knows nothing of the C interface, so it gets a wrapper.

The `dims` that its wrapper is called with are not the op's axes, but numbers that Python works out from them. For a
CUDA kernel they begin with the launch's grid, block and shared bytes, and the bytes of each buffer. Then come the sizes
that are passed to the function.
"""

from typing import Literal, NamedTuple

LAUNCH_DIMS = 7  # three sizes of the grid, three of the block, and the bytes of dynamic shared memory


class Argument(NamedTuple):
    name: str  # as the op file writes it
    origin: Literal["tensor", "scalar", "size", "constant"]
    type: str  # a tensor's dtype, or else double or int64_t
    position: int = 0  # in `buffers`, or for a size in `dims`
    itemsize: int = 0  # of a tensor


class PlainFunction(NamedTuple):
    arguments: tuple[Argument, ...]
    flags: tuple[str, ...] = ()  # for the compiler
