"""A *plain function* is a user's C, C++ or CUDA function that knows nothing of the C interface, so it gets a wrapper.

The `dims` that its wrapper is called with are not the op's axes, but numbers that Python works out from them. For a
CUDA kernel they begin with the launch's grid, block and shared bytes, and the bytes of each buffer. Then come the
numbers that the arguments and the constants need.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

LAUNCH_DIMS = 7  # three sizes of the grid, three of the block, and the bytes of dynamic shared memory
# The least bytes between two pieces of scratch memory in the workspace, which are watched for overruns.
SCRATCH_GAP = 256


class Argument(NamedTuple):
    name: str  # as the op file writes it
    # A `word` is a parameter whose values are names in the source.
    origin: Literal["tensor", "scalar", "size", "constant", "word", "scratch", "stream"]
    type: str  # the dtype of a tensor or of scratch memory, or else double or int64_t
    position: int = 0  # in `buffers`. For a size it is in `dims`, as are the offset and then the bytes of scratch.
    itemsize: int = 0  # of a tensor, or of scratch memory
    optional: bool = False
    zeroed: bool = False  # of scratch memory


class Constant(NamedTuple):
    """An input that is copied to a `__constant__` variable before each launch."""

    symbol: str
    input: Argument
    bytes_position: int | None  # in `dims`; a scalar has none


class PlainFunction(NamedTuple):
    arguments: tuple[Argument, ...]
    flags: tuple[str, ...] = ()  # for the compiler
    is_kernel: bool = False  # if not, it runs on the host, and may launch kernels itself
    is_extension: bool = False  # if so, it takes and returns torch's tensors, and does not get the C interface
    constants: tuple[Constant, ...] = ()
    scratch_sizes: Callable[..., dict[str, tuple[int, ...]]] = lambda params, shape: {}  # by name
    text: str | None = None  # stands in for the source file's own
    # The parameters that the op file puts to use itself, so that they matter even if they are no macros.
    passed: frozenset[str] = frozenset()  # as arguments
    sizing: frozenset[str] = frozenset()  # for the launch or for scratch memory
