"""Writes the wrapper that calls a user's plain function. Its helpers are in include/tuner/plain/."""

import json
import re
import string
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tuner.variants.build.includes import Files
from tuner.variants.build.parameters import definitions, with_macros_confined
from tuner.variants.errors import BuildError
from tuner.variants.spec.family import Params
from tuner.variants.spec.plain_function import Argument, PlainFunction

_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
_DECLARATION = re.compile(r"(?P<type>.*?)\b(?P<name>\w+)\s*(?P<array>\[.*\])?", re.DOTALL)
_POINTER_TO_ARRAY = re.compile(r"(?P<type>[^(]*)\(\s*\*.*\]", re.DOTALL)
_VALUES = {  # by an argument's origin
    "tensor": "tuner_buffers[{position}]",
    "scalar": "tuner_{type}(tuner_buffers, {position})",
    "size": "tuner_dims[{position}]",
    "constant": "({type}){name}",
    "word": "({type})({name})",
    "scratch": "(void*)((char*)tuner_memory + tuner_dims[{position}])",
    "stream": "static_cast<cudaStream_t>(tuner_stream)",
}
_FIXED = ("constant", "word")


def wrapper(
    plain: PlainFunction, entry: str, params: Params, source: str, files: Files, *, is_cuda: bool
) -> tuple[str, Files]:
    """Returns the wrapper, and the user's `files` as it needs them. `source` is the name of the function's own.

    `entry` has a {field} for any parameter that is not to be a macro.
    """
    fields = {name for _, name, _, _ in string.Formatter().parse(entry)}
    macros, constants = definitions(plain, {name: x for name, x in params.items() if name not in fields}, files)
    entry = entry.format(**params)
    arguments = [x._replace(name=str(params[x.name])) if x.origin == "word" else x for x in plain.arguments]
    plain = plain._replace(arguments=tuple(arguments))
    header = "extension.h" if plain.is_extension else "cuda.cuh" if is_cuda else "cpu.h"
    lines = [f'#include "tuner/plain/{header}"', ""]
    lines += [f"enum {{ {name} = {value} }};" for name, value in constants.items()]
    lines += [f"#define {name} {value}" for name, value in macros.items()]
    lines += [f'#include "{source}"', ""]
    lines += _type_aliases(entry, len(plain.arguments), files if source.endswith(".c") else None)
    lines += [*(f"#undef {name}" for name in macros), ""]
    lines += [_type_check(entry, at, each, plain.is_extension) for at, each in enumerate(arguments, start=1)]
    lines += ["", *(_extension(plain.arguments) if plain.is_extension else _c_interface(plain, is_cuda)), ""]
    return "\n".join(lines), with_macros_confined(files, macros)


def _c_interface(plain: PlainFunction, is_cuda: bool) -> Iterator[str]:
    arguments, values = plain.arguments, list(map(_value, plain.arguments))
    tensors = [each for each in plain.constants if each.bytes_position is not None]
    for symbol, x, _ in tensors:
        demand = f"{symbol} gets {x.name}, which is {x.type}, so it must have an element size of {x.itemsize}"
        yield f"static_assert(TUNER_POINTS_TO(decltype(&{symbol}), {x.itemsize}), {_text(demand)});"
    yield "static int tuner_sizes_fit(const int64_t* tuner_dims) {"
    yield from _unless_they_fit(arguments, values, ("size", *_FIXED), "0")
    yield from (f"  if (tuner_dims[{x.bytes_position}] > sizeof {x.symbol}) return 0;" for x in tensors)
    yield "  return 1;\n}\n"

    scratch = sorted({each for each in arguments if each.origin == "scratch"}, key=lambda each: each.position)
    ends = [f"tuner_dims[{each.position}] + tuner_dims[{each.position + 1}]" for each in scratch]
    yield f"static int64_t tuner_scratch_bytes(const int64_t* tuner_dims) {{ return {ends[-1] if ends else 0}; }}\n"

    yield "static int tuner_call(void* const* tuner_buffers, const int64_t* tuner_dims, void* tuner_memory,"
    yield "                      void* tuner_stream) {"
    yield from _unless_they_fit(arguments, values, ("scalar",), "kTunerUnsupported")
    yield from (_on_gpu if is_cuda else _on_cpu)(plain, scratch, _passed(arguments, values))
    yield "}"


def _on_cpu(plain: PlainFunction, scratch: Sequence[Argument], passed: str) -> Iterator[str]:
    gaps = {each.name: f"tuner_memory, tuner_dims + {each.position}" for each in scratch[:-1]}
    yield from (f"  memset({_value(x)}, 0, tuner_dims[{x.position + 1}]);" for x in scratch if x.zeroed)
    yield from (f"  tuner_fill_gap({gap});" for gap in gaps.values())
    yield f"  tuner_function(\n{passed});"
    yield from (f"  if (tuner_gap_changed({gap}, {_text(name)})) return kTunerFailed;" for name, gap in gaps.items())
    yield "  return 0;"


def _on_gpu(plain: PlainFunction, scratch: Sequence[Argument], passed: str) -> Iterator[str]:
    def checked(call: str) -> str:
        return f"  if (const int tuner_status = tuner::plain::{call}) return tuner_status;"

    for x in dict.fromkeys(each for each in plain.arguments if each.origin == "tensor"):
        yield f"  tuner::plain::name_buffer({_text(x.name)}, {_value(x)});"
    for x in scratch:
        size = f"tuner_dims[{x.position + 1}]"
        yield checked(f"prepare_scratch({_text(x.name)}, {_value(x)}, {size}, {int(x.zeroed)}, tuner_stream)")
    for symbol, x, at in plain.constants:
        size = "" if at is None else f"tuner_dims[{at}], "
        yield checked(f"fill_constant({symbol}, {_value(x)}, {size}tuner_stream)")
    if plain.is_kernel:
        yield f"  return tuner::plain::launch(tuner_function, tuner_dims, tuner_stream,\n{passed});"
    else:
        takes_stream = any(each.origin == "stream" for each in plain.arguments)
        call = "call_on_host(" if takes_stream else "call_on_default_stream(tuner_stream, "
        yield f"  return tuner::plain::{call}[&] {{ return tuner_function(\n{passed}); }});"


def _extension(arguments: Sequence[Argument]) -> Iterator[str]:
    """A torch operator, which takes every argument that is not fixed: see variants/load/extensions.py."""
    values: list[str] = []
    types: list[str] = []
    for each in arguments:
        value = f"tuner_stack[{len(types)}]"
        if each.origin in _FIXED:
            value = _value(each)
        elif each.origin in ("tensor", "scratch"):
            types.append("Tensor?")
        else:
            types.append("float" if each.type == "double" else "int")
            value += ".toDouble()" if each.type == "double" else ".toInt()"
        values.append(value)
    schema = ", ".join(f"{kind} x{index}" for index, kind in enumerate(types))
    yield f'static const char* tuner_schema() {{ return "run({schema}) -> Tensor[]?"; }}\n'
    yield "static c10::IValue tuner_call(c10::IValue* tuner_stack) {"
    yield from _unless_they_fit(arguments, values, ("size", "scalar", *_FIXED), "{}")
    yield f"  return tuner::plain::results_of([&] {{ return tuner_function(\n{_passed(arguments, values)}); }});"
    yield "}"


def _passed(arguments: Sequence[Argument], values: Sequence[str]) -> str:
    return ",\n".join(
        f"      TUNER_AS(TunerParameter{position}, {value}) /* {_comment(each.name)} */"
        for position, (each, value) in enumerate(zip(arguments, values, strict=True), start=1)
    )


def _type_aliases(entry: str, count: int, c_files: Mapping[str, str] | None) -> Iterator[str]:
    """Names the type of each parameter. C, unlike C++, has no way to ask the compiler, so its files are read."""
    wrong_count = _text(f"wrong count of arguments: the op file passes {count}, and {entry} takes another number")
    if c_files is None:
        yield f"static const auto tuner_function = &{entry};"
        yield "using TunerParameters = tuner::plain::Parameters<decltype(tuner_function)>;"
        yield f"static_assert(TunerParameters::kCount == {count}, {wrong_count});"
        yield from (f"using TunerParameter{index + 1} = TunerParameters::At<{index}>;" for index in range(count))
        return
    types = parameter_types(entry, c_files.values())
    yield f"static_assert({len(types)} == {count}, {wrong_count});"
    yield f"extern __typeof__({entry}) {entry};  // an inline function has no code without this"
    yield f"static __typeof__({entry})* const tuner_function = {entry};"
    for index in range(count):
        yield f"typedef {types[index] if index < len(types) else 'int'} TunerParameter{index + 1};"


def parameter_types(function: str, texts: Iterable[str]) -> list[str]:
    """Those of a C function. An array, or a pointer to one, is given as a pointer to its element."""
    definition = re.compile(rf"\b{function}\s*\(((?:[^(){{}};]|\([^()]*\))*)\)\s*\{{")
    found = {tuple(_types(each)) for text in texts for each in definition.findall(_COMMENT.sub(" ", text))}
    if not found:
        raise BuildError(f"the source has no definition of a function named {function}")
    types, *others = found
    if others or any("#" in each for each in types):
        raise BuildError(f"the parameters of {function} depend on #if, which works only in a .cpp or .cu file")
    return list(types)


def _types(parameters: str) -> Iterable[str]:
    for declaration in re.split(r",(?![^(]*\))", parameters):
        declaration = " ".join(declaration.split())
        if declaration in ("", "void"):
            continue
        if found := _POINTER_TO_ARRAY.fullmatch(declaration):
            yield f"{found['type'].strip()} *"
        elif found := _DECLARATION.fullmatch(declaration):
            yield found["type"].strip() + (" *" if found["array"] else "")
        else:
            raise BuildError(f"the parameter {declaration!r} is neither a pointer to numbers nor a number")


def _type_check(entry: str, position: int, argument: Argument, is_extension: bool) -> str:
    test, demand = f"TUNER_IS_NUMBER(TunerParameter{position})", "so it must be a number"
    if argument.origin == "stream":
        test, demand = f"(std::is_same_v<TunerParameter{position}, cudaStream_t>)", "so it must be a cudaStream_t"
    elif argument.origin in ("tensor", "scratch") and is_extension:
        test, demand = f"tuner::plain::kIsTensor<TunerParameter{position}>", "so it must be a tensor"
    elif argument.origin in ("tensor", "scratch"):
        test = f"TUNER_POINTS_TO(TunerParameter{position}, {argument.itemsize})"
        demand = f"which is {argument.type}, so it must be a pointer with an element size of {argument.itemsize}"
    return f"static_assert({test}, {_text(f'parameter {position} of {entry} gets {argument.name}, {demand}')});"


def _unless_they_fit(
    arguments: Sequence[Argument], values: Sequence[str], origins: Sequence[str], returned: str
) -> Iterator[str]:
    for position, (each, value) in enumerate(zip(arguments, values, strict=True), start=1):
        if each.origin in origins:
            yield f"  if (!TUNER_FITS(TunerParameter{position}, {value})) return {returned};"


def _value(argument: Argument) -> str:
    return _VALUES[argument.origin].format(**argument._asdict())


def _text(text: str) -> str:
    """A string literal. What JSON escapes, C reads in the same way."""
    return json.dumps(text, ensure_ascii=False)


def _comment(text: str) -> str:
    return " ".join(text.replace("*/", "* /").split())
