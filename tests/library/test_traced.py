import math
import random

import pytest

from tests.support.commands import run
from tuner.library.traced import traced
from tuner.variants.build.toolchain import find_cxx

FORMULAS = (
    lambda m, n: (m + 255) // 256,
    lambda m, n: -(-m // n) * 4 - m % -7,
    lambda m, n: math.ceil(m / 48) + math.floor(n * 0.3),
    lambda m, n: min(m * n, 1024) if m % 2 else max(n & 12, 3),
    lambda m, n: m // (n - 1),
    lambda m, n: int(m // 100) + n,
    lambda m, n: m.bit_length(),
    lambda m, n: m + isinstance(n, int),
)


def test_a_trace_gives_what_python_does_wherever_its_guards_hold(tmp_path):
    seeded, lines, expected = random.Random(0), [], []
    shapes = [(300, 20), (5, 1), *((seeded.randint(1, 400), seeded.randint(1, 40)) for _ in range(40))]
    for formula in FORMULAS:
        trace, ((code,),) = traced(lambda sizes, formula=formula: [[formula(*sizes)]], shapes[0])
        condition = " && ".join(trace.guards) or "true"
        lines.append(f'for (auto& s : shapes) if ({condition}) printf("%ld\\n", long({code})); else puts("-");')
        expected += [(formula, shape) for shape in shapes]
    listed = ", ".join(f"{{{m}, {n}}}" for m, n in shapes)
    source = f'#include "arithmetic.h"\nusing namespace tuned;\nlong shapes[][2] = {{{listed}}};\n'
    (tmp_path / "main.cpp").write_text(f"#include <stdio.h>\n{source}int main() {{ {' '.join(lines)} }}")
    folder = traced.__code__.co_filename.rpartition("/")[0]
    run([*find_cxx().command, "-std=c++17", f"-I{folder}", "main.cpp"], cwd=tmp_path)
    found = run([tmp_path / "a.out"]).stdout.split()
    served = [(formula, shape, int(x)) for (formula, shape), x in zip(expected, found, strict=True) if x != "-"]
    assert all(formula(*shape) == x for formula, shape, x in served)
    counts = [sum(each is formula for each, _, _ in served) for formula in FORMULAS]
    assert counts[:3] == [len(shapes)] * 3
    assert min(counts[3:6]) > 1
    assert counts[6:] == [1, 1]


def test_an_error_of_the_function_itself_is_raised():
    with pytest.raises(ZeroDivisionError):
        traced(lambda sizes: [[1 // sizes[0]]], (0,))
