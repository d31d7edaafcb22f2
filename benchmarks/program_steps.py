"""Runs three steps of each program of a suite, as a command for `tuner tune` or `tuner compare`.

It imports nothing of the tuner's, because a process that measures kernels is never recorded.
"""

import argparse
import importlib
from collections.abc import Callable

import torch

from benchmarks import real_programs

Step = Callable[[], torch.Tensor]
SUITES = ("real", "batched")  # real_programs/ and torch_programs.py


def programs_of(suite: str, only: list[str] | None) -> dict[str, Callable[[], Step]]:
    if suite == "real":
        names = [name for name in real_programs.NAMES if name in (only or [name])]
        return {name: importlib.import_module(f"{real_programs.__name__}.{name}").make for name in names}
    makers = importlib.import_module("benchmarks.torch_programs").ALL
    return {make.__name__: make for make in makers if make.__name__ in (only or [make.__name__])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("only", nargs="*", metavar="NAME", help="default: every program")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--steps", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    for make in programs_of(options.suite, options.only).values():
        step = make()
        for _ in range(options.steps):
            step()


if __name__ == "__main__":
    main()
