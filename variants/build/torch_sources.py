"""What a torch extension's source has besides its functions."""

import re
from collections.abc import Iterator

from tuner.variants.build.source_text import Edit, after_group, edited, without_code

_REGISTRATION = re.compile(r"^[ \t]*(?:PYBIND11_MODULE|(?:STABLE_)?TORCH_LIBRARY\w*)\s*\([^()]*\)\s*\{", re.MULTILINE)
_OLD_REGISTRATION = re.compile(r"\b(?:static\s+)?auto\s+\w+\s*=\s*(?:torch|c10)::RegisterOperators\b[^;]*;")


def without_registrations(text: str) -> str:
    """The program may have loaded the extension itself, and torch ends a process that defines an operator twice."""
    return edited(text, _registrations)


def needs_extension_key(message: str) -> str | None:
    """A sentence, if the compiler's message says that it missed one of torch's own headers."""
    if re.search(r"\b(?:torch|ATen|c10)/[\w/]+\.h'?:? (?:No such file|file not found)", message):
        return 'The source includes torch\'s headers, so its family needs "extension": True.'
    return None


def _registrations(text: str, code: str) -> Iterator[Edit]:
    spans = [(found.start(), after_group(code, found.end() - 1)) for found in _REGISTRATION.finditer(code)]
    for start, end in sorted([*spans, *(found.span() for found in _OLD_REGISTRATION.finditer(code))]):
        yield start, end, without_code(text[start:end])
