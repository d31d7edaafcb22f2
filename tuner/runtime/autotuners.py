"""Gives Triton's autotuners the table's winners, and counts their launches while a program is recorded.

Triton prunes a kernel's configs only at a key that is not in its cache. Leaving it just the winner there puts that in
the cache untimed, and every later launch runs nothing of ours. A program that does not import Triton is not touched.
"""

import functools
import gc
import importlib
import json
import sys
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from tuner.runtime.counting import counter_of
from tuner.runtime.guest import is_from_signal_handler
from tuner.runtime.import_hook import after_import
from tuner.runtime.router import PLAIN_TYPES, Router
from tuner.runtime.tally import CallKind
from tuner.variants.load.autotuned import is_steered
from tuner.variants.load.devices import open_device
from tuner.variants.load.launches.live import Launch, place_of

# `tuner tune` sets this. It is given each launch, and the winner if there is one. It may return a config to use.
observer: Callable[[Launch, Any], Any] | None = None
_routers: Sequence[Router] = ()  # the last one serves
# Those that may have something in their caches, each with the rows that its cache is known to follow.
_autotuners: "weakref.WeakKeyDictionary[Any, object]" = weakref.WeakKeyDictionary()
_offered: ContextVar[Any] = ContextVar("offered", default=None)  # by the observer, for the launch under way
_chosen: ContextVar[Any] = ContextVar("chosen", default=None)  # the only config that the last pruning left
_winners: "weakref.WeakKeyDictionary[Any, dict[object, Any]]" = weakref.WeakKeyDictionary()  # of the recorded keys
_open_device = functools.cache(open_device)


def follow(routers: Sequence[Router]) -> None:
    """Takes the patch's own list. Call it again whenever the last router changes, gets a table or starts to record."""
    global _routers
    _routers = routers
    for router in routers[-1:]:
        _once_imported(_intercept_tuning)
        if router.ledgers:
            _once_imported(_intercept_launches)
        if router.triton_rows:
            _replace_earlier_choices(router)


@functools.cache
def _once_imported(intercept: Callable[[], None]) -> None:
    if "triton" in sys.modules and intercept is _intercept_tuning:  # it may have tuned already
        kind = _autotuner_class()
        _autotuners.update((each, None) for each in gc.get_objects() if issubclass(type(each), kind))
    after_import("triton", intercept)


def _autotuner_class() -> Any:
    return importlib.import_module("triton.runtime.autotuner").Autotuner


def _intercept_tuning() -> None:
    _intercept("prune_configs", _prune)
    _intercept("_bench", _bench)


def _intercept_launches() -> None:
    _intercept("run", _run)


def _intercept(name: str, hook: Callable[..., object]) -> None:
    """Puts the hook around a method of every autotuner, once, whether or not a subclass calls its parent's."""
    base, inside = _autotuner_class(), ContextVar[object](name, default=None)

    def wrap(kind: Any) -> None:
        if original := vars(kind).get(name):

            @functools.wraps(original)
            def method(autotuner: Any, /, *arguments: object, **keywords: object) -> object:
                if inside.get() is autotuner:
                    return original(autotuner, *arguments, **keywords)
                token = inside.set(autotuner)
                try:
                    return hook(original, autotuner, *arguments, **keywords)
                finally:
                    inside.reset(token)

            setattr(kind, name, method)
        for subclass in kind.__subclasses__():
            wrap(subclass)

    wrap(base)
    earlier = vars(base).get("__init_subclass__")

    def wrap_subclass(kind: Any, /, **options: object) -> None:
        (earlier.__get__(None, kind) if earlier else super(base, kind).__init_subclass__)(**options)
        wrap(kind)

    base.__init_subclass__ = classmethod(wrap_subclass)


def _prune(original: Callable[..., object], autotuner: Any, keywords: dict[str, Any]) -> object:
    launch = Launch(autotuner, tuple(autotuner.nargs.values()), keywords)
    router = next(iter(_routers[-1:]), None)
    if router is None or _autotuners.setdefault(autotuner, router.triton_rows) is not router.triton_rows:
        _autotuners[autotuner] = None
    config = _offered.get() or (_winner(router, launch) if router else None)
    _chosen.set(config)
    if config is None:
        return original(autotuner, keywords)
    if keywords.get("warmup") is False:  # Triton applies `reset_to_zero` before the launch that follows its tuning
        autotuner.pre_hook(launch.named | keywords | config.all_kwargs(), reset_only=True)
    return [config]


def _bench(original: Callable[..., object], autotuner: Any, /, *arguments: object, **keywords: object) -> object:
    """Triton before 3.8 times even a config that has no rival."""
    return [0.0] * 3 if keywords["config"] is _chosen.get() else original(autotuner, *arguments, **keywords)


def _winner(router: Router, launch: Launch, key: tuple[object, ...] | None = None) -> Any:
    """The kernel's own config for the key's row. With a `key`, the launch has no arguments, and nothing is pruned."""
    try:
        op, dtype, shape = place_of(launch.autotuner, launch.key if key is None else key)
        rows = router.triton_rows.get((op, dtype, shape.key), ())
        if (row := next((row for row in rows if row.device_name == _open_device(launch.device).name), None)) is None:
            return None
        if row.toolchain == launch.toolchain and row.source_hash.startswith(launch.digest):
            if key is not None:
                launch.configs = launch.autotuner.configs
            return launch.config_with(json.loads(row.params))
        why = f"its rows are for {row.toolchain}" if row.toolchain != launch.toolchain else "it has been edited"
    except Exception as error:
        if is_from_signal_handler(error):
            raise
        return None
    if key is None:
        router.warn(f"Triton's own tuner chooses for {op}, because {why}: tune the program again")
    return None


def _replace_earlier_choices(router: Router) -> None:
    """An entry is never deleted, because another thread may be between finding it and reading it."""
    for autotuner, followed in list(_autotuners.items()):
        _autotuners[autotuner] = router.triton_rows
        for key in () if followed is router.triton_rows else list(autotuner.cache):
            if config := _winner(router, Launch(autotuner, (), {}), key):
                autotuner.cache[key] = config


def _run(original: Callable[..., Any], autotuner: Any, /, *arguments: object, **keywords: object) -> object:
    router = next(iter(_routers[-1:]), None)
    if not (router and router.ledgers) or len(autotuner.configs) < 2 or keywords.get("warmup") or is_steered():
        return original(autotuner, *arguments, **keywords)
    launch, counter, offered = Launch(autotuner, arguments, keywords), None, None
    try:
        if all(type(x) in PLAIN_TYPES and not x.is_meta for x in launch.tensors):  # or else a tracer is at work
            if launch.key not in (winners := _winners.setdefault(autotuner, {})):
                winners[launch.key] = _winner(router, launch)
            winner, device, (op, dtype, shape) = winners[launch.key], launch.device, place_of(autotuner, launch.key)
            match = "fallback" if winner is None else "exact"
            kind = CallKind(op, dtype, str(device), str(shape), match, _open_device(device).threads(), True)
            counter = counter_of(router.ledgers, kind, device)
            offered = observer(launch, winner) if observer else winner
    except Exception as error:
        if is_from_signal_handler(error):
            raise
        router.warn(f"the Triton kernel {autotuner.base_fn.__name__} is not recorded: {error}")
    token, call = _offered.set(offered), functools.partial(original, autotuner, *arguments, **keywords)
    try:
        return counter.time(call, ()) if counter else call()
    finally:
        _offered.reset(token)
