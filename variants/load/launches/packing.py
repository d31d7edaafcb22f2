"""Turns kernels, hooks and the values that they use into text, so that another process can run them.

Functions travel as their source, with the global and enclosing names that they read. The other process therefore
imports neither the program's script nor its libraries, and equal code always gives equal text.
"""

import ast
import base64
import hashlib
import importlib
import inspect
import io
import linecache
import pickle
import pkgutil
import sys
import textwrap
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypedDict

from tuner.variants.errors import InputError

_INSTALLED_EVERYWHERE = sys.stdlib_module_names | {"triton", "torch", "numpy"}  # their members travel by name
_DECORATORS = {  # by the class that each makes
    "GluonJITFunction": "triton.experimental.gluon:jit",
    "ConstexprFunction": "triton:constexpr_function",
    "JITFunction": "triton:jit",
    "InterpretedFunction": "triton:jit",
}
_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")  # of `triton.jit`


class Function(TypedDict, total=False):
    """Tables hold these. A class has only its `text`, so that an edit to it shows."""

    text: str
    module: str
    decorator: str
    options: str  # this and the rest are packed
    attributes: str
    names: dict[str, str]  # a name with dots is a member of one of the program's modules


def decorator_of(value: object) -> str | None:
    """The decorator of Triton's that made this from a function, if one did."""
    return next((_DECORATORS[each.__name__] for each in type(value).__mro__ if each.__name__ in _DECORATORS), None)


class Packer:
    """What it packs refers to its `functions`, which grow as it meets more."""

    def __init__(self, number_tensor: Callable[[Any], int] | None = None) -> None:
        """Without `number_tensor`, tensors are refused."""
        self.functions: list[Function] = []
        self._number_tensor, self._numbers = number_tensor, dict[int, int]()

    def pack(self, value: object) -> str:
        reference_to = self._reference_to

        class Pickler(pickle.Pickler):
            def persistent_id(self, value: object) -> object:
                return reference_to(value)

        pickler = Pickler(buffer := io.BytesIO(), protocol=4)
        pickler.fast = True  # otherwise the bytes would depend on which equal objects are the same object
        pickler.dump(value)
        return base64.b64encode(buffer.getvalue()).decode()

    def _reference_to(self, value: Any) -> tuple[str, object] | None:
        if hasattr(type(value), "untyped_storage"):
            if self._number_tensor is None:
                raise InputError("its code refers to a tensor that is not an argument")
            return "tensor", self._number_tensor(value)
        if inspect.ismodule(value):
            return "module", value.__name__
        if inspect.isclass(value) and not _is_installed(value.__module__):
            self.functions.append(Function(text=_source_or_name(value)))
        function = value.fn if decorator_of(value) else value
        if not inspect.isfunction(function):
            return None
        if _is_installed(function.__module__) and "<" not in function.__qualname__:
            return "named", f"{function.__module__}:{function.__qualname__}"
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self.functions)
            self.functions.append(packed := Function())
            packed.update(self._function(value, function))
        return "function", self._numbers[id(value)]

    def _function(self, value: Any, function: types.FunctionType) -> Function:
        # A program may have replaced a kernel's source.
        text, decorator = getattr(value, "src", None) or source_of(function), decorator_of(value)
        given = getattr(value, "kwargs", None) or vars(value)  # the interpreter keeps them apart
        attributes = ["__qualname__", "__defaults__", "__kwdefaults__", *(["__annotations__"] if decorator else [])]
        names = dict(_names_read(function, text, in_header_too=bool(decorator)))
        return Function(
            text=text,
            module=module_of(function),
            decorator=decorator or "",
            options=self.pack({name: given[name] for name in _OPTIONS if decorator and given.get(name)}),
            attributes=self.pack({name: getattr(function, name) for name in attributes}),
            names={name: self.pack(names[name]) for name in sorted(names)},
        )


class Unpacker:
    def __init__(self, functions: Sequence[Function], tensors: Sequence[object] = ()) -> None:
        self._functions, self._made = functions, dict[int, object]()
        self._resolvers: dict[str, Callable[[Any], object]] = {
            "tensor": tensors.__getitem__,
            "module": importlib.import_module,
            "named": pkgutil.resolve_name,
            "function": self.function,
        }

    def unpack(self, text: str) -> Any:
        resolvers = self._resolvers

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, reference: tuple[str, object]) -> object:
                return resolvers[reference[0]](reference[1])

        return Unpickler(io.BytesIO(base64.b64decode(text))).load()

    def function(self, number: int) -> Any:
        if number in self._made:
            return self._made[number]
        packed = self._functions[number]
        text, namespace = packed["text"], dict[str, Any](__name__=packed["module"])
        file = f"{packed['module']}-{hashlib.sha256(text.encode()).hexdigest()[:8]}.py"
        linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)  # Triton reads it from there
        # The definition is not executed, since its defaults may name variables that no longer exist.
        *_, code = filter(inspect.iscode, compile(text, file, "exec", dont_inherit=True).co_consts)
        made = types.FunctionType(code, namespace)
        for name, value in self.unpack(packed["attributes"]).items():
            setattr(made, name, value)
        if packed["decorator"]:
            made = pkgutil.resolve_name(packed["decorator"])(made, **self.unpack(packed["options"]))
        if type(made).__name__ == "InterpretedFunction":
            namespace["range"] = lambda *bounds: map(_Counter, range(*bounds))
        self._made[number] = made  # before its names, one of which may lead back to it
        for path, value in packed["names"].items():
            *modules, name = path.split(".")
            scope = namespace
            for module in modules:
                scope = vars(scope.setdefault(module, types.ModuleType(module)))
            scope[name] = self.unpack(value)
        return made


class _Counter(int):
    """In compiled code a loop's counter has this method. A program may have added it to its own interpreter."""

    def to(self, dtype: object) -> object:
        return sys.modules["triton.language"].cast(int(self), dtype)


def module_of(function: Any) -> str:
    """A script has another name in the processes that it spawns."""
    return "__main__" if function.__module__ == "__mp_main__" else str(function.__module__)


def source_of(function: types.FunctionType) -> str:
    """The function's definition, without its decorators."""
    code = function.__code__
    if code.co_name != "<lambda>":
        text = textwrap.dedent(inspect.getsource(code))
        return "".join(text.splitlines(keepends=True)[ast.parse(text).body[0].lineno - 1 :])
    # A line may have several. The right one is the innermost whose body holds all of the instructions.
    whole = "".join(inspect.findsource(code)[0])
    starts = [(line, start) for line, _, start, end in code.co_positions() if line and start is not None and end]
    *_, found = (
        node
        for node in ast.walk(ast.parse(whole))
        if isinstance(node, ast.Lambda)
        and node.lineno == code.co_firstlineno
        and all((node.body.lineno, node.body.col_offset) <= at < _end_of(node) for at in starts)
    )
    return f"({ast.get_source_segment(whole, found)})\n"


def _end_of(node: ast.expr) -> tuple[int, int]:
    return node.end_lineno or 0, node.end_col_offset or 0


def _source_or_name(kind: type) -> str:
    try:
        return inspect.getsource(kind)
    except (OSError, TypeError):  # as for a named tuple
        return kind.__qualname__


def _is_installed(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _INSTALLED_EVERYWHERE


def _names_read(function: types.FunctionType, text: str, *, in_header_too: bool) -> Iterator[tuple[str, object]]:
    """Each name outside the function that it reads, with its value. Triton also evaluates defaults and annotations."""
    code, definition = function.__code__, ast.parse(text).body[0]
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    scope = function.__globals__ | {name: cell.cell_contents for name, cell in cells}
    own = {*code.co_varnames, *code.co_cellvars}
    nodes = list(ast.walk(definition))
    header = set(ast.walk(definition.args)) if isinstance(definition, ast.FunctionDef) else set()
    attribute_of: dict[ast.AST, ast.Attribute] = {node.value: node for node in nodes if isinstance(node, ast.Attribute)}
    for node in nodes:
        if (
            isinstance(node, ast.Name)
            and node.id in scope
            and (in_header_too if node in header else node.id not in own)
        ):
            path, value = node.id, scope[node.id]
            while inspect.ismodule(value) and not _is_installed(value.__name__) and node in attribute_of:
                node = attribute_of[node]
                path, value = f"{path}.{node.attr}", getattr(value, node.attr, None)
            yield path, value
    if in_header_too:  # the interpreter looks for the language among a kernel's globals
        yield "__language__", sys.modules["triton.language"]
