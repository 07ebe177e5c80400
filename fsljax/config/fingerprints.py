"""A hash of a user's own code, so that edited code never meets the results of its earlier self.

It follows what a module can reach: its fields, its methods, and the functions, classes and values that those name,
in whichever of the user's files. It reads the code that is loaded, so comments and docstrings do not count.
"""

import dataclasses
import dis
import functools
import importlib
import importlib.util
import inspect
import re
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fsljax.base.files import digest

_PACKAGE = Path(__file__).resolve().parent.parent
_LIBRARIES = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]
_GENERATED_METHODS = {"__init__", "__eq__", "__hash__", "__repr__", "__replace__", "__setattr__", "__delattr__"}
_GENERATED_METHODS.add("__annotate_func__")  # From Python 3.14. Its closure holds the class's docstring and line.


def is_users_file(name: str | None) -> bool:
    """Neither fsljax's nor an installed library's."""
    if not name or name in ("built-in", "frozen") or name.startswith("<frozen"):
        return False
    path = Path(name).resolve()
    is_installed = "site-packages" in path.parts or "dist-packages" in path.parts
    return not is_installed and not any(map(path.is_relative_to, [_PACKAGE, *_LIBRARIES]))


def fingerprint(module: Any) -> str:
    return digest(_Walk(type(module).__module__.partition(".")[0]).describe(module))


class _Walk:
    def __init__(self, package: str) -> None:
        self._package = None if package == "fsljax" else package  # The user's too, even if it is installed.
        self._open: list[int] = []

    def describe(self, value: Any) -> Any:
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if id(value) in self._open:
            return "itself"
        self._open.append(id(value))
        try:
            return self._describe(value)
        finally:
            self._open.pop()

    def _describe(self, value: Any) -> Any:
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, types.ModuleType):
            return value.__name__
        if isinstance(value, Mapping):
            return [[self.describe(key), self.describe(item)] for key, item in value.items()]
        if isinstance(value, list | tuple):
            return [self.describe(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        if hasattr(value, "__array__") and getattr(value, "dtype", object) != object:  # noqa: E721
            return digest(value)
        if parts := _wrapped_parts(value):
            return self.describe(parts)
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if dataclasses.is_dataclass(value):
            fields = [field.name for field in dataclasses.fields(value) if field.name != "parent"]
            return [self.describe(type(value)), {name: self.describe(getattr(value, name)) for name in fields}]
        if self._is_own(type(value).__module__) and hasattr(value, "__dict__"):
            return [self.describe(type(value)), self.describe(vars(value))]
        return re.sub(r"0x[0-9a-fA-F]+", "", repr(value))

    def _is_own(self, module_name: str | None) -> bool:
        module = sys.modules.get(module_name or "")
        if module is None or module_name == "__main__":  # A config file, a script or a notebook.
            return module_name is not None
        return module.__name__.partition(".")[0] == self._package or is_users_file(getattr(module, "__file__", None))

    def _class(self, kind: type) -> Any:
        if not self._is_own(kind.__module__):
            return kind.__qualname__
        members = {
            name: member
            for name, member in sorted(vars(kind).items())
            if name not in _GENERATED_METHODS and (callable(member) or _wrapped_parts(member) or name[0] != "_")
        }
        if not dataclasses.is_dataclass(kind) and "__init__" in vars(kind):
            members["__init__"] = vars(kind)["__init__"]
        return [self.describe(kind.__bases__), self.describe(members)]

    def _function(self, function: types.FunctionType) -> Any:
        captured = [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
        if not self._is_own(function.__globals__.get("__name__")):  # Such as an initialiser, with its arguments.
            return [function.__qualname__, [item for item in captured if isinstance(item, int | float | str)]]
        steps = list(_instructions(function.__code__))
        names = list(dict.fromkeys(argument for _, argument in steps if isinstance(argument, str)))
        loaded = [argument for name, argument in steps if name in ("LOAD_GLOBAL", "LOAD_NAME")]
        reached = [function.__globals__.get(name) for name in dict.fromkeys(loaded)] + captured
        reached += [self._imported(argument) for name, argument in steps if name == "IMPORT_NAME"]
        for item in reached:  # It grows, and so follows `helpers.layers.block` to its end.
            if isinstance(item, types.ModuleType) and self._is_own(item.__name__):
                members = [vars(item)[name] for name in names if name in vars(item)]
                reached += [member for member in members if not any(member is other for other in reached)]
        return self.describe([steps, function.__defaults__, function.__kwdefaults__, reached])

    def _imported(self, name: str) -> types.ModuleType | None:
        """A module of the user's that a function imports only when it runs."""
        spec = importlib.util.find_spec(name.partition(".")[0]) if name and name not in sys.modules else None
        return importlib.import_module(name) if spec and is_users_file(spec.origin) else sys.modules.get(name)


def _wrapped_parts(value: Any) -> list[Any]:
    """What a decorator, a property or a partial application holds."""
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    for name in ("__wrapped__", "fget", "func", "wrapped", "fwd"):
        if inspect.getattr_static(value, name, None) is not None:
            rules = [getattr(value, rule, None) for rule in ("fwd", "bwd", "jvp")]  # Of JAX's custom gradients.
            own_wrapper = isinstance(value, types.FunctionType) and is_users_file(value.__code__.co_filename)
            return [] if own_wrapper else [getattr(value, name), *rules]
    return []


def _instructions(code: types.CodeType) -> Iterator[tuple[str, Any]]:
    """Without line numbers, and with constants by value, so that a docstring shifts nothing."""
    for step in dis.get_instructions(code):
        if isinstance(step.argval, types.CodeType):
            yield from _instructions(step.argval)
        elif step.opname not in ("NOP", "EXTENDED_ARG"):
            yield step.opname, code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
