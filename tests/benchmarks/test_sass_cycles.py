"""The walk through SASS, on listings that are worked out by hand and on the real kernel."""

import pytest

from benchmarks import cuda_chain
from benchmarks.sass_cycles import Routine, cost, parse, walk, without_blocks
from tests.support.parts import CHOLESKY
from tuner.variants.build.recipe import recipe_for
from tuner.variants.build.toolchain import find_cuda_tool
from tuner.variants.spec.targets import get_target

SOURCE = {"k.cuh": "body();\nfirst();\nsecond();\nrare();"}


def line(text, stall=1, writes=7, reads=7, waits=(), at=()):
    control = stall | writes << 5 | reads << 8 | sum(1 << board for board in waits) << 11
    frames = "".join(f'\t//## File "/somewhere/./k.cuh", line {number}\n' for number in at)
    return f"{frames}  /*0010*/  {text} ;  /* 0x0000000000000000 */\n  /* 0x{control << 41:016x} */\n"


def code_of(*lines):
    return parse(".text.kernel:\n" + "".join(lines), SOURCE)["kernel"]


@pytest.mark.parametrize(
    ("lines", "cycles"),
    [
        ([line("FFMA R0", 4), line("FFMA R0", 2)], 6),
        ([line("LDS R0", 2, writes=0), line("@!P0 FADD R1", 4, waits=[0])], 24 + 4),
        ([line("LDS.128 R0", 2, writes=0), line("FADD R5", 15), line("FADD R1", waits=[0])], 33 + 1),
        ([line("MUFU.RSQ R0", writes=3), line("FADD R5", 15), line("FADD R6", 15), line("FMUL", waits=[3])], 32),
        ([line("LDG.E R0", 4, writes=5), line("LDS R1", 4, writes=5), line("FADD", waits=[5])], 500 + 1),
        ([line("LDG.E R0", 4, writes=1), line("LDG.E R1", 4, writes=2)], 4 + 500),
        ([line("STS [R0], R1", reads=4), line("MOV R1", waits=[4])], 12 + 1),
    ],
    ids=["stalls", "a load", "a wide load", "a hidden latency", "a shared scoreboard", "no use", "a read"],
)
def test_the_cycles_of_a_listing(lines, cycles):
    assert walk(code_of(*lines)) == cycles


def test_a_routine_is_its_slowest_copy_within_the_caller():
    code = code_of(line("FADD", 3, at=[1, 2]), line("FADD", 3), line("FMUL", 5, at=[1, 3]), line("MOV", 9, at=[3]))
    assert cost(code, Routine("body")) == (2, 6)
    assert cost(code, Routine("body", within="second")) == (1, 5)
    assert cost(code, Routine("second", without="body")) == (1, 9)
    assert cost(code, Routine("rare")) is None


def test_a_loop_is_repeated_until_its_work_is_done():
    body = [line("FFMA", 2), line("FFMA", 2), line("@P0 BRA `(.L_x_1)", 5)]
    code = code_of(line("MOV", 1, at=[1]), ".L_x_1:\n", *body, line("STS", 3))
    assert cost(code, Routine("body", work=("FFMA", 8))) == (2 + 4 * 3, 1 + 4 * 9 + 3)
    assert cost(code, Routine("body", in_loop=True)) == (3, 9)
    assert cost(code, Routine("body", in_loop=False)) == (2, 4)


def test_a_rare_block_is_left_out_with_its_stray_instructions():
    rare = [line("MOV"), line("LDS", at=[4]), line("STS")]
    code = code_of(line("FADD", at=[1]), line("@P0 BRA `(.L_x_1)"), *rare, ".L_x_1:\n", line("FMUL", at=[1]))
    assert [each.opcode for each in without_blocks(code, "rare")] == ["FADD", "BRA", "FMUL"]


@pytest.mark.full
def test_the_routines_of_the_real_kernel_hold_their_work_and_merging_shortens_the_chain(nvcc):
    if not find_cuda_tool("nvdisasm"):
        pytest.skip("needs nvdisasm, which the test extra has")
    chains = []
    for merged, chain in enumerate((cuda_chain.chain_in_order, cuda_chain.chain_merged)):
        variant = CHOLESKY.variant(f"{cuda_chain.VARIANT},merged={merged}")
        costs = cuda_chain.routines_of(recipe_for(variant, get_target("sm_90")))
        # A lane makes 496 multiply-adds to eliminate its row, and a pivot takes at least one MUFU's latency.
        assert all(costs[name].instructions > 496 for name in costs if name.startswith(("factor a", "solve a")))
        assert costs["factor a square"].cycles > 32 * 18
        assert costs["multiply a chunk"].instructions > 48
        chains.append(max(chain({name: each.cycles for name, each in costs.items()}).values()))
    assert chains[1] < chains[0] - cuda_chain.HAND_OVER
