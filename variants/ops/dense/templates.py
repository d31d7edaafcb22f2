"""The part of a family's declaration that follows from where its template lies."""

from pathlib import Path

from tuner.variants.spec.family import Family
from tuner.variants.spec.precision import Precision


def template_family(op: str, precision: Precision, path: str | Path) -> Family:
    """The family of the template that has the stem of `path`, in an op's cpu/ or cuda/. It has no parameters yet."""
    is_cpu = Path(path).parent.name == "cpu"
    template = Path(path).with_suffix(".hpp" if is_cpu else ".cuh")
    return Family(op, template.stem, {}, platform="cpu" if is_cpu else "cuda", template=template, precision=precision)
