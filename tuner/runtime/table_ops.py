"""The ops that a program can call through one table: built-in ones, those that its rows carry, and given ones."""

import functools
from collections.abc import Iterable

from tuner.runtime.source.op_files import GivenOp
from tuner.store.rows import Row
from tuner.variants.errors import InputError, KernelError, MachineError, choose
from tuner.variants.load.archive import OP_FILE, has_op_file, unpack
from tuner.variants.ops.registry import BY_NAME
from tuner.variants.spec.call import OpKey
from tuner.variants.spec.op import Op


@functools.cache
def _built_in_ops(key: OpKey) -> tuple[Op, ...]:
    return tuple(op.with_flags(dict(key.flags)) for op in choose("op", key.name, BY_NAME))


class TableOps:
    def __init__(self, rows: Iterable[Row], given: Iterable[GivenOp] = ()) -> None:
        # A user's op is defined by the file that is given, or else by the one in its latest row.
        self._definitions: dict[str, Row | GivenOp] = {}
        for row in sorted((row for row in rows if row.kind == "python"), key=lambda row: row.tuned_at):
            if row.op not in BY_NAME or has_op_file(row.binary):
                self._definitions[row.op] = row
        self._definitions |= {each.name: each for each in given}
        self._loaded: dict[str, tuple[Op, ...]] = {}
        # What a name means in `call` and `select`. A user's op hides a built-in op that a later release has added.
        self.keys = {name: OpKey(name, name not in self._definitions) for name in (*BY_NAME, *self._definitions)}

    def __getitem__(self, key: OpKey) -> tuple[Op, ...]:
        """The op in each dtype that it has, the default first."""
        return _built_in_ops(key) if key.is_built_in else self._loaded.get(key.name) or self._load(key.name)

    def __contains__(self, key: OpKey) -> bool:
        return key.name in (BY_NAME if key.is_built_in else self._definitions)

    def named(self, name: str) -> tuple[Op, ...]:
        return self[choose("op", name, self.keys)]

    @functools.cached_property
    def replacing(self) -> dict[str, list[OpKey]]:
        """The users' ops behind each operator. No op file is run to find them."""
        found: dict[str, list[OpKey]] = {}
        for name, definition in self._definitions.items():
            from tuner.variants.load.operator_library import replaced_operator

            if operator := replaced_operator(_text_of(definition)):
                found.setdefault(operator, []).append(self.keys[name])
        return found

    def redefines(self, earlier: "TableOps") -> bool:
        """Whether a user's op that was called through the earlier table is different in this one, or missing."""
        try:
            return any(self._load(name)[0].version != ops[0].version for name, ops in list(earlier._loaded.items()))
        except (InputError, KernelError, MachineError):
            return True

    def _load(self, name: str) -> tuple[Op, ...]:
        if name not in self._definitions:
            try:
                choose("op", name, self.keys)
            except InputError as error:
                advice = "to call an op that has no row yet, give its file to load_dispatch(ops=[…]) or to --op"
                raise InputError(f"{error}; {advice}") from None
            raise InputError(f"the table has no user's op named {name!r}")
        return self._loaded.setdefault(name, _ops_in(self._definitions[name]))


def _ops_in(definition: Row | GivenOp) -> tuple[Op, ...]:
    # These are imported late, so that loading a table stays quick.
    from tuner.variants.load.op_module import OpSource
    from tuner.variants.ops.custom.mistakes import refuse_mistakes
    from tuner.variants.ops.custom.op import ops_in_binary, ops_in_source
    from tuner.variants.ops.custom.op_file import run_file

    if isinstance(definition, Row):
        return ops_in_binary(definition.binary)
    source = OpSource(definition.text, definition.modules)
    refuse_mistakes(run_file(source, definition.path))
    return ops_in_source(source, definition.path)


def _text_of(definition: Row | GivenOp) -> str:
    if isinstance(definition, GivenOp):
        return definition.text
    try:
        return unpack(definition.binary or b"")[1][OP_FILE].decode()
    except (KernelError, KeyError, UnicodeError):  # a call of the op reports the damage
        return ""


class OneOp(TableOps):
    """Every key means the same op, so that its kernel can be measured as a program would call it."""

    def __init__(self, op: Op) -> None:
        super().__init__(())
        self._op, self.keys = op, {op.name: OpKey(op.name, op.is_built_in)}

    def __getitem__(self, key: OpKey) -> tuple[Op, ...]:
        return (self._op,)
