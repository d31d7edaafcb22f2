"""What is known about a launch apart from the program's data. Nothing here uses torch, so build workers can read it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from tuner.variants.load.launches.packing import Function

MEMBER = "triton.json"  # of the archive of each variant
FORM = "form"  # the axis that stands for all of a key but its sizes


@dataclass(frozen=True)
class Description:
    """Tables hold this, so a new field needs a default."""

    name: str
    dtype: str
    shape: dict[str, int]
    toolchain: str  # Triton's version
    digest: str  # of the kernel, the functions that it calls, and its hooks
    functions: list[Function]  # the kernel comes first
    # Packed constants and stand-ins, by name. It is empty if an argument has no stand-in. See `live.stand_in`.
    arguments: str
    configs: list[tuple[dict[str, Any], str]]  # each one's parameters, and the further packed arguments that it gives

    @property
    def text(self) -> str:
        return json.dumps(vars(self))

    @classmethod
    def parse(cls, text: str | bytes) -> Self:
        return cls(**json.loads(text))

    def index_of(self, params: Mapping[str, Any]) -> int | None:
        return next((index for index, (own, _) in enumerate(self.configs) if own == params), None)

    @property
    def is_interpreted(self) -> bool:
        return self.toolchain.endswith("interpreter")
