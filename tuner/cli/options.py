"""How a command is declared: the kinds of option, and the options that several commands share."""

import argparse
import contextlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tuner.search.defaults import DEFAULT_BUDGET_S
from tuner.variants.errors import InputError, choose
from tuner.variants.ops.catalog import AXES, DEFAULT_OP
from tuner.variants.spec.family import ACCURACIES
from tuner.variants.spec.precision import ALL_PRECISIONS, DEFAULT_PRECISION, PRECISIONS, dtype_name

Options = argparse.Namespace

DEVICES = ("auto", "cpu", "cuda")
SHOWN_TRIALS = 200  # in a table, unless --last says otherwise
# The modules that define these two would delay the start of `tuner run`. Tests keep the copies equal.
SAMPLERS = ("gp", "tpe", "random")
OUTCOMES = ("ok", "wrong", "build_error", "launch_error", "crash", "hang", "lost")


class Command:
    """It only notes its options, because making a parser for every command would delay a program's start."""

    def __init__(self, name: str, summary: str, *, module: str = "", json: bool = True, store: bool = True) -> None:
        """It is run by the function of its name in `module`, which by default has that name too.

        With `store` it has --store, and warns if that does not exist. The method adds only the option.
        """
        self.name, self.summary, self.module, self.needs_store = name, summary, module or name, store
        self.note = ""  # follows the summary in the command's own help
        self.examples = [""]  # the words after its name
        self.exclusive: Sequence[str] = ()  # the options that exclude each other
        self.options: dict[str, dict[str, Any]] = {}  # the arguments of `add_argument`
        if json:
            self.flag("--json", "print one JSON document")
        if store:
            self.store()

    def option(self, name: str, metavar: str | None, about: str, **settings: Any) -> None:
        self.options[name] = {"metavar": metavar, "help": about, **settings}

    def flag(self, name: str, about: str) -> None:
        self.options[name] = {"action": "store_true", "help": about}

    def choice(self, name: str, choices: Sequence[str], about: str, default: str | None = None) -> None:
        self.option(name, None, about, choices=choices, default=default)

    def path(self, name: str, about: str, metavar: str = "FILE", **settings: Any) -> None:
        self.option(name, metavar, about, type=Path, **settings)

    def repeated(self, name: str, metavar: str, about: str, **settings: Any) -> None:
        self.option(name, metavar, about, action="append", default=[], **settings)

    def whole(self, name: str, least: int, most: int, about: str, metavar: str = "N", **settings: Any) -> None:
        def read(text: str) -> int:
            if not re.fullmatch(r"\s*[0-9]{1,19}\s*", text) or not least <= int(text) <= most:
                raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} to {most:,}")
            return int(text)

        self.option(name, metavar, about, type=read, **settings)

    def store(self) -> None:
        about = "the folder of trials and tables; default: $TUNER_STORE, or one in your data folder"
        self.option("--store", "DIR", about)

    def config(self) -> None:
        self.path("--config", "a TOML file; default: tuner.toml in the store, if it exists")

    def program(self) -> None:
        """Everything from the program's first word on is the program's, even without the `--`."""
        self.option("command", "-- COMMAND…", "the program to run, and its arguments", nargs=argparse.REMAINDER)

    def seed(self, about: str) -> None:
        self.whole("--seed", 0, 2**32 - 1, f"{about}; default: 0", default=0)

    def threads(self, about: str = "threads on the CPU; default: torch's, within limits") -> None:
        self.whole("--threads", 1, 1024, about)

    def shape(self, about: str) -> None:
        """It takes several words, because an unquoted `8 x 2048` is three."""
        ops_with_axes: dict[str, list[str]] = {}
        for name, axes in AXES.items():
            optional = "".join(f" [x {axis}]" for axis in axes[len(axes.required) :])
            ops_with_axes.setdefault(" x ".join(axes.required) + optional, []).append(name)
        listing = "; ".join(f"{axes} for {', '.join(names)}" for axes, names in ops_with_axes.items())
        self.repeated("--shape", "8x2048", f"{about}. The axes are {listing}", nargs="+")

    def one_op(self, about_shape: str) -> None:
        self.option("--op", "NAME|FILE.py", f"{', '.join(AXES)}, or your own op; default: {DEFAULT_OP}")
        dtypes = f"{' or '.join(each.name for each in PRECISIONS)}, or one of your op's DTYPES"
        self.option("--dtype", None, f"{dtypes}; default: {DEFAULT_PRECISION}, or the first of those", type=dtype_name)
        self.shape(about_shape)

    def filters(self) -> None:
        self.option("--op", "NAME|FILE.py", "only this op")
        self.option("--dtype", None, "only this dtype, such as float64", type=_known_dtype)
        self.shape("only this shape; repeat it for more")
        self.option("--device", "TEXT", "only cpu, only cuda, or only devices with this in their name")

    def work(self) -> None:
        """What to tune, and for how long."""
        self.one_op("a shape to tune, or a range such as 1..4096x32; repeat it for more")
        self.repeated("--shapes", "FILE", "a list of shapes, or a workload", type=Path)
        self.repeated("--suite", "NAME", "a named list of the op's shapes")
        self.choice("--accuracy", ACCURACIES, "default: strict", "strict")
        trials = "the kernels to try at each shape, counting reused trials; default: until more no longer pay"
        self.whole("--trials", 1, 10**6, trials)
        budget = f"the most time for each shape's trials; default: {DEFAULT_BUDGET_S:.0f} s, or no limit with --trials"
        self.option("--budget", "90s", budget, type=duration)

    def cluster(self) -> None:
        self.option("--ray-address", "HOST:PORT", "tune on an existing Ray cluster")
        most = "the most GPUs, or CPU nodes of a cluster, to hold at one time; default: as many as the work can use"
        self.whole("--max-devices", 1, 10**6, most)

    def comparison(self, about_shape: str) -> None:
        self.one_op(about_shape)
        self.repeated("--variant", "ID", "also compare this variant; repeat it for more")
        self.choice("--device", DEVICES, "default: auto, a GPU if there is one", "auto")
        self.threads()
        self.choice("--accuracy", ACCURACIES, "default: strict", "strict")


def duration(text: str) -> float:
    from tuner.formatting import seconds_of  # it would delay the start of `tuner run`

    try:
        return seconds_of(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def share(text: str) -> float:
    number = text.strip().removesuffix("%")
    with contextlib.suppress(ValueError):
        if 0 <= (value := float(number) / (1 if number == text.strip() else 100)) <= 1:
            return value
    raise argparse.ArgumentTypeError(f"{text!r} is not a share from 0 to 1, such as 0.03 or 3%")


def _known_dtype(text: str) -> str:
    try:
        return choose("dtype", dtype_name(text), {precision.name: precision for precision in ALL_PRECISIONS}).name
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
