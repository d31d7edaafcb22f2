"""Writes the wrapper that gives a user's plain function the C interface. Its helpers are in include/tuner/plain/."""

import json
import re
import string
from collections.abc import Iterator, Mapping, Sequence

from tuner.variants.build.c_parameters import parameter_types
from tuner.variants.spec.family import Family, Params
from tuner.variants.spec.plain_function import Buffer, Number, PlainFunction


def defined_parameters(family: Family, params: Params) -> Params:
    """The parameters that become macros: all but the fields of the function's name."""
    fields = {field for _, field, _, _ in string.Formatter().parse(family.instantiation)}
    return {name: value for name, value in params.items() if name not in fields}


def refusing_redefinitions(text: str, defined: Params) -> str:
    """A compiler only warns of a second #define, after which every variant would be the same.

    So each becomes an #error. One that is inside #ifndef, as a default is, stays harmless.
    """
    for name in defined:
        error = f"#error {name} is a parameter of the family, so the source may not define it again, except in #ifndef:"
        text = re.sub(rf"(?m)^[ \t]*#[ \t]*define[ \t]+{name}\b", error, text)
    return text


def wrapper(
    function: PlainFunction, entry: str, defined: Params, source: str, files: Mapping[str, str], *, is_cuda: bool
) -> str:
    """`source` is the name of the function's own file among the user's `files`."""
    lines = [f'#include "tuner/plain/{"cuda.cuh" if is_cuda else "cpu.h"}"', ""]
    for name, value in defined.items():
        if any(re.search(rf"#[ \t]*pragma\b.*\bunroll\b.*\b{name}\b", text) for text in files.values()):
            lines.append(f"enum {{ {name} = {value} }};  // a #pragma does not expand macros")
        lines.append(f"#define {name} {value}")
    lines.append(f'#include "{source}"')
    arguments = function.arguments
    is_c = source.endswith(".c")
    lines += _c_types(entry, arguments, files) if is_c else _cpp_types(entry, arguments)
    lines += [f"#undef {name}" for name in defined]
    lines += ["", *(_type_check(entry, position, each) for position, each in enumerate(arguments, start=1)), ""]

    sizes, scalars = (_fit_checks(arguments, origins) for origins in (("dims", "constant"), ("buffers",)))
    lines += ["static int tuner_sizes_fit(const int64_t* tuner_dims) {", *_unless(sizes, "0"), "  return 1;", "}", ""]
    lines.append("static int tuner_call(void* const* tuner_buffers, const int64_t* tuner_dims, void* tuner_stream) {")
    lines += _unless(scalars, "kTunerUnsupported")
    passed = ",\n".join(
        f"      TUNER_AS(TunerParameter{position}, {_value(each)}) /* {_comment(each.name)} */"
        for position, each in enumerate(arguments, start=1)
    )
    if is_cuda:
        buffers = dict.fromkeys(each for each in arguments if isinstance(each, Buffer))
        lines += [f"  tuner::plain::name_buffer({_text(x.name)}, {_value(x)});" for x in buffers]
        lines.append(f"  return tuner::plain::launch(tuner_function, tuner_dims, tuner_stream,\n{passed});")
    else:
        lines += [f"  tuner_function(\n{passed});", "  return 0;"]
    return "\n".join([*lines, "}", ""])


def _cpp_types(entry: str, arguments: Sequence[Buffer | Number]) -> Iterator[str]:
    yield ""
    yield f"static const auto tuner_function = &{entry};"
    yield "using TunerParameters = tuner::plain::Parameters<decltype(tuner_function)>;"
    yield f"static_assert(TunerParameters::kCount == {len(arguments)}, {_text(_wrong_count(entry, arguments))});"
    for index in range(len(arguments)):
        yield f"using TunerParameter{index + 1} = TunerParameters::At<{index}>;"


def _c_types(entry: str, arguments: Sequence[Buffer | Number], files: Mapping[str, str]) -> Iterator[str]:
    types = parameter_types(entry, files.values())
    yield ""
    yield f"static_assert({len(types)} == {len(arguments)}, {_text(_wrong_count(entry, arguments))});"
    yield f"extern __typeof__({entry}) {entry};  // an inline function has no code without this"
    yield f"static __typeof__({entry})* const tuner_function = {entry};"
    for index in range(len(arguments)):
        yield f"typedef {types[index] if index < len(types) else 'int'} TunerParameter{index + 1};"


def _wrong_count(entry: str, arguments: Sequence[Buffer | Number]) -> str:
    return f"wrong count of arguments: the op file passes {len(arguments)}, and {entry} takes another number"


def _type_check(entry: str, position: int, argument: Buffer | Number) -> str:
    subject = f"parameter {position} of {entry} gets {argument.name}"
    if isinstance(argument, Number):
        return (
            f"static_assert(TUNER_IS_NUMBER(TunerParameter{position}), {_text(f'{subject}, so it must be a number')});"
        )
    message = (
        f"{subject}, which is {argument.dtype}, so it must be a pointer with an element size of {argument.itemsize}"
    )
    return f"static_assert(TUNER_POINTS_TO(TunerParameter{position}, {argument.itemsize}), {_text(message)});"


def _fit_checks(arguments: Sequence[Buffer | Number], origins: Sequence[str]) -> list[str]:
    return [
        f"TUNER_FITS(TunerParameter{position}, {_value(each)})"
        for position, each in enumerate(arguments, start=1)
        if isinstance(each, Number) and each.origin in origins
    ]


def _unless(checks: Sequence[str], returned: str) -> list[str]:
    return [f"  if (!{check}) return {returned};" for check in checks]


def _value(argument: Buffer | Number) -> str:
    if isinstance(argument, Buffer):
        return f"tuner_buffers[{argument.index}]"
    if argument.origin == "constant":
        return f"({argument.type}){argument.name}"
    if argument.origin == "dims":
        return f"tuner_dims[{argument.index}]"
    return f"tuner_{argument.type}(tuner_buffers, {argument.index})"


def _text(text: str) -> str:
    """A string literal. What JSON escapes, C reads in the same way."""
    return json.dumps(text, ensure_ascii=False)


def _comment(text: str) -> str:
    return " ".join(text.replace("*/", "* /").split())
