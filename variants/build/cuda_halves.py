"""Splits a CUDA extension's source in two, so that nvcc never reads torch's headers.

nvcc cannot precompile a header, and takes a minute over those. So the *host half*, which only declares the kernels,
goes to the host's compiler. The *device half* lacks the host's functions, and goes to nvcc, which gives each kernel a
stub of the same name. The split is made on the text. If it goes wrong, a half fails to compile or to link, and nvcc
then gets the whole source.
"""

import re
from collections.abc import Iterable, Iterator

from tuner.variants.build.includes import OWN_FOLDER, Files
from tuner.variants.build.source_text import (
    DIRECTIVE,
    Edit,
    after_group,
    code_of,
    defines_kernel,
    edited,
    launches,
    line_breaks,
    outer_level,
    without_code,
    without_includes,
)

# With these, the halves could both compile and yet disagree: each would have its own variable, or take its own branch.
_INSEPARABLE = re.compile(r"\bcuda\w*Symbol|\b__(?:managed|CUDACC|NVCC)__|\b__CUDACC_VER")
_FOR_NVCC = r"(?:cub|thrust|cuda|cute|cutlass)/.*|mma\.h|cooperative_groups.*|cuda_pipeline.*|(?:ATen|c10)/.*\.cuh"
_FOR_HOST = r"torch/(?!headeronly).*|pybind11/.*|Python\.h|c10/(?:cuda|core)/.*\.h|ATen/(?!Acc|OpMath|Numeric).*\.h"
# The parts of torch that kernels use, by what shows that one does.
_SMALL_HEADERS = {
    "c10/util/Half.h": "Half",
    "c10/util/BFloat16.h": "BFloat16",
    "c10/macros/Macros.h": r"\bC10_|CUDA_KERNEL_ASSERT",
    "ATen/core/TensorAccessor.h": "TensorAccessor",
    "cuda_fp16.h": "half",
    "cuda_bf16.h": "bfloat16",
}
_DEVICE_PRELUDE = """\
#include <algorithm>
#include <cassert>
#include <cstdint>
#include <limits>
namespace c10 {}
namespace at { using namespace c10; }
namespace torch { using namespace at; }
"""


def host_half(files: Files) -> Files | None:
    """The user's files. It is None if they cannot be split."""
    half = {
        name: edited(without_includes(text, _FOR_NVCC), _external_kernels, _device_bodies, _launches)
        for name, text in files.items()
    }
    return None if any(_INSEPARABLE.search(code_of(text)) for text in half.values()) else half


def device_half(files: Files, wrapper: str, undefined: Iterable[str]) -> tuple[str, Files]:
    """Returns the unit and the user's files. `undefined` are the host half's symbols, as `nm -C` prints them."""
    half = {
        name: edited(without_includes(text, _FOR_HOST), _external_kernels, _host_code) for name, text in files.items()
    }
    everything = "\n".join(half.values())
    templates = (each.removeprefix("void ") for each in undefined if re.match(r"void [\w:]+<", each))
    instances = "".join(f"template __global__ void {each};\n" for each in templates if defines_kernel(everything, each))
    code = code_of(everything + instances)
    headers = "".join(f"#include <{name}>\n" for name, sign in _SMALL_HEADERS.items() if re.search(sign, code))
    source = "".join(re.findall(rf'(?m)^(?:enum |#define |#undef |#include "{OWN_FOLDER}/).*\n', wrapper))
    return _DEVICE_PRELUDE + headers + source + instances, half


def _without_directives(code: str) -> str:
    return DIRECTIVE.sub(lambda found: re.sub(r"[^\n]", " ", found[0]), code)


def _external_kernels(text: str, code: str) -> Iterator[Edit]:
    """The host half must be able to link to every kernel."""
    specifier = r"\b(?:static|inline)\b(?=[^;{}()]*__global__)|(?<=__global__)\s+(?:static|inline)\b"
    for found in re.finditer(rf"{specifier}|\bnamespace(?=\s*\{{)", code):
        yield *found.span(), "inline namespace tuner_unnamed" if found[0] == "namespace" else line_breaks(found[0])


def _device_bodies(text: str, code: str) -> Iterator[Edit]:
    code = _without_directives(code)
    for word in re.finditer(r"\b__(global|device)__\b", code):
        start, body = max(code.rfind(mark, 0, word.start()) for mark in ";{}") + 1, word.end()
        while body < len(code) and code[body] not in "{;":
            body = after_group(code, body) if code[body] == "(" else body + 1
        is_function = code[body : body + 1] == "{" and "(" in outer_level(code[word.end() : body])
        if is_function and not (word[1] == "device" and re.search(r"__host__|\bconstexpr\b", code[start:body])):
            end = after_group(code, body)
            yield body, end, (";" if word[1] == "global" else "{ __builtin_trap(); }") + without_code(text[body:end])


def _launches(text: str, code: str) -> Iterator[Edit]:
    for start, found, end in launches(code):
        call = text[start : found.start()] + text[found.end(1) + len(">>>") : end]
        yield start, end, f"(__cudaPushCallConfiguration({text[found.start(1) : found.end(1)]}) ? void() : {call})"


def _host_code(text: str, code: str) -> Iterator[Edit]:
    """Small functions stay, because a macro may make them device functions too."""
    for start, body, end in _declarations(code := _without_directives(code)):
        head, whole = code[start:body], code[start:end]
        if re.search(r"__(?:global|device)__|DEVICE", whole if body == end else head):
            continue
        is_large = body < end and not re.search(r"\b(?:constexpr|inline|template)\b", head)
        if is_large or re.search(r"\b(?:Tensor|IntArrayRef|ScalarType)\b|\b(?:TORCH|AT|C10_CUDA)_|<<<", whole):
            yield start, end, without_code(text[start:end])


def _declarations(code: str) -> Iterator[tuple[int, int, int]]:
    """The start, the body's start and the end of each at namespace scope. Only a function's definition has a body."""
    start = place = 0
    while mark := re.compile(r"[;{}(]").search(code, place):
        at, head = mark.start(), code[start : mark.start()]
        if mark[0] == "(":
            place = after_group(code, at)
        elif mark[0] == "{" and not re.search(r"\b(?:namespace[\s\w:]*|extern\s*)\Z", head):
            place = after_group(code, at)
            if "(" in outer_level(head) and not re.search(r"=\s*\[", head):
                yield start, at, place
                start = place
        else:
            if mark[0] == ";":
                yield start, mark.end(), mark.end()
            start = place = mark.end()
