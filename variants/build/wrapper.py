"""Writes the wrapper that gives a user's plain function the C interface. Its helpers are in include/tuner/plain/."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tuner.variants.errors import BuildError
from tuner.variants.spec.family import Params
from tuner.variants.spec.plain_function import Argument

_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
_DECLARATION = re.compile(r"(?P<type>.*?)\b(?P<name>\w+)\s*(?P<array>\[.*\])?", re.DOTALL)
_POINTER_TO_ARRAY = re.compile(r"(?P<type>[^(]*)\(\s*\*.*\]", re.DOTALL)
_VALUES = {  # by an argument's origin
    "tensor": "tuner_buffers[{position}]",
    "scalar": "tuner_{type}(tuner_buffers, {position})",
    "size": "tuner_dims[{position}]",
    "constant": "({type}){name}",
}


def refusing_redefinitions(text: str, defined: Params) -> str:
    """A compiler only warns of a second #define, after which every variant would be the same.

    So each becomes an #error. One that is inside #ifndef, as a default is, stays harmless.
    """
    for name in defined:
        error = f"#error {name} is a parameter of the family, so the source may not define it again, except in #ifndef:"
        text = re.sub(rf"(?m)^[ \t]*#[ \t]*define[ \t]+{name}\b", error, text)
    return text


def wrapper(
    arguments: Sequence[Argument], entry: str, defined: Params, source: str, files: Mapping[str, str], *, is_cuda: bool
) -> str:
    """`source` is the name of the function's own file among the user's `files`."""
    lines = [f'#include "tuner/plain/{"cuda.cuh" if is_cuda else "cpu.h"}"', ""]
    for name, value in defined.items():
        if any(re.search(rf"#[ \t]*pragma\b.*\bunroll\b.*\b{name}\b", text) for text in files.values()):
            lines.append(f"enum {{ {name} = {value} }};  // a #pragma does not expand macros")
        lines.append(f"#define {name} {value}")
    lines.append(f'#include "{source}"')
    lines += ["", *_type_aliases(entry, len(arguments), files if source.endswith(".c") else None)]
    lines += [f"#undef {name}" for name in defined]
    lines += ["", *(_type_check(entry, position, each) for position, each in enumerate(arguments, start=1)), ""]

    sizes = _unless_they_fit(arguments, ("size", "constant"), "0")
    lines += ["static int tuner_sizes_fit(const int64_t* tuner_dims) {", *sizes, "  return 1;", "}", ""]
    lines.append("static int tuner_call(void* const* tuner_buffers, const int64_t* tuner_dims, void* tuner_stream) {")
    lines += _unless_they_fit(arguments, ("scalar",), "kTunerUnsupported")
    passed = ",\n".join(
        f"      TUNER_AS(TunerParameter{position}, {_value(each)}) /* {_comment(each.name)} */"
        for position, each in enumerate(arguments, start=1)
    )
    if is_cuda:
        buffers = dict.fromkeys(each for each in arguments if each.origin == "tensor")
        lines += [f"  tuner::plain::name_buffer({_text(x.name)}, {_value(x)});" for x in buffers]
        lines.append(f"  return tuner::plain::launch(tuner_function, tuner_dims, tuner_stream,\n{passed});")
    else:
        lines += [f"  tuner_function(\n{passed});", "  return 0;"]
    return "\n".join([*lines, "}", ""])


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


def _type_check(entry: str, position: int, argument: Argument) -> str:
    test, demand = f"TUNER_IS_NUMBER(TunerParameter{position})", "so it must be a number"
    if argument.origin == "tensor":
        test = f"TUNER_POINTS_TO(TunerParameter{position}, {argument.itemsize})"
        demand = f"which is {argument.type}, so it must be a pointer with an element size of {argument.itemsize}"
    return f"static_assert({test}, {_text(f'parameter {position} of {entry} gets {argument.name}, {demand}')});"


def _unless_they_fit(arguments: Sequence[Argument], origins: Sequence[str], returned: str) -> Iterator[str]:
    for position, each in enumerate(arguments, start=1):
        if each.origin in origins:
            yield f"  if (!TUNER_FITS(TunerParameter{position}, {_value(each)})) return {returned};"


def _value(argument: Argument) -> str:
    return _VALUES[argument.origin].format(**argument._asdict())


def _text(text: str) -> str:
    """A string literal. What JSON escapes, C reads in the same way."""
    return json.dumps(text, ensure_ascii=False)


def _comment(text: str) -> str:
    return " ".join(text.replace("*/", "* /").split())
