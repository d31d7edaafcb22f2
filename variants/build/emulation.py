"""How a user's CUDA source is built for the emulator: the rewriting, and the explanation of a failure.

Most of CUDA C++ is C++ with the header `ordinary_cuda.h`. What is not is rewritten as text, before the preprocessor
runs, and every line keeps its number.
"""

import re
from collections.abc import Iterator

from tuner.variants.build.source_text import (
    ATTRIBUTE,
    CLOSERS,
    DIRECTIVE,
    Edit,
    after_group,
    edited,
    launches,
    line_breaks,
    outer_level,
    without_includes,
)

# What stands for each of these headers, which have no file of their own in the emulator.
_HEADERS = {
    # ordinary_cuda.h has their usual contents.
    r"(?:cuda_runtime_api|device_launch_parameters|device_functions|device_atomic_functions|vector_types"
    r"|vector_functions|math_constants|builtin_types|driver_types|cooperative_groups/reduce)\.h": "",
    # Files often include these and never use them. A use is then an error, which `explained` tells of.
    r"(?:curand(?:_kernel)?|cusparse(?:_v2)?|cusolverDn|cufft|cudnn|nccl|cuda_profiler_api"
    r"|(?:nvtx3/)?nvToolsExt)\.h": "",
    r"cublas(?:_v2|_api|Lt)?\.h": '#include "ordinary/cublas.h"',
    r"cub/[\w/]+\.cuh|cuda/(?:std/)?functional": '#include "ordinary/cub.h"',
    # An extension's wrapper includes ordinary/torch_cuda.h.
    r"ATen/cuda/(?:CUDAContext(?:Light)?|Exceptions)\.h|c10/cuda/CUDA(?:Stream|Guard|Exception)\.h": "",
}
_KEYWORDS = {"volatile", "float", "double", "int", "unsigned", "char"}  # a macro may end before the names come


def rewritten(text: str) -> str:
    """Returns a CUDA source as C++ that g++ can compile after `ordinary_cuda.h`."""
    for header, replacement in _HEADERS.items():
        text = without_includes(text, header, replacement)
    return edited(text, _shared_declarations, _launches, _assembly, _copies)


def with_cpu_tensors(text: str) -> str:
    """For a torch extension. The emulator's tensors are on the CPU, and its source must take them for a GPU's."""
    text = re.sub(r"(?:\.type\(\)\s*)?\.is_cuda\(", ".is_cpu(", text)
    return re.sub(r"\b(k|DeviceType::)CUDA\b", r"\1CPU", text)


def _shared_declarations(text: str, code: str) -> Iterator[Edit]:
    """Makes `__shared__ float a[8], b;` a typedef of two types, and a static reference of each type."""
    directives = [found.span() for found in DIRECTIVE.finditer(text)]
    at_file_scope: dict[str, int] = {}  # where each such declaration was last seen
    synonyms = re.findall(r"#[ \t]*define[ \t]+(\w+)[ \t]+__shared__[ \t\r]*$", code, re.MULTILINE)
    for word in re.finditer(rf"\b(?:{'|'.join(['__shared__', *synonyms])})\b(?!\s*__shared__)", code):
        macro_end = next((stop for start, stop in directives if start <= word.start() < stop), None)
        ends = [code.rfind(mark, 0, word.start()) + 1 for mark in ";{}"]
        start, end = max(ends + [stop for _, stop in directives if stop < word.start()]), word.end()
        while end < (macro_end or len(code)) and code[end] != ";":
            end = after_group(code, end) if code[end] in CLOSERS else end + 1
        end = len(code[:end].rstrip())
        if macro_end is None and code.count("{", 0, start) == code.count("}", 0, start):
            # An extern declaration may be repeated, and a reference's definition may not.
            words = "".join(code[start:end].split())
            earlier, at_file_scope[words] = at_file_scope.get(words), start
            if earlier is not None and not re.search(r"#\s*(?:el|endif)", code[earlier:start]):
                yield start, end, line_breaks(text[start:end])
                continue
        # If no name is found the word stays, and `explained` tells of it.
        if names := _declared_names(code, word.end(), end):
            edits = [(word.start(), word.end(), "typedef"), *_without_specifiers(text, code, start, end)]
            kind = "dynamic" if re.search(r"\bextern\b", code[start:end]) else "static"
            yield from sorted([*edits, *_references(code, names, end, kind, in_macro=macro_end is not None)])


def _declared_names(code: str, start: int, end: int) -> list[tuple[int, int]]:
    """Returns the span of each name that a declaration declares, or nothing if one cannot be found."""
    outer = outer_level(code[start:end])
    while arguments := re.search(r"<[^<>]*>", outer):
        outer = outer[: arguments.start()] + " " * len(arguments[0]) + outer[arguments.end() :]
    spans = []
    for declarator in re.finditer(r"[^,]+", outer):
        name = re.search(r"([A-Za-z_]\w*(?:\s*##\s*\w+)*)[\s\[]*\Z", declarator[0])
        if name is None or name[1] in _KEYWORDS:
            return []
        spans.append((start + declarator.start() + name.start(1), start + declarator.start() + name.end(1)))
    return spans


def _without_specifiers(text: str, code: str, start: int, end: int) -> Iterator[Edit]:
    """Removes what a typedef cannot have. Every shared variable starts on a page, so it needs no alignment."""
    for found in re.compile(rf"\b(?:extern|static)\b|{ATTRIBUTE.pattern}").finditer(code, start, end):
        stop = after_group(code, found.end() - 1) if found[0].endswith("(") else found.end()
        if code.count("{", start, stop) == code.count("}", start, stop):  # it is not on a struct's member
            yield found.start(), stop, line_breaks(text[found.start() : stop])


def _references(code: str, names: list[tuple[int, int]], end: int, kind: str, in_macro: bool) -> Iterator[Edit]:
    references = ""
    for start, stop in names:
        name = code[start:stop]
        alias = f"emulator_type_of_{'##' if in_macro else ''}{name}"
        references += f"; static auto& {name} = emulator::{kind}_shared_variable<{alias}>(EMULATOR_NAME({name}))"
        yield start, stop, alias
    yield end, end, references


def _launches(text: str, code: str) -> Iterator[Edit]:
    """Makes `kernel<<<grid, block>>>(a, b)` a call of `emulator::Chevrons`."""
    for start, found, end in launches(code):
        kernel, arguments = " ".join(code[start : found.start()].split()), text[found.end() + 1 : end - 1]
        launch = f"emulator::Chevrons({text[found.start(1) : found.end(1)]})"
        launch += line_breaks(text[start : found.start()] + text[found.end(1) : found.end()])
        # These arguments take their type from the kernel's parameter, so they cannot be passed on by a template.
        if re.search(r"\bNULL\b|[(,]\s*(?:\{|0\s*[,)]|\))", code[found.end() : end]):
            yield start, end, f"{launch}([&] {{ {kernel}({arguments}); }})"
        else:
            yield start, end, f"{launch}([&](auto... emulator_values) {{ {kernel}(emulator_values...); }}, {arguments})"


def _assembly(text: str, code: str) -> Iterator[Edit]:
    """An empty asm statement is only a barrier for the compiler, and g++ understands it."""
    for found in re.finditer(r"\b(?:asm|__asm|__asm__)\s*(?:(?:volatile|__volatile__)\s*)?\(", code):
        end = after_group(code, found.end() - 1)
        if not re.match(r'\s*""\s*[:)]', text[found.end() : end]):
            yield found.start(), end, "emulator::inline_ptx()" + line_breaks(text[found.start() : end])


def _copies(text: str, code: str) -> Iterator[Edit]:
    for found in re.finditer(r"(?<![\w.>:])(?:(?:std)?::)?(memcpy|memset)(?=\s*\()", code):
        yield found.start(), found.end(), f"emulator::checked_{found[1]}"


# What the emulator lacks, by the traces that it leaves in an error of the compiler or the linker.
_LACKS = {
    "inline PTX": r"emulator::inline_ptx",
    "thread block clusters": r"__cluster|\bthis_cluster\b",
    "the parts of <mma.h> for integers of under 8 bits": r"\bbmma_sync\b|wmma::experimental|'experimental'",
    "textures and surfaces": r"\b(?:tex|surf)[123]D|'texture' does not|cuda(?:\w*Texture|Surface|Array|ChannelFormat)",
    "CUB, except for its block and warp reductions and scans": r"\bcub::|(?:of|namespace) 'cub'",
    "Thrust": r"\bthrust(?:/|::|' (?:has not|does not|is not a namespace))",
    "CUTLASS and CuTe": r"\b(?:cutlass|cute)(?:/|::)",
    "libcu++, the headers in <cuda/...>": r"(?<!/)\bcuda/[\w/]+: No such|(?:of|namespace) 'cuda\b",
    "the asynchronous copies of <cuda_pipeline.h>": r"cuda_pipeline|\b__pipeline_",
    "NVIDIA's libraries, such as cuBLAS and cuRAND": r"(?i)\bcu(?:blas|rand|fft|sparse|solver|dnn)|\bnccl|\bnvtx",
    "the complex numbers of <cuComplex.h>": r"\bcu(?:Float|Double)?Complex",
    "the helper headers of NVIDIA's samples": r"\bhelper_(?:cuda|math|functions|timer)\.h",
    "torch's CUDA headers, except for streams, guards and checks": r"\b(?:ATen|c10)/(?:native/)?cuda/|(?:at|c10)::cuda",
    "cooperative groups, except for the block and its tiles of up to a warp": r"cooperative.groups|'cg'",
    "the host's rarer atomic operations, such as those of 128 bits": r"__tsan_atomic",
    "a way to read this `__shared__` declaration (write the word, the type and the names in one statement)": (
        r"emulator_cannot_read_this_shared_declaration"
    ),
}
_CUDA_NAME = re.compile(
    r"'(__\w+|cu(?:da)?[A-Z]\w+|CU\w+|clock64|erfcxf?|r?norm(?:4d)?f?|cyl_bessel_\w+)' "
    r"(?:was not declared|has not been declared|does not name a type)"
    r"|no arguments to '(__\w+)'"
    r"|fatal error: ((?:cuda|nv|sm_)[\w/]*\.h\w*): No such file"
    r"|'struct cudaDeviceProp' has no member named '(\w+)"
)
# nvcc refuses these too, on every GPU that it still supports.
_WITHDRAWN = re.compile(r"__(?:shfl(?:_up|_down|_xor)?|ballot|any|all)")


def explained(message: str) -> str:
    """Puts a sentence before the compiler's message, if the build failed on something that the emulator lacks."""
    for line in message.splitlines():
        if error := re.search(r"(?:fatal )?\berror: .*|undefined reference .*", line):
            if re.search(r"--param|`__tsan_(?!atomic)", line):
                return f"The emulator needs g++ 11 or later to check a kernel.\n{message}"
            if lack := _lack_in(error[0]):
                return f"The emulator lacks {lack}, so it cannot check this kernel, which may be right.\n{message}"
    return message


def _lack_in(error: str) -> str | None:
    error = re.sub(r"[\u2018\u2019]", "'", error.partition("; did you mean")[0])  # g++'s quotes depend on the locale
    for lack, trace in _LACKS.items():
        if re.search(trace, error):
            return lack
    found = _CUDA_NAME.search(error)
    name = next(filter(None, found.groups())) if found else None
    return f"`{name}`" if name and not _WITHDRAWN.fullmatch(name) else None
