"""What nvcc makes of the CUDA families."""

import re
from collections import Counter

import pytest

from benchmarks.occupancy import blocks_per_sm
from tests.support.nvcc import TARGETS, compiled_together, opcodes, report_on, spilling
from tests.support.parts import (
    CHOLESKY,
    DATAFLOW,
    FUSED,
    MERGED,
    PERSISTENT,
    RESIDENT,
    WARP,
    blocked,
    hybrid,
    shape,
    tiled,
)
from tuner.inspection.covering import covering_sample
from tuner.variants.build.recipe import recipe_for
from tuner.variants.build.toolchain import find_cuda_tool
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.family import family_of
from tuner.variants.spec.targets import get_target

FLOAT64 = get_op("cholesky", "float64")
PRODUCTS = {
    "mma": r"HMMA\.1688\.F32\.TF32",
    "mma_f16": r"HMMA\.16816\.F32",
    "wgmma": r"HGMMA.*TF32",
    "wgmma_f16": r"HGMMA\.64x\d+x16\.F32$",
    "tcgen05": "UTCHMMA",
}
COPIES = {"async": "LDGSTS", "bulk": "UBLKCP"}
LARGEST_CODE = 128 * 1024  # what an SM's instruction cache holds


@pytest.fixture(autouse=True)
def _tools(nvcc):
    if not find_cuda_tool("nvdisasm"):
        pytest.skip("needs nvdisasm, which the test extra has")


def examine(variant, target):
    """Instructions appear exactly where the parameters ask for them."""
    params, compiled = variant.params, report_on(recipe_for(variant, get_target(target)))
    sass = compiled.sass
    kernels, said = opcodes(sass), f"{variant} on {target}"
    every = sum(kernels.values(), Counter())

    def count(pattern):
        return sum(number for opcode, number in every.items() if re.match(pattern, opcode))

    assert f".target {target}{'a' * (target in ('sm_90', 'sm_100'))}\n" in compiled.ptx
    assert not re.search(r"warning|serialized|[1-9]\d* bytes gmem", compiled.remarks), said  # gmem is static scratch
    assert all(300 < code.total() < LARGEST_CODE / 16 for code in kernels.values()), said
    assert not any(kernel.static_shared_bytes for kernel in compiled.kernels), said  # the constraints count on that
    assert count("MUFU.RSQ") >= 32, said
    # Neither generic addresses, nor the read-only path, which would not see another block's writes.
    assert not count(r"(LD|ST)\b|LDG.*CONSTANT"), said
    assert count(r"LDG\.E\.128"), said

    engine, access, tile = params.get("engine"), params.get("access"), max(params.get("tile", 0), 64)
    merged = params.get("merged", 0)
    products = 6 if params.get("split_tf32") or engine in ("mma_f16", "wgmma_f16") else 4
    expected = Counter({engine: products * (tile // 8 if engine in ("mma", "mma_f16") else 1) * (1 + merged)})
    # Products straight from squares take 24 instructions for a quarter of one, and 48 for a half.
    expected["mma"] += (24 + 48) * params.get("tensor_cores", 0) + (24 + 2 * 48) * (merged and engine != "fma")
    assert {name: count(pattern) for name, pattern in PRODUCTS.items()} == {
        name: expected[name] for name in PRODUCTS
    }, said
    assert bool(count("LDSM")) == bool(expected["mma"] or expected["mma_f16"]), said
    if engine == "wgmma_f16":  # after a chunk, one group of products stays in flight
        assert len(re.findall(r"WARPGROUP\.DEPBAR\.LE gsb0, 0x1", sass)) == 1 + merged, said
    assert not re.search(r"__cuda_syscall|CALL\.ABS", sass), said  # as a bulk copy to the cluster makes on sm_120
    # If ptxas cannot tell that warps stay whole, it guards every shuffle between two pivots.
    assert count(r"BRA\.DIV") < 8 or variant.family not in ("dataflow", "hybrid"), said
    assert bool(count("LDTM")) == (engine == "tcgen05"), said
    for name, pattern in COPIES.items():
        assert bool(count(pattern)) == (access == name), said
    assert bool(count(r"FENCE\.VIEW\.ASYNC\.G")) == (access == "bulk"), said
    assert bool(count(r"FENCE\.VIEW\.ASYNC\.S")) == (access == "bulk" or engine in ("wgmma", "wgmma_f16", "tcgen05")), (
        said
    )
    if access == "async":
        assert f"cp.async.wait_group {max(params['stages'] - 2, 0)};" in compiled.ptx, said

    # A release is a fence before the addition, and an acquire drops the L1 cache after the load.
    polls = variant.family in ("dataflow", "persistent", "hybrid")
    order = " ".join(re.findall(r"MEMBAR\.ALL\.GPU|(?:RED|LDG)\S+STRONG\.GPU|(?<!\.)CCTL\.IVALL", sass))
    assert not re.sub(r"MEMBAR\S+ (CCTL\S+ )?RED\S+|LDG\S+ CCTL\S+", "", order).strip(), said
    assert ("RED" in order, "LDG" in order) == (polls, polls), said
    return compiled


def legal(target, text="1x64"):
    return [each for each in CHOLESKY.legal(shape(text), get_target(target)) if family_of(each).template]


def starts(target, op=CHOLESKY):
    found = {}
    for each in map(shape, CHOLESKY.suites["cholesky15"]):
        named = [variant for variant in op.starting_variants(each, get_target(target)) if family_of(variant).template]
        assert len({variant.family for variant in named}) >= 2, each
        found |= {family_of(variant).instantiation.format(scalar="", **variant.params): variant for variant in named}
    return list(found.values())


def pytest_generate_tests(metafunc):
    """Choosing the variants takes seconds, which a quick run is spared."""
    if metafunc.function is test_a_sample_of_all_variants:
        targets = TARGETS if metafunc.config.getoption("full") else ()
        sample = [(each, name) for seed, name in enumerate(targets) for each in covering_sample(legal(name), 12, seed)]
        metafunc.parametrize(("variant", "target"), sample, ids=str)


@pytest.mark.parametrize(
    ("variant", "target"),
    [
        (WARP, "sm_100"),
        (blocked(), "sm_80"),
        (MERGED, "sm_90"),
        (PERSISTENT, "sm_100"),
        (RESIDENT, "sm_90"),
        (hybrid(), "sm_80"),
        (FUSED, "sm_90"),
        (DATAFLOW, "sm_90"),
        (tiled("dataflow", access="bulk", merged=1), "sm_120"),
    ],
    ids=str,
)
def test_each_family_has_its_instructions_and_no_spill(variant, target):
    assert {kernel.stack_bytes for kernel in examine(variant, target).kernels} == {0}


@pytest.mark.full
@pytest.mark.parametrize(
    ("variant", "target"), [(each, target) for target in TARGETS for each in starts(target)], ids=str
)
def test_a_starting_point_compiles_quickly_with_no_spill(variant, target):
    compiled = examine(variant, target)
    kernels = compiled.kernels
    assert compiled.seconds < 15
    assert {(kernel.spill_bytes, kernel.stack_bytes) for kernel in kernels} == {(0, 0)}
    footprint = family_of(variant).footprint(variant.params, shape("1x64"))
    assert min(blocks_per_sm(kernel, footprint, get_target(target)) for kernel in kernels) >= variant.params.get(
        "blocks", 1
    )


@pytest.mark.full
def test_a_sample_of_all_variants(variant, target):
    examine(variant, target)


@pytest.mark.full
def test_each_parameter_changes_the_code():
    changes = [{}, {"tile": 128}, {"rank": 2}, {"stages": 1}, {"split_tf32": 0}, {"access": "index"}, {"blocks": 3}]
    variants = [tiled("dataflow", **{"engine": "mma", "access": "cursor", **change}) for change in changes]
    assert len({re.sub(r"_Z\w+", "", examine(variant, "sm_90").sass) for variant in variants}) == len(changes)


def examine_float64(variants, target):
    compiled = compiled_together(variants, target)
    assert (spilling(compiled), "warning" in compiled.remarks) == ([], False)
    for symbol, code in opcodes(compiled.sass).items():
        assert code["DFMA"] > 30, symbol
        # For sm_120, whose float64 is slow, ptxas pads each such instruction with NOPs.
        assert code.total() - code["NOP"] * (target == "sm_120") < LARGEST_CODE / 16, symbol
        # Neither a number narrowed to float32, nor a generic address, nor the read-only path.
        assert not [opcode for opcode in code if re.match(r"F2F\.F32\.F64|(LD|ST)\b|LDG.*CONSTANT", opcode)], symbol
    return compiled


def test_float64_stays_float64_with_no_spill():
    variant = FLOAT64.variant(tiled("dataflow", engine="fma", blocks=2).id)
    assert "MUFU.RSQ64H" in examine_float64([variant], "sm_90").sass


@pytest.mark.full
@pytest.mark.parametrize("target", TARGETS)
def test_no_float64_starting_point_spills(target):
    examine_float64(starts(target, FLOAT64), target)
