"""How asyncio tasks are stopped, by a signal or by the error of another."""

import asyncio
import contextlib
import signal
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator
from functools import partial
from types import FrameType
from typing import Any, TypeVar

R = TypeVar("R")

LONGEST_WAIT_S = 0.25  # a thread that waits for a task does so for no longer at a time, because it cannot be cancelled


def run_interruptibly(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, R]) -> R:
    """If a signal's handler raises, as Ctrl-C's does, the work is cancelled first and the exception raised afterwards.

    Raised at once, it could cut short a write to the store, or make the loop lose a task.
    """
    task, raised = loop.create_task(work), list[BaseException]()

    def put_off(handler: Callable[..., object], number: int, frame: FrameType | None) -> None:
        try:
            handler(number, frame)
        except BaseException as error:  # noqa: BLE001 (it is raised below)
            if not raised:
                loop.call_soon_threadsafe(task.cancel)
            raised.append(error)

    try:
        with _stop_signals(lambda handler: partial(put_off, handler) if callable(handler) else handler):
            return loop.run_until_complete(task)
    finally:
        if raised:
            raise raised[0]


def uninterrupted() -> contextlib.AbstractContextManager[None]:
    """Ignores SIGINT and SIGTERM, so that a second Ctrl-C cannot cut short the clean-up after the first."""
    return _stop_signals(lambda handler: signal.SIG_IGN)


@contextlib.contextmanager
def _stop_signals(replacement_for: Callable[[Any], Any]) -> Iterator[None]:
    with contextlib.ExitStack() as restore:
        with contextlib.suppress(ValueError):  # only the main thread may set a handler
            for number in (signal.SIGINT, signal.SIGTERM):
                handler = signal.signal(number, replacement_for(signal.getsignal(number)))
                restore.callback(signal.signal, number, handler)
        yield


@contextlib.asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """The first error cancels the other tasks, and is raised as it is, not in a group."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except BaseExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__


async def side_by_side(works: Iterable[Coroutine[Any, Any, R]]) -> list[R]:
    async with task_group() as group:
        tasks = list(map(group.create_task, works))
    return [task.result() for task in tasks]
