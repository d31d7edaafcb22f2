"""The two families of an algorithm on tuner/lanes/: a matrix to a SIMD lane, and a matrix to a CUDA thread."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tuner.variants.ops.dense.cpu_spaces import vector_fits
from tuner.variants.ops.dense.cuda_squares import fits_shared_memory, teams_footprint
from tuner.variants.spec.family import Constraint, Family, Footprint, Params, Value
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target

_WARP, _SPACING, _MOST_THREADS = 32, 33, 128  # as in tuner/lanes/scalar.cuh and cuda.cuh


@dataclass(frozen=True, kw_only=True)
class Algorithm:
    """A type as tuner/lanes/block.h describes it."""

    template: Path
    instantiation: str  # with {scalar}, and a field for each parameter
    elements: Callable[[Params, Shape], int]  # as its C++ function counts them, where `room` is rows × columns
    # For each axis that can be fixed at compile time, the sizes. It becomes a parameter `fixed_AXIS`, in which 0
    # stands for a size that is known at run time. Either all of them are fixed, or none is.
    fixed: Mapping[str, tuple[int, ...]]
    parameters: Mapping[str, tuple[Value, ...]] = field(default_factory=dict)
    constraints: tuple[Constraint, ...] = ()
    # Starting values for `parameters`. It gives none where the family cannot win.
    starts: Callable[[Shape, Target], list[Params]] = lambda shape, target: [{}]

    def all_parameters(self) -> dict[str, tuple[Value, ...]]:
        return {**{f"fixed_{axis}": (0, *sizes) for axis, sizes in self.fixed.items()}, **self.parameters}

    def all_constraints(self) -> tuple[Constraint, ...]:
        fits = Constraint(
            "the sizes that are fixed at compile time must be all of the shape's, or none",
            lambda p, shape, target: any(sizes.items() <= p.items() for sizes in self._sizes(shape)),
        )
        return (fits, *self.constraints)

    def all_starts(self, shape: Shape, target: Target) -> list[Params]:
        """They have fixed sizes where the shape allows."""
        return [{**next(self._sizes(shape)), **own} for own in self.starts(shape, target)]

    def _sizes(self, shape: Shape) -> Iterator[dict[str, int]]:
        if self.fixed and all(shape[axis] in sizes for axis, sizes in self.fixed.items()):
            yield {f"fixed_{axis}": shape[axis] for axis in self.fixed}
        yield {f"fixed_{axis}": 0 for axis in self.fixed}


def cpu_family(op: str, precision: Precision, algorithm: Algorithm, name: str = "lanes") -> Family:
    def starting_params(shape: Shape, target: Target) -> Iterator[Params]:
        """The widest vectors that the batch fills come first. Those half as wide need half the cache."""
        fitting = [lanes for lanes in precision.lane_counts if lanes <= precision.lanes(target)]
        for lanes in [lanes for lanes in fitting if lanes < 2 * shape["batch"]][:-3:-1] or fitting[:1]:
            yield from ({**start, "lanes": lanes} for start in algorithm.all_starts(shape, target))

    is_wide_enough = Constraint(
        "a quarter of the CPU's widest vector is only for a batch that fits in one",
        lambda p, shape, target: 2 * p["lanes"] >= precision.lanes(target) or shape["batch"] <= precision.lanes(target),
        only_in_search=True,
    )
    return Family(
        op,
        name,
        {"lanes": precision.lane_counts, **algorithm.all_parameters()},
        platform="cpu",
        template=algorithm.template,
        precision=precision,
        instantiation="tuner::lanes::OnLanes<" + algorithm.instantiation + ", {lanes}>",
        headers=("tuner/lanes/cpu.h",),
        constraints=(vector_fits(precision), is_wide_enough, *algorithm.all_constraints()),
        starting_params=starting_params,
        problems_at_once=lambda p: p["lanes"],
    )


def cuda_family(op: str, precision: Precision, algorithm: Algorithm, name: str = "thread") -> Family:
    def footprint(p: Params, shape: Shape) -> Footprint:
        return teams_footprint(_MOST_THREADS, _WARP, algorithm.elements(p, shape) * _SPACING * precision.itemsize)

    return Family(
        op,
        name,
        algorithm.all_parameters(),
        platform="cuda",
        template=algorithm.template,
        precision=precision,
        instantiation="tuner::lanes::OnThreads<" + algorithm.instantiation + ">",
        headers=("tuner/lanes/cuda.cuh",),
        constraints=(*algorithm.all_constraints(), fits_shared_memory("the matrices of a warp", footprint)),
        starting_params=algorithm.all_starts,
        footprint=footprint,
    )
