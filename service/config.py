"""The settings of `tuner nightly` and `tuner serve`, as a pydantic schema. See docs/daemon.md.

Validators that run before a type's own check accept the forms that people write, such as "CPU, cuda" for a list.
"""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    InstanceOf,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from tuner.formatting import seconds_of
from tuner.search.planning.shapes import MOST_SHAPES, TOO_MANY, Wanted
from tuner.search.run import first_shapes
from tuner.variants.errors import InputError, choose
from tuner.variants.ops.catalog import DEFAULT_OP
from tuner.variants.ops.registry import OPS, in_dtype, named_ops
from tuner.variants.spec.family import ACCURACIES, Accuracy
from tuner.variants.spec.op import Op
from tuner.variants.spec.precision import ALL_PRECISIONS, dtype_name
from tuner.variants.spec.shape_range import parse_shapes_and_ranges

T = TypeVar("T")

DeviceName = Literal["auto", "cpu", "cuda"]

# Our wording for pydantic's kinds of error. The fields are the value and the constraint that it broke.
_MESSAGES = {
    "string_type": "{input!r} is not text in quotes",
    "string_pattern_mismatch": "{input!r} holds a null character",
    "int_parsing": "{input!r} is not a whole number",
    "greater_than_equal": "{input} is not a whole number of at least {ge:,}",
    "less_than_equal": "{input} is more than the limit of {le:,}",
    "value_error": "{error}",
}


class SettingError(InputError):
    """The setting with this key is wrong. The message gives the cause."""

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(cause)
        self.key = key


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


def _locate(path: object, info: ValidationInfo) -> Path:
    """A relative path starts from the folder of the configuration file."""
    if not isinstance(path, str | Path) or "\0" in str(path):
        raise InputError(f"{path!r} is not a path in quotes")
    try:
        return _folder(info) / Path(str(path).strip()).expanduser()
    except RuntimeError:
        raise InputError(f"{path!r} starts with the home folder of a user who does not exist") from None


def _folder(info: ValidationInfo) -> Path:
    return Path(info.context or "")


Text = Annotated[str, Field(strict=True, pattern=r"^[^\x00]*$"), AfterValidator(str.strip)]
# It is checked as text, so that "5" is accepted and `true` is not taken for 1.
Count = Annotated[int, Field(ge=1, le=10**6), BeforeValidator(lambda value: str(value).strip())]
Threads = Annotated[int, Field(ge=1, le=1024), BeforeValidator(lambda value: str(value).strip())]
FilePath = Annotated[Path, BeforeValidator(_locate)]
FilePaths = Annotated[
    tuple[FilePath, ...], BeforeValidator(lambda value: _split(value)), AfterValidator(_without_repeats)
]


class Config(BaseModel):
    """Fields are validated in this order, so `op` can depend on `dtype`, and `shapes` and `suites` on `op`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    dtype: Text | None = None
    op: InstanceOf[Op] = Field(default=DEFAULT_OP, validate_default=True)  # that `shapes` and `suites` belong to
    ops: tuple[InstanceOf[Op], ...] = ()  # to tune as well as the built-in ones
    shapes: tuple[Text, ...] = ()
    shape_files: FilePaths = ()
    suites: tuple[Text, ...] = ()
    workloads: FilePaths = ()  # glob patterns
    devices: tuple[DeviceName, ...] = ("auto",)
    threads: Threads | None = None
    accuracy: Accuracy = "strict"
    ray_address: Text | None = None
    max_devices: Count | None = None  # the most that a night or a job holds at one time
    budget: float = 3600.0  # seconds for the whole night
    report: FilePath | None = None
    keep_releases: Count = 30
    keep_builds_days: Count = 30
    schedule: Text = "0 2 * * *"  # a cron line, or empty for no schedule
    timezone: Text = "UTC"

    @property
    def tuned_ops(self) -> list[Op]:
        """What a night may tune. The `op` and `dtype` keys each narrow it, if they are given."""
        if "op" in self.model_fields_set:
            return [self.op]
        built_in = [op for op in OPS if self.dtype in (None, op.precision.name)]
        return list(_without_repeats([*self.ops, *built_in]))

    @classmethod
    def from_settings(cls, settings: Mapping[str, object], folder: Path) -> Self:
        """Raises SettingError for the first setting that is wrong. Relative paths start from `folder`."""
        if "op" in settings and settings.get("ops"):
            raise SettingError("ops", "a night with op tunes only that op: take op out, or move its value into ops")
        try:
            return cls.model_validate(settings, context=folder)
        except ValidationError as failure:
            error = failure.errors()[0]
        key = str(error["loc"][0])
        if error["type"] == "extra_forbidden":
            try:
                choose("key", key, cls.model_fields)
            except InputError as unknown:
                raise SettingError(key, str(unknown)) from None
        if key not in settings:  # the default op has no kernels for the dtype
            key = "dtype"
        template = _MESSAGES.get(error["type"], "{input!r} is not allowed: {msg}")
        raise SettingError(key, template.format(input=error["input"], msg=error["msg"], **error.get("ctx", {})))

    @field_validator("dtype")
    @classmethod
    def _known_dtype(cls, text: str) -> str:
        return _one_of("dtype", (precision.name for precision in ALL_PRECISIONS), dtype_name(text))

    @field_validator("op", mode="before")
    @classmethod
    def _find_op(cls, value: object, info: ValidationInfo) -> Op:
        return _ops_named(value, info)[0]

    @field_validator("ops", mode="before")
    @classmethod
    def _find_ops(cls, value: object, info: ValidationInfo) -> tuple[Op, ...]:
        named = [_ops_named(item, info) for item in _without_repeats(map(str, _split(value, ",;")))]
        names = [ops[0].name for ops in named if not ops[0].is_built_in]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InputError(f"two of the files declare an op named {repeated[0]}")
        return tuple(op for ops in named for op in ops)

    @field_validator("shapes", mode="before")
    @classmethod
    def _split_shapes(cls, value: object) -> list[object]:
        """A shape may be a list of sizes. Commas do not separate shapes with named sizes, as in "n=64, batch=8"."""
        items = _split(value, ";" if "=" in str(value) else ",;")
        return ["x".join(map(str, item)) if isinstance(item, list) else item for item in items]

    @field_validator("shapes")
    @classmethod
    def _parse_shapes(cls, texts: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        shapes: dict[Wanted, str] = {}
        for text in texts:
            for shape in parse_shapes_and_ranges(_earlier(info, "op").axes, text):
                first_shapes(_earlier(info, "op"), [shape])  # refuses a range that rows cannot cover
                shapes[shape] = str(shape)
                if len(shapes) > MOST_SHAPES:
                    raise InputError(TOO_MANY)
        return tuple(shapes.values())

    @field_validator("suites", mode="before")
    @classmethod
    def _known_suites(cls, value: object, info: ValidationInfo) -> tuple[str, ...]:
        return _without_repeats(_one_of("suite", _earlier(info, "op").suites, item) for item in _split(value, ",;"))

    @field_validator("devices", mode="before")
    @classmethod
    def _known_devices(cls, value: object) -> tuple[str, ...]:
        names = _without_repeats(_one_of("device", get_args(DeviceName), item) for item in _split(value, ",;"))
        return names or ("auto",)

    @field_validator("accuracy", mode="before")
    @classmethod
    def _known_accuracy(cls, value: object) -> str:
        return _one_of("accuracy", ACCURACIES, value)

    @field_validator("ray_address")
    @classmethod
    def _blank_means_no_cluster(cls, address: str | None) -> str | None:
        return address or None

    @field_validator("budget", mode="before")
    @classmethod
    def _seconds(cls, value: object) -> float:
        return seconds_of(str(value))

    @field_validator("schedule", mode="before")
    @classmethod
    def _false_means_no_schedule(cls, value: object) -> object:
        return "" if value is False else value


def _ops_named(value: object, info: ValidationInfo) -> tuple[Op, ...]:
    """The op in the configuration's dtype, or in each of its own if that is not given."""
    if not isinstance(value, str) or "\0" in value:
        raise InputError(f"{value!r} is not text in quotes")
    dtype, ops = _earlier(info, "dtype"), named_ops(value, _folder(info))
    return (in_dtype(ops, dtype),) if dtype else ops


def _earlier(info: ValidationInfo, key: str) -> Any:
    """The value of a field that was validated before this one. If it was wrong, its own error is reported first."""
    if key not in info.data:
        raise InputError(f"it cannot be checked until {key} is right")
    return info.data[key]
