"""A file of interface 1 cannot be tuned, but published rows hold such files, and those rows serve."""

from collections.abc import Mapping
from typing import Any

from tuner.variants.spec.signature import as_tuple

REFUSAL = (
    "is 1, which can no longer be tuned: write INTERFACE = 2, and tune all of the op's shapes again. "
    "Its published rows serve until the first new one is published"
)


def is_used_by(names: Mapping[str, Any]) -> bool:
    return type(names.get("INTERFACE")) is int and names["INTERFACE"] == 1


def translated(names: Mapping[str, Any]) -> dict[str, Any]:
    """The file's top-level names, as a file of the present interface would have them.

    Its examples were cast, and DTYPES and VARYING were free for any use. Its FAMILIES are left out, because a row
    serves one shape, and so needs no constraints.
    """
    example = names.get("example")
    cast = example and (lambda **sizes: [x.float() for x in as_tuple(example(**sizes))])
    return {**names, "DTYPES": ("float32",), "VARYING": (), "FAMILIES": {}, "example": cast}
