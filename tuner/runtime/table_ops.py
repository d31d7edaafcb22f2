"""The ops that a program can call through one table: the built-in ones, and the users' ops that its rows carry."""

import functools
from collections.abc import Iterable

from tuner.store.rows import Row
from tuner.variants.errors import InputError, KernelError, MachineError, choose
from tuner.variants.load.archive import has_op_file
from tuner.variants.ops.registry import BY_NAME
from tuner.variants.spec.call import OpKey
from tuner.variants.spec.op import Op


@functools.cache
def _built_in_ops(key: OpKey) -> tuple[Op, ...]:
    return tuple(op.with_flags(dict(key.flags)) for op in choose("op", key.name, BY_NAME))


class TableOps:
    def __init__(self, rows: Iterable[Row]) -> None:
        self._defining_rows: dict[str, Row] = {}  # each user's op is defined by the file in its latest row
        for row in sorted((row for row in rows if row.kind == "python"), key=lambda row: row.tuned_at):
            if row.op not in BY_NAME or has_op_file(row.binary):
                self._defining_rows[row.op] = row
        self._loaded: dict[str, tuple[Op, ...]] = {}
        # What a name means in `call` and `select`. A user's op hides a built-in op that a later release has added.
        self.keys = {name: OpKey(name, name not in self._defining_rows) for name in (*BY_NAME, *self._defining_rows)}

    def __getitem__(self, key: OpKey) -> tuple[Op, ...]:
        """The op in each dtype that it has, the default first."""
        return _built_in_ops(key) if key.is_built_in else self._loaded.get(key.name) or self._load(key.name)

    def __contains__(self, key: OpKey) -> bool:
        return key.name in (BY_NAME if key.is_built_in else self._defining_rows)

    def named(self, name: str) -> tuple[Op, ...]:
        return self[choose("op", name, self.keys)]

    def redefines(self, earlier: "TableOps") -> bool:
        """Whether a user's op that was called through the earlier table is different in this one, or missing."""
        try:
            return any(self._load(name)[0].version != ops[0].version for name, ops in list(earlier._loaded.items()))
        except (InputError, KernelError, MachineError):
            return True

    def _load(self, name: str) -> tuple[Op, ...]:
        if name not in self._defining_rows:
            choose("op", name, self.keys)
            raise InputError(f"the table has no user's op named {name!r}")
        from tuner.variants.ops.custom.op import ops_in_binary  # imported late, so that loading a table stays quick

        return self._loaded.setdefault(name, ops_in_binary(self._defining_rows[name].binary))


class OneOp(TableOps):
    """Every key means the same op, so that its kernel can be measured as a program would call it."""

    def __init__(self, op: Op) -> None:
        super().__init__(())
        self._op, self.keys = op, {op.name: OpKey(op.name, op.is_built_in)}

    def __getitem__(self, key: OpKey) -> tuple[Op, ...]:
        return (self._op,)
