"""Puts the table behind torch in a process of `tuner run`. `startup/sitecustomize.py` calls it after torch's import."""

import contextlib
import functools
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from tuner.program.decoded import recall
from tuner.program.settings import Settings
from tuner.program.startup.sitecustomize import Stopwatch, say
from tuner.runtime import loading
from tuner.runtime.dispatch import make_dispatch
from tuner.runtime.operators.patch import close_patch, open_patch
from tuner.runtime.router import record_all
from tuner.runtime.source import source_of
from tuner.runtime.source.op_files import read_op_files
from tuner.store.errors import TableError
from tuner.variants.errors import InputError
from tuner.variants.spec.private_torch import UNSUPPORTED

# Exported programs find a table by its number, so the program's own first table must still get 0. Even means strict.
_ROUTER_NUMBER = -2
_undo, _at_exit = contextlib.ExitStack(), contextlib.ExitStack()


def start(variables: Mapping[str, str], clock: Stopwatch) -> None:
    settings = Settings.read(variables)
    if UNSUPPORTED:
        say(f"every call goes to torch: {UNSUPPORTED}")
    with warnings.catch_warnings(action="ignore"), contextlib.ExitStack() as undo:
        source = replace(source_of(settings.table), optional=bool(settings.optional))
        try:
            source = replace(source, ops=read_op_files(settings.op_files.splitlines()))
        except InputError as error:  # it was readable when the command started
            say(f"--op is ignored: {error}")
        try:
            loaded = source.read(decoded=recall(settings.decoded))
        except TableError as error:  # it was usable when the command started
            loaded = None
            say(f"calls go to torch: {error}")
        dispatch = make_dispatch(source, loaded, _ROUTER_NUMBER)
        dispatch._router.warn = functools.cache(say)  # once for each text
        if settings.journals:
            from tuner.program.recorder import Recorder

            recorder = Recorder(settings, clock, dispatch._router.ops.replacing)
            _at_exit.callback(recorder.finish)
            record_all(recorder)
            undo.callback(record_all, None)
        if settings.launches:
            from tuner.program.launches import LaunchSaver
            from tuner.runtime import autotuners

            autotuners.observer = LaunchSaver(Path(settings.launches), clock)
        read = clock.leaving_out(lambda wanted: wanted.read(decoded=dispatch._loaded))
        loading.use_run(loading.Run(source, read, dispatch))
        undo.callback(loading.use_run, None)
        undo.callback(close_patch, dispatch._router)
        open_patch(dispatch._router)
        _undo.push(undo.pop_all())


def stop() -> None:
    """Gives torch its own kernels back."""
    _undo.close()


def finish() -> None:
    _at_exit.close()
