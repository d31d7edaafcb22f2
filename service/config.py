"""The settings of `tuner nightly` and `tuner serve`, as a pydantic schema. See docs/daemon.md.

Validators that run before a type's own check accept the forms that people write, such as "CPU, cuda" for a list.
"""

import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import AfterValidator as After
from pydantic import BaseModel, ConfigDict, Field, InstanceOf, ValidationInfo
from pydantic import BeforeValidator as Before

from tuner.formatting import seconds_of
from tuner.search.planning.shapes import MOST_SHAPES, TOO_MANY, Wanted
from tuner.search.run import first_shapes
from tuner.values import ACCURACIES, Accuracy
from tuner.variants.errors import InputError, choose
from tuner.variants.ops.catalog import DEFAULT_OP
from tuner.variants.ops.registry import OPS, in_dtype, named_ops
from tuner.variants.spec.op import Op
from tuner.variants.spec.precision import ALL_PRECISIONS, dtype_name
from tuner.variants.spec.shape_range import parse_shapes_and_ranges

T = TypeVar("T")

DeviceName = Literal["auto", "cpu", "cuda"]


def _split(value: object, separators: str = "") -> list[object]:
    """The items of a list that are not blank. Text stands for a list, with line breaks or separators between items."""
    if isinstance(value, str):
        value = re.split(f"[\n{separators}]", value)
    if not isinstance(value, list | tuple):
        raise InputError(f"{value!r} is neither text in quotes nor a list in brackets")
    return [item for item in value if not isinstance(item, str) or item.strip()]


def _without_repeats(items: Iterable[T]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(items))


def _one_of(what: str, names: Iterable[str], value: object) -> str:
    """Accepts a name in any case, and suggests the nearest name for a misspelt one."""
    return choose(what, str(value).strip().lower(), {name: name for name in names})


def _some_of(what: str, names: Collection[str], value: object) -> tuple[str, ...]:
    return _without_repeats(_one_of(what, names, item) for item in _split(value, ",;"))


def _locate(path: object, info: ValidationInfo) -> Path:
    """A relative path starts from the folder of the configuration file."""
    if not isinstance(path, str | Path) or "\0" in str(path):
        raise InputError(f"{path!r} is not a path in quotes")
    try:
        return Path(info.context or "") / Path(str(path).strip()).expanduser()
    except RuntimeError:
        raise InputError(f"{path!r} starts with the home folder of a user who does not exist") from None


def _earlier(info: ValidationInfo, key: str) -> Any:
    """The value of a field that was validated before this one. If it was wrong, its own error is reported first."""
    if key not in info.data:
        raise InputError(f"it cannot be checked until {key} is right")
    return info.data[key]


def _ops_named(value: object, info: ValidationInfo) -> tuple[Op, ...]:
    """The op in the configuration's dtype, or in each of its own if that is not given."""
    if not isinstance(value, str) or "\0" in value:
        raise InputError(f"{value!r} is not text in quotes")
    dtype, ops = _earlier(info, "dtype"), named_ops(value, Path(info.context or ""))
    return (in_dtype(ops, dtype),) if dtype else ops


def _ops(value: object, info: ValidationInfo) -> tuple[Op, ...]:
    named = [_ops_named(item, info) for item in _without_repeats(map(str, _split(value, ",;")))]
    names = [ops[0].name for ops in named if not ops[0].is_built_in]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"two of the files declare an op named {repeated[0]}")
    return tuple(op for ops in named for op in ops)


def _split_shapes(value: object) -> list[object]:
    """A shape may be a list of sizes. Commas do not separate shapes with named sizes, as in "n=64, batch=8"."""
    items = _split(value, ";" if "=" in str(value) else ",;")
    return ["x".join(map(str, item)) if isinstance(item, list) else item for item in items]


def _parse_shapes(texts: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
    shapes: dict[Wanted, str] = {}
    for text in texts:
        for shape in parse_shapes_and_ranges(_earlier(info, "op").axes, text):
            first_shapes(_earlier(info, "op"), [shape])  # refuses a range that rows cannot cover
            shapes[shape] = str(shape)
            if len(shapes) > MOST_SHAPES:
                raise InputError(TOO_MANY)
    return tuple(shapes.values())


_DTYPES, _DEVICES = [precision.name for precision in ALL_PRECISIONS], get_args(DeviceName)
_AS_TEXT = Before(lambda value: str(value).strip())  # so that "5" is accepted, and `true` is not taken for 1

Text = Annotated[str, Field(strict=True, pattern=r"^[^\x00]*$"), After(str.strip)]
Count = Annotated[int, Field(ge=1, le=10**6), _AS_TEXT]
FilePath = Annotated[Path, Before(_locate)]
FilePaths = Annotated[tuple[FilePath, ...], Before(lambda value: _split(value)), After(_without_repeats)]
OneOp = Annotated[InstanceOf[Op], Before(lambda value, info: _ops_named(value, info)[0])]
Suites = Annotated[tuple[str, ...], Before(lambda value, info: _some_of("suite", _earlier(info, "op").suites, value))]
Devices = Annotated[tuple[DeviceName, ...], Before(lambda value: _some_of("device", _DEVICES, value) or ("auto",))]


class Config(BaseModel):
    """Fields are validated in this order, so `op` can depend on `dtype`, and `shapes` and `suites` on `op`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    dtype: Annotated[Text, After(lambda text: _one_of("dtype", _DTYPES, dtype_name(text)))] | None = None
    op: OneOp = Field(default=DEFAULT_OP, validate_default=True)  # that `shapes` and `suites` belong to
    ops: Annotated[tuple[InstanceOf[Op], ...], Before(_ops)] = ()  # to tune as well as the built-in ones
    shapes: Annotated[tuple[Text, ...], Before(_split_shapes), After(_parse_shapes)] = ()
    shape_files: FilePaths = ()
    suites: Suites = ()
    workloads: FilePaths = ()  # glob patterns
    devices: Devices = ("auto",)
    threads: Annotated[int, Field(ge=1, le=1024), _AS_TEXT] | None = None
    accuracy: Annotated[Accuracy, Before(lambda value: _one_of("accuracy", ACCURACIES, value))] = "strict"
    ray_address: Annotated[Text | None, After(lambda address: address or None)] = None
    max_devices: Count | None = None  # the most that a night or a job holds at one time
    budget: Annotated[float, Before(lambda value: seconds_of(str(value)))] = 3600.0  # for the whole night
    report: FilePath | None = None
    keep_releases: Count = 30
    keep_builds_days: Count = 30
    # A cron line. It is empty, or written as false, for no schedule.
    schedule: Annotated[Text, Before(lambda value: "" if value is False else value)] = "0 2 * * *"
    timezone: Text = "UTC"

    @property
    def tuned_ops(self) -> list[Op]:
        """What a night may tune. The `op` and `dtype` keys each narrow it, if they are given."""
        if "op" in self.model_fields_set:
            return [self.op]
        built_in = [op for op in OPS if self.dtype in (None, op.precision.name)]
        return list(_without_repeats([*self.ops, *built_in]))
