"""A race or an overrun that is planted in a built-in kernel is reported as what it is, and not only by its effects."""

import pytest

from tests.support.parts import (
    CHOLESKY,
    DATAFLOW,
    FUSED,
    MERGED,
    PERSISTENT,
    RESIDENT,
    RESIDENT_ON_TENSOR_CORES,
    WARP,
    blocked,
    edited,
    hybrid,
    largest_n,
    spd,
    tiled,
)
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.errors import KernelError
from tuner.variants.load.devices import Emulator
from tuner.variants.load.kernel import Kernel

GEMM = "tuner/cuda/gemm/"
ON_WGMMA_F16 = tiled("fused", engine="wgmma_f16")
RACE = "is in a race: "


def without_barrier(variant, name, reason, said=RACE):
    return variant, name, f"__syncthreads();  // {reason}", "//", said


# The variant, the file, a text in it, what takes its place, and the report.
RACES = {
    "the sweep": (WARP, "sweep.cuh", "__syncwarp();  // these", "//", RACE),
    "a warp's squares": (WARP, "warp.cuh", "__syncwarp();  // the squares are whole", "//", RACE),
    "after the solve": without_barrier(RESIDENT, "panel.cuh", "the column is"),
    "before the next pivots": without_barrier(RESIDENT_ON_TENSOR_CORES, "panel.cuh", "the next diagonal"),
    "the mailbox": without_barrier(DATAFLOW, "dataflow.cuh", "the mailbox"),
    "after an acquire": without_barrier(DATAFLOW, "left_looking.cuh", "the diagonal tile is whole"),
    "after a release": without_barrier(MERGED, "merged.cuh", "this column is solved"),
    "a hybrid's leading columns": without_barrier(hybrid(), "hybrid.cuh", "the tile, its units"),
    "after the wait for a copy": without_barrier(blocked(), GEMM + "loader.cuh", "this chunk"),
    "a bulk copy into a stage in use": without_barrier(
        tiled("dataflow", engine="mma", access="bulk"),
        GEMM + "loader.cuh",
        "this chunk",
        RACE + ".*asynchronously writes",
    ),
    "a stage is reused": (
        *(blocked(stages=1), GEMM + "loader.cuh", "if constexpr (kAhead == 0) __sync", "// "),
        RACE + ".*asynchronously writes",
    ),
    "one group too few": (
        blocked(),
        GEMM + "access/async.cuh",
        "<Pending>()",
        "<Pending + 1>()",
        RACE + ".*with no wait",
    ),
    "a stage is refilled while wgmma reads it": (
        *(ON_WGMMA_F16, GEMM + "engines/wgmma_f16.cuh", "kHoldsStage = true", "kHoldsStage = false"),
        RACE + "it asynchronously reads .* with no wait",
    ),
    "wgmma reads what is being packed": without_barrier(
        MERGED, "update.cuh", "the column is", RACE + ".*asynchronously reads"
    ),
    "tcgen05 reads what is being packed": without_barrier(
        tiled("dataflow", engine="tcgen05", merged=1), "update.cuh", "the column is", RACE + ".*asynchronously reads"
    ),
    "an mbarrier is used before it is set up": (
        *(
            PERSISTENT,
            GEMM + "engines/tcgen05.cuh",
            "multiplied_->wait(turn_);",
            "multiplied_->wait(turn_), multiplied_->init();",
        ),
        RACE,
    ),
}
OVERRUNS = {
    "an input": (
        *(RESIDENT, "tuner/cuda/square.cuh", "s >= first && s < last", "s >= first && s <= last"),
        "reads out of bounds: .* the buffer `input 0`",
    ),
    "an output": (
        *(RESIDENT, "tuner/cuda/square.cuh", "if (i + lane >= size) return;", "if (i + lane > size) return;"),
        "writes out of bounds: .* the buffer `output 0`",
    ),
    "the workspace": (
        *(DATAFLOW, "dataflow.cuh", "+ batch * layout.bytes();", "+ batch * layout.bytes() - 16;"),
        "writes out of bounds: 16 bytes .* the buffer `workspace`",
    ),
    "shared memory": (
        *(RESIDENT, "tile.cuh", "squares[triangle(a) + b]", "squares[triangle(a) + b + 1]"),
        "out of bounds: .* the dynamic shared memory",
    ),
    "a driver's buffer": (
        *(hybrid(), "hybrid.cuh", "low[at] = halves.low", "low[-1] = halves.low"),
        "writes out of bounds: 2 bytes at offset -2 of the buffer `argument 5`",
    ),
    "a counter": (
        *(DATAFLOW, "dataflow.cuh", "tickets + kLine / 4", "tickets - kLine / 4"),
        "out of bounds: 4 bytes at offset -1.. of the buffer `workspace`",
    ),
    "the source of a bulk copy": (
        *(DATAFLOW, GEMM + "access/bulk.cuh", "rows_ + chunk", "rows_ + chunk + 999"),
        "asynchronously reads out of bounds: .* the buffer `workspace`",
    ),
    "the source of an asynchronous copy": (
        *(blocked(), GEMM + "access/async.cuh", "threadIdx.x, rows_);", "threadIdx.x, rows_ - 999999);"),
        "asynchronously reads out of bounds: 16 bytes .* the buffer `workspace`",
    ),
    "an operand of wgmma": (
        *(FUSED, GEMM + "engines/wgmma.cuh", "shared_address(&columns);", "shared_address(&columns) + 65536;"),
        "asynchronously reads out of bounds: .* the dynamic shared memory",
    ),
}
QUICK = (
    *("the sweep", "after an acquire", "a bulk copy into a stage in use", "a stage is refilled while wgmma reads it"),
    *("after the wait for a copy", "an input", "an output", "the workspace", "shared memory"),
)


def sound_and_planted(fault):
    variant, *edit, _ = (RACES | OVERRUNS)[fault]
    recipe = recipe_for(variant, Emulator().target)
    return recipe, edited(recipe, *edit)


@pytest.mark.builds(recipes=sound_and_planted)
@pytest.mark.parametrize(
    "fault", [name if name in QUICK else pytest.param(name, marks=pytest.mark.full) for name in RACES | OVERRUNS]
)
def test_it_is_reported_at_every_launch(fault):
    variant, *_, said = (RACES | OVERRUNS)[fault]
    a = spd(2, min(203, largest_n(variant) - 1))
    sound, kernel = (Kernel(CHOLESKY, build(recipe), Emulator()) for recipe in sound_and_planted(fault))
    assert not sound(a)[1].any()
    for _ in range(5):
        with pytest.raises(KernelError, match=said):
            kernel(a)
