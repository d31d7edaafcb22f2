"""The engines and access policies multiply with no op's headers, and as their entries in Python say."""

import itertools
from pathlib import Path

import pytest
import torch

from tests.variants.emulator.units import Unit
from tuner.variants.ops.dense.cuda_engines import ACCESSES, ENGINES, HEADERS

DEPTH = 96


@pytest.mark.parametrize(("engine", "access"), list(zip(ENGINES, itertools.cycle(ACCESSES))))
def test_an_engine_multiplies_two_tiles_to_the_accuracy_of_float32(engine, access):
    entry = ENGINES[engine]
    text = "".join(f'#include "{name.format(engine=engine, access=access)}"\n' for name in HEADERS)
    text += Path(__file__).with_name("gemm.cu").read_text()
    text += f"static_assert(Engine::kHoldsStage == {int(entry.holds_stage)});\n"
    unit = Unit(text, defines={"ENGINE": engine, "ACCESS": access, "SPLIT": int(entry.is_tf32)})
    a, b, c = torch.randn(64, DEPTH), torch.randn(64, DEPTH), torch.empty(64, 64)
    packed = {"a": torch.empty(DEPTH // 16, 64, 32), "b": torch.empty(DEPTH // 16, 64, 32)}
    for matrix, chunks in zip((a, b), packed.values(), strict=True):
        unit.launch("pack", len(chunks), 64, matrix=matrix, chunks=chunks, depth=DEPTH)
    unit.launch("multiply", 1, 128, shared_bytes=34 * 1024, **packed, c=c, depth=DEPTH)
    assert ((c - a.double() @ b.double().T).abs() / (a.abs() @ b.abs().T)).max() < 1e-6
