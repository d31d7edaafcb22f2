"""The counting build agrees with counts made by hand from NVIDIA's rules, and sees faults planted in real kernels."""

import ctypes
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from benchmarks import cuda_traffic
from benchmarks.counting_build import counting, take_sites
from tests.support.parts import CHOLESKY, DATAFLOW, RESIDENT, WARP, edited, hybrid, shape
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import TRANSLATION_UNIT, recipe_for
from tuner.variants.errors import InputError
from tuner.variants.load.devices import Emulator
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.family import family_of
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import get_target

SOURCE = Path(__file__).with_name("counted_kernels.cu")
# The kernel, each lane's element, and then the width, requests, wavefronts or sectors, and the least of those.
READS = {
    "adjacent words": ("shared4", lambda lane: lane, (4, 1, 1, 1)),
    "stride 2": ("shared4", lambda lane: 2 * lane, (4, 1, 2, 1)),
    "stride 3": ("shared4", lambda lane: 3 * lane, (4, 1, 1, 1)),
    "stride 32": ("shared4", lambda lane: 32 * lane, (4, 1, 32, 1)),
    "stride 32 in five lanes": ("shared4", lambda lane: 32 * lane if lane < 5 else -1, (4, 1, 5, 1)),
    "a broadcast": ("shared4", lambda lane: 7, (4, 1, 1, 1)),
    "two broadcasts from one bank": ("shared4", lambda lane: lane % 2 * 32, (4, 1, 2, 1)),
    "halves of one word": ("shared2", lambda lane: lane, (2, 1, 1, 1)),
    "adjacent doubles": ("shared8", lambda lane: lane, (8, 1, 2, 2)),
    "doubles at stride 2": ("shared8", lambda lane: 2 * lane, (8, 1, 4, 2)),
    "doubles that conflict only within a half": ("shared8", lambda lane: lane % 16 * 2 + lane // 16, (8, 1, 4, 2)),
    "paired doubles": ("shared8", lambda lane: lane // 2, (8, 1, 1, 1)),
    "adjacent quads": ("shared16", lambda lane: lane, (16, 1, 4, 4)),
    "quads in rows of 128 bytes": ("shared16", lambda lane: 8 * lane, (16, 1, 32, 4)),
    "quads in padded rows": ("shared16", lambda lane: 9 * lane, (16, 1, 4, 4)),
    "one quad": ("shared16", lambda lane: 0, (16, 1, 2, 2)),
    "quads paired by bit 0": ("shared16", lambda lane: lane // 2, (16, 1, 2, 2)),
    "quads paired by bit 1": ("shared16", lambda lane: lane % 2 + lane // 4 * 2, (16, 1, 2, 2)),
    "quads paired by bit 2, which is no help": ("shared16", lambda lane: lane % 4, (16, 1, 4, 4)),
    "paired quads that conflict": ("shared16", lambda lane: lane // 2 * 2, (16, 1, 4, 2)),
    "32 bytes are two quads": ("shared32", lambda lane: lane, (16, 2, 16, 8)),
    "coalesced": ("global4", lambda lane: lane, (4, 1, 4, 4)),
    "permuted": ("global4", lambda lane: 5 * lane % 32, (4, 1, 4, 4)),
    "misaligned": ("global4", lambda lane: lane + 1, (4, 1, 5, 4)),
    "global stride 2": ("global4", lambda lane: 2 * lane, (4, 1, 8, 4)),
    "a sector each": ("global4", lambda lane: 32 * lane, (4, 1, 32, 4)),
    "one global word": ("global4", lambda lane: 3, (4, 1, 1, 1)),
    "coalesced halves": ("global2", lambda lane: lane, (2, 1, 2, 2)),
    "coalesced quads": ("global16", lambda lane: lane, (16, 1, 16, 16)),
    "half a sector in each of two requests": ("global32", lambda lane: lane, (16, 2, 64, 32)),
}


def recipe(variant):
    return recipe_for(variant, Emulator().target)


@pytest.fixture(scope="module")
def count(tmp_path_factory):
    ordinary = recipe(RESIDENT)
    files = {**ordinary.files, SOURCE.name: SOURCE.read_text(), TRANSLATION_UNIT: f'#include "{SOURCE.name}"\n'}
    path = tmp_path_factory.mktemp("counting") / "kernels.so"
    path.write_bytes(binary := build(counting(replace(ordinary, files=files))))
    library = ctypes.CDLL(str(path))

    def sites(kernel, place=lambda lane: lane, blocks=1, threads=32):
        memory = torch.zeros(4096)
        places = torch.tensor([place(lane) for lane in range(32)], dtype=torch.int32)
        arguments = torch.cat([places.view(torch.int64), torch.tensor([memory.data_ptr()])])
        assert getattr(library, f"launch_{kernel}")(ctypes.c_void_p(arguments.data_ptr()), blocks, threads) == 0
        return take_sites(library, binary)

    return sites


def figures(site):
    return site.width, site.requests, site.taken, site.least


def by_kind(sites):
    found = {f"{site.memory} {site.kind}": figures(site) for site in sites}
    assert len(found) == len(sites)
    return found


@pytest.mark.parametrize("name", READS)
def test_a_load(count, name):
    kernel, place, expected = READS[name]
    assert by_kind(count(kernel, place)) == {f"{kernel[:6]} load": expected}


def test_each_warp_of_each_block_makes_its_own_request(count):
    assert by_kind(count("global4", blocks=40, threads=72)) == {"global load": (4, 120, 40 * 9, 40 * 9)}


def test_accesses_keep_the_widths_of_the_source(count):
    assert by_kind(count("write_result")) == by_kind(count("write_list")) == {"shared store": (16, 1, 4, 4)}
    assert by_kind(count("write_scalars")) == {"shared store": (4, 4, 16, 4)}
    assert by_kind(count("update")) == {"shared load": (4, 1, 1, 1), "shared store": (4, 1, 1, 1)}


def test_only_plain_loads_gain_from_pairs(count):
    assert by_kind(count("write_result", lambda lane: lane // 2)) == {"shared store": (16, 1, 4, 4)}
    assert by_kind(count("read_matrices", lambda lane: lane // 2)) == {"shared ldmatrix": (16, 1, 4, 4)}


def test_the_instructions_in_wrappers(count):
    assert by_kind(count("read_matrices", lambda lane: 8 * lane)) == {"shared ldmatrix": (16, 1, 32, 4)}
    copies = {"shared cp.async": (16, 1, 8, 4), "global cp.async": (16, 1, 32, 16)}
    assert by_kind(count("copy_pieces", lambda lane: 2 * lane)) == copies
    runs = {"shared bulk": (1024, 1, 8, 8), "global bulk": (1024, 1, 33, 32)}
    assert by_kind(count("copy_run", lambda lane: 16)) == runs


def test_a_poll_counts_once_and_its_lane_rejoins_the_warp(count):
    found = [(site.kind, site.requests, site.taken) for site in count("hand_over")]
    assert sorted(found) == [("atomic", 1, 4), ("atomic", 3, 3), ("load", 1, 1), ("poll", 1, 1)]


@pytest.mark.parametrize(
    ("kernel", "requests"), [("late_start", [32]), ("uneven_loops", [12]), ("jumps", [8, 1]), ("two_arms", [2, 1])]
)
def test_lanes_that_diverge_are_grouped_by_their_round(count, kernel, requests):
    assert [figures(site) for site in count(kernel)] == [(4, each, each, each) for each in requests]


def test_a_site_names_its_line_and_its_callers(count):
    (site,) = count("late_start")
    assert [(frame.function, frame.file) for frame in site.frames] == [
        ("element", SOURCE.name),
        ("late_start", SOURCE.name),
    ]
    access, call = (SOURCE.read_text().splitlines()[frame.line - 1] for frame in site.frames)
    assert "33 * round" in access
    assert "element(round)" in call


def test_a_real_kernel_writes_each_sector_of_its_result_once():
    found = cuda_traffic.traffic(CHOLESKY, WARP, shape("8x64"))
    stores = [site for site in found.sites if (site.memory, site.kind) == ("global", "store")]
    assert sum(site.taken for site in stores) == 8 * (64 * 64 * 4 // 32 + 1)  # and one for each `info`


@pytest.mark.parametrize(
    ("variant", "size", "fault", "kind", "ways"),
    [
        (WARP, "4x32", ("tuner/cuda/square.cuh", "sizeof(T) == 4 ? 4 : 6", "32"), "load", 8),
        (DATAFLOW, "1x128", ("tuner/cuda/descriptors.cuh", "(p ^ (row & 7))", "p"), "ldmatrix", 8),
    ],
    ids=["rows that all start in one bank", "no swizzle"],
)
def test_a_planted_conflict_is_seen(variant, size, fault, kind, ways):
    def worst(recipe):
        sites = cuda_traffic.sites_of(CHOLESKY, recipe, shape(size))
        return max(site.taken / site.least for site in sites if (site.memory, site.kind, site.width) == wide)

    wide = ("shared", kind, 16)
    assert (worst(recipe(variant)), worst(edited(recipe(variant), *fault))) == (1, ways)


def test_a_reduced_case_keeps_its_ragged_edge_and_has_two_panels():
    variant, small = cuda_traffic.reduced(CHOLESKY, hybrid(width=1024), shape("2x8190"))
    assert (variant.params["width"], small) == (256, shape("1x382"))
    assert cuda_traffic.reduced(CHOLESKY, WARP, shape("4096x32")) == (WARP, shape("64x32"))


def test_what_cannot_be_counted_is_refused():
    with pytest.raises(InputError, match="no built-in kernel"):
        cuda_traffic.traffic(CHOLESKY, CHOLESKY.baseline_variant, shape("1x64"))
    with pytest.raises(InputError, match="only up to n = 64"):
        cuda_traffic.traffic(CHOLESKY, WARP, shape("1x65"))


def test_the_command_lists_sites(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["cuda_traffic", WARP.id, "--shape", "4096x32"])
    cuda_traffic.main()
    output = capsys.readouterr().out
    assert "at 64x32. These are the emulator's estimates" in output
    assert "warp_kernel warp.cuh:" in output


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "size", "dtype"),
    [
        ("solve_triangular", "4x96x32", "float32"),
        ("cholesky_solve", "4x96x1", "float64"),
        ("cholesky_inverse", "4x64", "float32"),
        ("tridiagonal", "4096x64", "float32"),
    ],
)
def test_the_other_ops_are_counted(name, size, dtype):
    op = get_op(name, dtype)
    size = Shape.parse(op.axes, size)
    starts = {each.family: each for each in op.starting_variants(size, get_target("sm_90")) if family_of(each).template}
    assert starts
    for variant in starts.values():
        found = cuda_traffic.traffic(op, variant, size)
        assert found.wavefronts.taken >= found.wavefronts.least > 0
        assert found.sectors.taken >= found.sectors.least > 0
