"""Reads and edits C++ and CUDA as text, before the preprocessor runs. Every line keeps its number.

The *code* of a text is that text with spaces for its comments and literals, so a place in one is a place in the other.
"""

import re
from collections.abc import Callable, Iterable, Iterator

Edit = tuple[int, int, str]  # the start and end of a piece of the source, and what replaces it

_COMMENT_OR_LITERAL = re.compile(
    r"""//(?:\\\n|[^\n])* | /\*.*?\*/ | R"(\w*)\(.*?\)\1" | "(?:\\.|[^"\\\n])*" | '(?:\\.[0-9a-fA-F]*|[^'\\\n])'""",
    re.DOTALL | re.VERBOSE,
)
DIRECTIVE = re.compile(r"^[ \t]*#(?:\\\r?\n|[^\n])*", re.MULTILINE)
ATTRIBUTE = re.compile(r"\b(?:__align__|alignas|__attribute__)\s*\(")
CLOSERS = {"(": ")", "[": "]", "{": "}"}


def edited(text: str, *steps: Callable[[str, str], Iterable[Edit]]) -> str:
    """Each step takes the text and its code. An edit that starts inside an earlier one is dropped."""
    for step in steps:
        pieces, done = [], 0
        for start, end, replacement in step(text, code_of(text)):
            if start >= done:
                pieces += [text[done:start], replacement]
                done = end
        text = "".join(pieces) + text[done:]
    return text


def code_of(text: str) -> str:
    """Returns the text with spaces for its comments, its literals and the backslashes that join lines."""
    code = _COMMENT_OR_LITERAL.sub(lambda found: re.sub(r"[^\n]", " ", found[0]), text)
    return re.sub(r"\\(?=\r?\n)", " ", code)


def line_breaks(text: str) -> str:
    return "".join(re.findall(r"\\?\r?\n", text))


def without_code(text: str) -> str:
    """Only the text's lines and its directives, which may reach beyond it."""
    code, pieces, done = code_of(text), [], 0
    for found in DIRECTIVE.finditer(text):
        if code[found.start() :].lstrip().startswith("#"):  # it is not inside a comment
            pieces += ["\n" * text.count("\n", done, found.start()), found[0]]
            done = found.end()
    return "".join(pieces) + "\n" * text.count("\n", done)


def without_includes(text: str, headers: str, replacement: str = "") -> str:
    """`headers` is a pattern."""
    return re.sub(rf'(?m)^[ \t]*#[ \t]*include[ \t]*[<"](?:{headers})[>"]', replacement, text)


def after_group(code: str, start: int) -> int:
    """Returns the place after the bracket that closes the one at `start`."""
    depth = 0
    for place in range(start, len(code)):
        depth += (code[place] == code[start]) - (code[place] == CLOSERS[code[start]])
        if depth == 0:
            return place + 1
    return len(code)


def outer_level(code: str) -> str:
    """Returns the code with spaces for its attributes, and for the contents of its brackets."""
    while attribute := ATTRIBUTE.search(code):
        end = after_group(code, attribute.end() - 1)
        code = code[: attribute.start()] + " " * (end - attribute.start()) + code[end:]
    pieces, done = [], 0
    while opening := re.compile(r"[(\[{]").search(code, done):
        end = after_group(code, opening.start())
        pieces += [code[done : opening.end()], " " * (end - opening.end())]
        done = end
    return "".join(pieces) + code[done:]


def defines_kernel(text: str, entry: str) -> bool:
    """Whether the entry, which may have a namespace and template arguments, is one of the text's kernels."""
    name = entry.partition("<")[0].rpartition(":")[2].strip()
    return bool(re.search(rf"\b__global__\b[^;{{}}]*?\b{name}\s*\(", code_of(text)))


def launches(code: str) -> Iterator[tuple[int, "re.Match[str]", int]]:
    """Each `kernel<<<...>>>(...)`: its start, its chevrons with their contents as group 1, and its end."""
    for found in re.finditer(r"(?<!operator)<<<([^;]*?)>>>\s*(?=\()", code):
        yield _start_of_kernel(code, found.start()), found, after_group(code, found.end())


def _start_of_kernel(code: str, end: int) -> int:
    """Reads backwards over an expression such as `space::kernel<float, 4>` or `(*kernels[i])`."""
    place = len(code[:end].rstrip())
    while place and (closer := code[place - 1]) in ">)]":
        depth, opener = 0, {">": "<", ")": "(", "]": "["}[closer]
        while place:
            place -= 1
            if code[place] == ")" and closer == ">":  # an argument in parentheses may have comparisons
                place -= after_group(code[place::-1].translate(str.maketrans("()", ")(")), 0) - 1
            depth += (code[place] == closer) - (code[place] == opener)
            if depth == 0:
                break
        if closer == ")":
            return place
        place = len(code[:place].rstrip())
    name = re.compile(r"(?:\w|::|\.|->|\s*##\s*)+\Z").search(code, max(place - 200, 0), place)
    return name.start() if name else place
