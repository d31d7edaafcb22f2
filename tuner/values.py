"""The values that both the store and the variants use. They can be hashed, and they need no torch."""

import functools
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Literal, NoReturn, Self, TypeVar

V = TypeVar("V")

Accuracy = Literal["strict", "relaxed"]
ACCURACIES: tuple[Accuracy, ...] = ("strict", "relaxed")
LARGEST_SIZE = 2**31 - 1


class FrozenDict(dict[str, V]):
    """Its names are sorted, and it never changes. It is a dict so that `json` writes it as an object."""

    def __init__(self, items: Mapping[str, V] | Iterable[tuple[str, V]] = ()) -> None:
        super().__init__(sorted(dict(items).items()))

    @property
    def text(self) -> str:
        """As canonical JSON, which is how the store's files hold it."""
        return json.dumps(self, separators=(",", ":"))

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[type[Self], tuple[dict[str, V]]]:
        return type(self), (dict(self),)

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} cannot be changed")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse


class Sizes(FrozenDict[int]):
    """A shape as the store knows it, without the op's order of axes. It equals the `Shape` with these sizes."""

    @staticmethod
    @functools.lru_cache(4096)
    def parse(text: str) -> "Sizes":
        """Raises ValueError unless the text is a JSON object of sizes."""
        try:
            sizes = json.loads(text)
            if all(axis.isprintable() and type(n) is int and 0 < n <= LARGEST_SIZE for axis, n in sizes.items()):
                return Sizes(sizes)
        except (ValueError, TypeError, AttributeError, RecursionError):
            pass
        raise ValueError(f"{text!a:.60} is not a shape")

    @classmethod
    def __get_pydantic_core_schema__(cls, _: object, schema_of: Callable[[object], object]) -> object:
        """In the JSON of a stored race, too, a shape is its text."""
        from pydantic import AfterValidator, PlainSerializer

        return schema_of(Annotated[str, AfterValidator(cls.parse), PlainSerializer(lambda sizes: sizes.text)])
