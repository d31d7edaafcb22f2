"""An exported library, called through ctypes as a C program would call it."""

import ctypes
import re
import tempfile
from dataclasses import replace
from pathlib import Path

import torch

from tests.support.own_ops import row_of
from tuner.library.export import HEADER, LIBRARY, library_of
from tuner.runtime.lookup import checked_conditions
from tuner.store.rows import Serves
from tuner.variants.build.flags import target_flags
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import TRANSLATION_UNIT, Recipe
from tuner.variants.ops.registry import OPS
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import host_target

OK, NO_ROW, GAVE_UP, BAD_ARGUMENT, FAILED = range(5)
PLANTED = """\
#include <stdint.h>
#include <stdio.h>
#define API extern "C" __attribute__((visibility("default")))
API int tuner_abi_version() { return 1; }
API int tuner_supports(const int64_t*) { return 1; }
API int64_t tuner_workspace(const int64_t*, int) { return %d; }
API const char* tuner_describe(int) { return "%s"; }
API int tuner_run(void** buffers, const int64_t* dims, const int64_t* strides, void* workspace, void* stream, int) {%s}
"""


def planted_binary(body, workspace=0):
    """A kernel that every built-in op accepts."""
    source = PLANTED % (workspace, " ".join(op.marker.decode() for op in OPS), body)
    return build(Recipe(host_target(), {TRANSLATION_UNIT: source}, target_flags(host_target())))


def checked_row(op, variant, shape):
    row = row_of(op, variant, Shape.parse(op.axes, shape), time_us=1.0)
    return replace(row, serves=Serves({**row.serves, **checked_conditions(op, row.threads)}))


class Options(ctypes.Structure):
    _fields_ = (("threads", ctypes.c_int), ("on_gpu", ctypes.c_int), ("stream", ctypes.c_void_p))


class Exported:
    def __init__(self, rows, accuracy="strict"):
        self.made = library_of(rows, rows, accuracy)
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder) / LIBRARY).write_bytes(self.made.files[LIBRARY])
            self._handle = ctypes.CDLL(str(path))
        self._handle.tuned_message.restype = self._handle.tuned_select.restype = ctypes.c_char_p

    def __call__(self, function, *arguments, on_gpu=False):
        options = Options(torch.get_num_threads(), on_gpu)
        return self._handle[function](*map(_in_c, arguments), ctypes.byref(options))

    def select(self, function, *sizes):
        sizes, options = (ctypes.c_int64 * len(sizes))(*sizes), Options(torch.get_num_threads())
        found = self._handle.tuned_select(function.encode(), sizes, ctypes.byref(options))
        return found and found.decode()

    def message(self):
        return self._handle.tuned_message().decode()

    def comments(self, function):
        """What the header says of each parameter."""
        prototype = self.made.files[HEADER].decode().partition(f" {function}(")[2].partition("tuned_options")[0]
        return re.findall(r"/\* (.*) \*/", prototype)


def _in_c(value):
    if isinstance(value, torch.Tensor):
        return ctypes.c_void_p(value.data_ptr())
    return None if value is None else ctypes.c_double(value) if isinstance(value, float) else ctypes.c_int64(value)
