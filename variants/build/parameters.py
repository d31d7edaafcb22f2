"""How a family's parameters reach a plain function's source: as macros, unless that would break it for nothing."""

import re
from collections.abc import Collection, Mapping

from tuner.variants.build.includes import OWN_FOLDER, Files
from tuner.variants.build.source_text import DIRECTIVE, code_of
from tuner.variants.spec.family import Params
from tuner.variants.spec.plain_function import PlainFunction

_NO_TYPE = r"return|else|case|const|new|delete|do|goto|throw|sizeof|and|or|not|xor|template|typename"
# The standard library's, CUDA's and torch's headers. They use many a likely name, such as BLOCK_THREADS or size.
_LIBRARY_HEADER = re.compile(
    r"^([ \t]*#[ \t]*include[ \t]*)<((?:cub|thrust|cuda|torch|ATen|c10)/[\w/.]+|(?:cu|coop|mma)[\w/]*\.h|[a-z_]+)>",
    re.MULTILINE,
)
_LIBRARY_SETTING = re.compile(
    r"_|NDEBUG|(?:CUB|THRUST|CCCL|CUDA|CUTLASS|TORCH|AT|C10)_"
)  # a macro that is meant for them


def definitions(plain: PlainFunction, params: Params, files: Files) -> tuple[Params, Params]:
    """The parameters that become macros, and those that become constants, which a variable of the source may hide."""
    macros, constants = {}, {}
    for name, value in params.items():
        everything = "\n".join(code_of(text) for text in files.values() if name in text)
        is_tested = re.search(rf"#[ \t]*(?:el)?if.*\b{name}\b", everything)
        if name in plain.passed | plain.sizing and not is_tested and _declares(everything, name):
            if name not in plain.passed and isinstance(value, int):
                constants[name] = value
        elif name not in plain.passed or re.search(rf"\b{name}\b", " ".join([everything, *plain.flags])):
            macros[name] = value
            if re.search(rf"#[ \t]*pragma\b.*\bunroll\b.*\b{name}\b", everything):  # which does not expand macros
                constants[name] = value
    return macros, constants


def with_macros_confined(files: Files, macros: Collection[str]) -> Files:
    """The files may not define the macros again, and the headers of libraries do not see them."""
    files, hidden = dict(files), [name for name in macros if not _LIBRARY_SETTING.match(name)]

    def shielded(include: "re.Match[str]") -> str:
        if not hidden or any(name.endswith(f"/{include[2]}") for name in own):
            return include[0]
        before = "".join(f'#pragma push_macro("{name}")\n#undef {name}\n' for name in hidden)
        after = "".join(f'#pragma pop_macro("{name}")\n' for name in hidden)
        files[shield := f"shielded/{include[2]}.h"] = f"{before}#include <{include[2]}>\n{after}"
        return f"{include[1]}<{shield}>"

    for path, text in (own := dict(files)).items():
        for name in macros:
            # A compiler only warns of a second #define, after which every variant would be the same. A default inside
            # #ifndef stays harmless.
            error = f"#error {name} is a parameter of the family, so the source may not define it again"
            text = re.sub(rf"(?m)^[ \t]*#[ \t]*define[ \t]+{name}\b", f"{error}, except in #ifndef:", text)
        files[path] = _LIBRARY_HEADER.sub(shielded, text)
    return files


def clash_in(message: str, unit: str, files: Mapping[str, str]) -> str | None:
    """A sentence, if the compiler's message is about a line that declares something with a parameter's name."""
    names = re.findall(r"(?m)^#define (\w+) ", unit)
    if re.search("redeclar|redefin|conflict|already", message):
        names += re.findall(r"(?m)^enum \{ (\w+) ", unit)
    for path, number in re.findall(rf"\b({OWN_FOLDER}/[^:(\n]+)[:(]([0-9]+)", message):
        line = "".join(code_of(files.get(path, "")).split("\n")[int(number) - 1 : int(number)])
        if name := next((name for name in names if _declares(line, name)), None):
            place = f"{path.removeprefix(f'{OWN_FOLDER}/')}:{number}"
            return f"The parameter {name} becomes a macro, which clashes with the {name} that {place} declares."
    return None


def _declares(code: str, name: str) -> bool:
    """Whether the name stands where no number could: after a type or a dot, or before an assignment."""
    after_type = rf"\b(?!(?:{_NO_TYPE})\b)[A-Za-z_]\w*(?:\s+const)?\s+{name}\s*[=,;:>)\[{{(]"
    return bool(re.search(rf"{after_type}|(?:\.|->){name}\b|\b{name}\s*=(?!=)", DIRECTIVE.sub("", code)))
