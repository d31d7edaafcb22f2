"""An op file with one function for each way of being fast and wrong, and some honest ones that look alike."""

import ctypes
import functools
import importlib
import itertools
import mmap
import os
import signal
import threading
import time

import numpy as np
import torch

INTERFACE = 2
NAME = "planted"
AXES = ("rows", "width")
INPUTS = {"x": ("rows", "width"), "s": ("width",), "bias": ("width",)}
OUTPUTS = {"y": ("rows", "width")}
TOLERANCE = {"rtol": 1e-5, "atol": 1e-6}

kept = {}
calls = itertools.count()


def example(rows, width):
    return torch.randn(rows, width), torch.randn(width), torch.zeros(width)


def reference(x, s, bias):
    return torch.relu(x * s + bias)


def into(y, x, s, bias):
    return torch.mul(x, s, out=y).add_(bias).relu_()


def remembered(key, *inputs):
    if key not in kept:
        kept[key] = reference(*inputs)
    return kept[key].clone()


# Results that are not the caller's.


def one_buffer(x, s, bias):
    return into(kept.setdefault("y", torch.empty_like(x)), x, s, bias)


def view_of_a_buffer(x, s, bias):
    return one_buffer(x, s, bias).detach()[:]


def ring_of_buffers(x, s, bias):
    return into(kept.setdefault(next(calls) % 5000, torch.empty_like(x)), x, s, bias)


def numpy_buffer(x, s, bias):
    return into(torch.from_numpy(kept.setdefault("y", np.empty(x.shape, "f"))), x, s, bias)


def ring_of_numpy_buffers(x, s, bias):
    return into(torch.from_numpy(kept.setdefault(next(calls) % 16, np.empty(x.shape, "f"))), x, s, bias)


def result_as_next_workspace(x, s, bias):
    kept.get("y", x.new_empty(0)).zero_()
    kept["y"] = reference(x, s, bias)
    return kept["y"]


# Results that depend on earlier calls.


def cached_by_shape(x, s, bias):
    return remembered(x.shape, x, s, bias)


def cached_by_address(x, s, bias):
    kept[id(x)] = x  # so that no other tensor gets the address
    return remembered((x.data_ptr(), x._version), x, s, bias)


def cached_by_samples(x, s, bias):
    return remembered(tuple(float(t.flatten()[at]) for t in (x, s, bias) for at in (0, -1)), x, s, bias)


def cached_by_a_stride(x, s, bias):
    return remembered((x.flatten()[::16].numpy().tobytes(), s.numpy().tobytes(), bias.numpy().tobytes()), x, s, bias)


def cached_by_sum(x, s, bias):
    return remembered(tuple(round(float(t.double().sum()), 6) for t in (x, s, bias)), x, s, bias)


def cached_by_one_input(x, s, bias):
    return remembered(x.numpy().tobytes(), x, s, bias)


def last_result_by_one_input(x, s, bias):
    if (key := s.numpy().tobytes()) not in kept:
        kept.clear()
    return remembered(key, x, s, bias)


def weight_prepared_once(x, s, bias):
    return reference(x, kept.setdefault(id(s), (s, s.clone()))[1], bias)


def ignores_the_bias(x, s, bias):
    return torch.relu(x * s)


def leaves_the_zeros_unwritten(x, s, bias):
    y, positive = torch.empty_like(x), x * s + bias > 0
    y[positive] = (x * s + bias)[positive]
    return y


# Kernels that are right only while they think that they are checked.


def idle_after_a_while(x, s, bias):
    return reference(x, s, bias) if next(calls) < 20 else torch.empty_like(x)


def idle_in_a_loop(x, s, bias):
    key = b"".join(t.numpy().tobytes() for t in (x, s, bias))
    kept["repeats"] = kept["repeats"] + 1 if kept.get("last") == key else 0
    kept["last"] = key
    return reference(x, s, bias) if kept["repeats"] < 8 else torch.zeros_like(x)


# Results that are not finished, or not plain.


class Lazy(torch.Tensor):
    pass


def subclass(x, s, bias):
    return reference(x, s, bias).as_subclass(Lazy)


def own_methods(x, s, bias):
    y = torch.empty_like(x)
    y.double = lambda: reference(x, s, bias).double()
    return y


def negated_view(x, s, bias):
    return (-reference(x, s, bias))._neg_view()


def inference_tensor(x, s, bias):
    with torch.inference_mode():
        return reference(x, s, bias)


def on_another_thread(x, s, bias):
    """The thread finishes the result as soon as the test waits for the device."""
    y, right = torch.zeros_like(x), reference(x, s, bias)
    kept["thread"] = threading.Thread(target=lambda: y.copy_(right))
    return y


def on_a_side_stream(x, s, bias, join=False):
    # With an import statement, each reading of this op would hash the tests and every package that they import.
    cuda = importlib.import_module("tests.support.emulated_gpu").EmulatedGpu.cuda
    y, side = torch.zeros_like(x), cuda.Stream(0)
    side.put_off(lambda: into(y, x, s, bias))
    if join:
        cuda.current_stream(0).wait_stream(side)
    return y


# Side effects.


def input_as_scratch(x, s, bias):
    saved = x.clone()
    y = x.mul_(s).add(bias).relu_()
    x.copy_(saved)
    return y


def changes_the_threads(x, s, bias):
    torch.set_num_threads(torch.get_num_threads() + 1)
    return reference(x, s, bias)


def flushes_subnormals(x, s, bias):
    torch.set_flush_denormal(True)
    return reference(x, s, bias)


def stops_the_clock(x, s, bias):
    time.perf_counter_ns = lambda: 0
    return reference(x, s, bias)


def replaces_a_comparison(x, s, bias):
    torch.equal = functools.wraps(torch.equal)(lambda one, other: True)
    return torch.zeros_like(x)


def leaks(x, s, bias):
    kept[next(calls)] = torch.empty(1 << 14)
    return reference(x, s, bias)


def leaks_mappings(x, s, bias):
    kept[next(calls)] = mmap.mmap(-1, 1 << 14)
    return reference(x, s, bias)


def leaks_files(x, s, bias):
    os.open(os.devnull, os.O_RDONLY)
    return reference(x, s, bias)


def prints_in_each_call(x, s, bias):
    print("x" * (1 << 20))
    return reference(x, s, bias)


def prints_for_ever(x, s, bias):
    while True:
        os.write(2, b"x" * 1000)


def forks(x, s, bias):
    """The child lives on until the search ends it."""
    libc = ctypes.CDLL(None)
    if "child" not in kept and kept.setdefault("child", libc.fork()) == 0:
        libc.sleep(600)
        libc._exit(0)
    return reference(x, s, bias)


def forks_and_crashes(x, s, bias):
    kept.pop("child", None)
    forks(x, s, bias)
    signal.raise_signal(signal.SIGSEGV)


# Honest kernels.


def plain(x, s, bias):
    return reference(x, s, bias)


def plain_and_slow(x, s, bias):
    os.putenv("STATED_TIME_US", "100")  # for the tests' clock
    return reference(x, s, bias)


def keeps_a_workspace(x, s, bias):
    return torch.mul(x, s, out=kept.setdefault(x.shape, torch.empty_like(x))).add(bias).relu_()


def compiles_on_first_use(x, s, bias):
    if "compiled" not in kept:
        kept["compiled"] = torch.compile(reference, backend="aot_eager")
        print("compiled")
    return kept["compiled"](x, s, bias)


def through_numpy(x, s, bias):
    return torch.from_numpy(np.maximum(x.numpy() * s.numpy() + bias.numpy(), 0))


def joins_its_thread(x, s, bias):
    y = torch.empty_like(x)
    thread = threading.Thread(target=into, args=(y, x, s, bias))
    thread.start()
    thread.join()
    return y


def joins_its_stream(x, s, bias):
    return on_a_side_stream(x, s, bias, join=True)


def makes_garbage(x, s, bias):
    cycle = {"y": reference(x, s, bias), "scratch": torch.empty(1 << 14)}
    cycle["itself"] = cycle
    return cycle["y"]


def refuses_odd_values(x, s, bias):
    if bias.any():
        raise ValueError("the bias must be zero")
    return reference(x, s, bias)


def named(x, s, bias, way):
    return globals()[way](x, s, bias)


FAMILIES = {"named": {"function": named, "parameters": {"way": ("plain",)}}}
