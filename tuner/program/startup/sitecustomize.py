"""Runs at the start of every Python under `tuner run`, and starts the table once the program has imported torch.

That Python may be an old one, or lack our package. So this file uses only old syntax and the modules that Python has
loaded anyway. `tuner/program/settings.py` describes the variables that it reads.
"""

import atexit
import os
import sys
import time

TYPE_CHECKING = False  # typing is slow to import
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

PREFIX = "_TUNER_RUN_"
# A process that imports one of these is a command or a worker of ours, and must measure torch as it is.
_MEASURING = ("tuner.cli", "tuner.measure")
_FOLDER = os.path.dirname(__file__)
_PACKAGE = os.path.dirname(os.path.dirname(_FOLDER))
_FILES = sys.modules["_frozen_importlib_external"]  # what importlib.machinery offers, without importing that


def say(text: str) -> None:
    """Not a Python warning, which the program may have turned into an error."""
    try:
        sys.stderr.write("tuner: warning: " + " ".join(text.split()) + "\n")
    except (AttributeError, OSError, ValueError):  # the program has no standard error
        return


class Stopwatch:
    """The time that the process has run, without the imports during which it called none of our ops."""

    def __init__(self) -> None:
        self.activity: Callable[[], int] = lambda: 0  # the recorder makes this a number that changes with any call
        self.restart()

    def restart(self) -> None:
        self._start, self.left_out_ns = time.perf_counter(), 0

    def seconds(self) -> float:
        return max(time.perf_counter() - self._start - self.left_out_ns / 1e9, 0.0)

    def leaving_out(self, function: "Callable[..., Any]") -> "Callable[..., Any]":
        def timed(*arguments: object) -> object:
            start, activity, before = time.perf_counter(), self.activity(), self.left_out_ns
            try:
                return function(*arguments)
            finally:
                if activity == self.activity():  # nested and concurrent imports overlap, so their times cannot be added
                    self.left_out_ns = max(self.left_out_ns, before + int((time.perf_counter() - start) * 1e9))

        return timed

    def leave_out_imports(self) -> None:
        """Python has no hook for the end of an import, but each first import goes through this one function."""
        machinery = vars(sys.modules["_frozen_importlib"])
        timed = machinery["_find_and_load"] = self.leaving_out(machinery["_find_and_load"])
        # A warning that names its importer passes over the frames of this file name.
        timed.__code__ = timed.__code__.replace(co_filename="<frozen importlib._bootstrap>")


class StandardModules:
    """Inside, the name of a standard module means that module, even if the program has its own `secrets.py`.

    Afterwards it means the program's again.
    """

    def __enter__(self) -> None:
        standard = os.path.dirname(os.__file__)
        first = sys.path.index(standard) if standard in sys.path else 0
        self._find, self._path = _FILES.PathFinder.find_spec, sys.path[first:]
        self._names = set()
        for name in getattr(sys, "stdlib_module_names", ()):
            own = getattr(self._find(name, sys.path[:first]), "origin", None)
            if own and (name not in sys.modules or getattr(sys.modules[name], "__file__", None) == own):
                self._names.add(name)
        self._programs = self._take_out()
        if self._names:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        return self._find(name, self._path) if name in self._names else None

    def __exit__(self, *_: object) -> None:
        if self._names:
            sys.meta_path.remove(self)
        self._take_out()
        sys.modules.update(self._programs)

    def _take_out(self) -> "dict[str, Any]":
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.split(".")[0] in self._names}


class Membership:
    """This process's part in the run."""

    def __init__(self, variables: "dict[str, str]") -> None:
        self._variables, self._clock, self._has_left = variables, Stopwatch(), False
        self._instrument: Any = None
        if variables.get(PREFIX + "JOURNALS") and sys.version_info >= (3, 11):
            atexit.register(self._finish)  # the first to be registered runs last, when workers have been ended
            if not variables.get(PREFIX + "RECORD"):  # only `tuner tune` asks for the seconds
                self._clock.leave_out_imports()
                os.register_at_fork(after_in_child=self._clock.restart)
        after_import = _import_hook()
        for name in _MEASURING:  # first, because one of these may be what imports torch
            after_import(name, self._leave)
        after_import("torch", self._start)

    def _start(self) -> None:
        if self._has_left:
            return
        try:
            with StandardModules():
                instrument = self._import("tuner.program.instrument")
                instrument.start(self._variables, self._clock)
            self._instrument = instrument
        except Exception as error:  # noqa: BLE001 - whatever is wrong, the program must run
            say(f"{sys.executable} runs on torch alone, without the table: {error}")

    def _import(self, name: str) -> "Any":
        import importlib.util

        if sys.version_info < (3, 11):
            raise ImportError("variant-tuner needs Python 3.11 or later")
        is_loaded = sys.modules.get("tuner") is not None
        spec = sys.modules["tuner"].__spec__ if is_loaded else importlib.util.find_spec("tuner")
        if _is_ours(spec):
            return importlib.import_module(name)
        script = sys.argv[0] if sys.argv else ""  # `__main__` has no file at exit, nor in a spawned worker
        if is_loaded or (spec is not None and spec.origin != os.path.abspath(script)):
            raise ImportError("another module, or another release, has the name tuner there")
        if sys.prefix != self._variables.get(PREFIX + "ENVIRONMENT"):
            raise ImportError("variant-tuner is not installed there")
        # This is the environment of `tuner run`, which was started in a checkout or is hidden by the script's name.
        ours: Any = importlib.util.spec_from_file_location("tuner", os.path.join(_PACKAGE, "__init__.py"))
        sys.modules["tuner"] = importlib.util.module_from_spec(ours)
        ours.loader.exec_module(sys.modules["tuner"])
        return importlib.import_module(name)

    def _leave(self) -> None:
        """Takes this process, and those that it starts, out of the run. A nested `tuner run` reads the rest."""
        if _is_ours(sys.modules["tuner"].__spec__):
            self._has_left = True
            os.environ.pop(PREFIX + "TABLE", None)
            if self._instrument is not None:
                self._instrument.stop()

    def _finish(self) -> None:
        """Even a process without torch saves, since it may be the last one left after its workers were killed."""
        if self._instrument is not None:
            self._instrument.finish()
        elif self._variables.get(PREFIX + "RECORD") and os.path.isdir(self._variables[PREFIX + "JOURNALS"]):
            try:
                with StandardModules():
                    settings = self._import("tuner.program.settings").Settings.read(self._variables)
                    self._import("tuner.program.saving").save_at_exit(settings, None)
            except ImportError:
                return


def _import_hook() -> "Callable[[str, Callable[[], object]], None]":
    """If the package has loaded its hook already, only that one knows which of our modules are halfway through."""
    name, path = "tuner.runtime.import_hook", os.path.join(_PACKAGE, "runtime", "import_hook.py")
    hook: Any = sys.modules.get(name)
    if not hasattr(hook, "after_import"):
        hook = type(sys)(name)
        _FILES.SourceFileLoader(name, path).exec_module(hook)
    return hook.after_import  # type: ignore[no-any-return]


def _is_ours(spec: "Any") -> bool:
    folders = getattr(spec, "submodule_search_locations", None) or ()
    return any(os.path.exists(os.path.join(folder, "program", "startup", "sitecustomize.py")) for folder in folders)


def join_late() -> None:
    """For a Python whose launcher put another `sitecustomize` first, so that this folder is still on the path."""
    if _FOLDER in sys.path:
        entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        if _FOLDER in entries:  # spawned workers get this process's `sys.path`, so they must join as they start
            os.environ["PYTHONPATH"] = os.pathsep.join(sorted(entries, key=lambda entry: entry != _FOLDER))
        _join()


def _join() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != _FOLDER]
    sys.path_importer_cache.pop(_FOLDER, None)
    if PREFIX + "TABLE" in os.environ:
        Membership({name: value for name, value in os.environ.items() if name.startswith(PREFIX)})


def _main() -> None:
    _join()
    # The user's own module takes this one's place. If there is none, Python expects the ImportError and ignores it.
    del sys.modules["sitecustomize"]
    __import__("sitecustomize")


if __name__ == "sitecustomize":
    _main()
