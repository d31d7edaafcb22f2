from collections.abc import Callable
from typing import Any

_Key = tuple[int, bytes]  # a hash, and the words that were hashed

SOURCES: int  # the checksum of the sources that this was built from
MOST_HOOKS: int

def start(library: int, keys_offset: int, unusual_keys: int, *objects: object) -> None:
    """Finds torch's functions in a loaded library, or raises AttributeError."""

def repeat(method: Callable[..., Any], router: object, /, *arguments: object, **options: object) -> Any:
    """Takes the route for these arguments in `router.cache`, or else returns `method(router, *arguments, ...)`."""

def key_of_call(method: Callable[..., Any], router: object, /, *arguments: object, **options: object) -> _Key | None:
    """The key that `repeat` looks for. It is None if an argument is of a kind that no key can hold."""

def key_at_hook(site: int, cache: int, arguments: tuple[object, ...], /) -> _Key | None:
    """The key that a hook looks for, given all of the operator's arguments."""

def remember(key: _Key, objects: tuple[object, ...], flags: int, counting: object, kernel: object, /) -> None:
    """Adds a route. tuner/runtime/repeating.py describes its parts."""

def forget(cache: int, /) -> None:
    """Drops the routes under a number that its router no longer has."""

def count_routes() -> int: ...
def set_patched(router: object, /) -> None:
    """Names the router whose routes the hooks take. With None, they pass every call to torch."""

def dtype_code(tensor: object, /) -> int: ...
def flags_address() -> int:
    """Where the calling thread's flags are."""

def hook(
    site: int,
    namespace: str,
    name: str,
    key: str,
    kinds: str,
    for_gradients: bool,
    is_product: bool,
    python: int,
    torch: int,
    defaults: bytes,
    /,
) -> None:
    """Registers a native kernel for an operator. `python` and `torch` are the addresses of the kernels that it calls.

    `defaults` is empty unless a user's op is behind the operator, and then has a double for each argument.
    """

def unhook(site: int, /) -> None: ...
def time_operators(ours: str, /) -> None:
    """Times torch's operators from now on, in every thread, but for those named. Call it at most once."""

def take_operator_times() -> tuple[list[tuple[bytes, int, int]], int]:
    """The name, calls and nanoseconds of each since the last take, and the number of calls with nested ones."""

def multiply_add(threads: int, rounds: int, /) -> int:
    """Runs the CPU's widest multiply-adds in each thread, and returns the number of float32 flops."""
