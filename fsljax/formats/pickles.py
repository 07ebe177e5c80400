"""Unpickling without running a stranger's code: only plain containers and arrays are rebuilt."""

import codecs
import collections
import pickle
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from fsljax.base.errors import reading


class _DataType:
    """Stands in for `numpy.dtype`, whose own state can smuggle object pointers into an array."""

    def __init__(self, code: str, *_flags: object) -> None:
        self.dtype = np.dtype(code)
        if self.dtype.kind not in "biufSU":
            raise ValueError(f"arrays of type {self.dtype} are not read")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    """Stands in for `numpy.ndarray`. It is only ever a view of bytes that the file really holds."""

    __slots__ = ("values",)

    def __init__(self, *_placeholder: object) -> None:
        self.values: Any = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        *_, shape, data_type, fortran, data = state
        self.values = _from_buffer(data, data_type, shape, "F" if fortran else "C").values


class _Settings:
    """Stands in for the `argparse.Namespace` that training scripts save beside their weights, and drops it."""

    def __setstate__(self, _state: object) -> None:
        pass


def _from_buffer(data: bytes | str, data_type: _DataType, shape: tuple[int, ...], order: Any) -> _Array:
    raw = data.encode("latin1") if isinstance(data, str) else data
    array = _Array()
    array.values = np.frombuffer(raw, data_type.dtype).reshape(shape, order=order)
    return array


def _scalar(data_type: _DataType, data: bytes | str) -> Any:
    return _from_buffer(data, data_type, (), "C").values.item()


def _latin1(text: str, _encoding: str) -> bytes:
    return codecs.encode(text, "latin1")


_ALLOWED: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": collections.OrderedDict,
    "argparse.Namespace": _Settings,
    "collections.defaultdict": lambda *_factory: {},
    "builtins.list": lambda: [],
    "__builtin__.list": lambda: [],
    "_codecs.encode": _latin1,
    "numpy.dtype": _DataType,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _from_buffer,
}


class _Unpickler(pickle._Unpickler):
    """The one in Python, because the one in C fills as much memory as a memo index asks for."""

    allowed: Mapping[str, Any]
    # A bytearray would be zeroed to its declared size before it is read.
    dispatch = {**pickle._Unpickler.dispatch, pickle.BYTEARRAY8[0]: pickle._Unpickler.dispatch[pickle.BINBYTES8[0]]}  # noqa: RUF012

    def find_class(self, module: str, name: str) -> Any:
        qualified = f"{module.replace('numpy._core', 'numpy.core')}.{name}"
        if qualified not in self.allowed:
            raise ValueError(f"it names {qualified}, which is refused: only plain data and arrays are loaded")
        found = self.allowed[qualified]
        # A fresh wrapper, because a pickle can set attributes on whatever it is handed.
        if found is _Settings:
            return type("Settings", (_Settings,), {})
        return (lambda *arguments: found(*arguments)) if callable(found) else found


def unpickle(
    file: IO[bytes],
    also_allowed: Mapping[str, Any] | None = None,
    persistent_load: Callable[[Any], Any] | None = None,
) -> Any:
    """Reads one pickle from `file`. Python 2's strings become text."""
    reader = _Unpickler(file, encoding="latin1")
    reader.allowed = {**_ALLOWED, **(also_allowed or {})}
    if persistent_load:
        reader.persistent_load = persistent_load  # type: ignore[method-assign, assignment]
    return reader.load()


def _plain(value: Any, done: dict[int, Any]) -> Any:
    """Unwraps arrays and turns bytes keys into text. `done` keeps shared parts from multiplying."""
    if isinstance(value, dict | list | tuple) and id(value) not in done:
        done[id(value)] = (
            {as_text(key): _plain(item, done) for key, item in value.items()}
            if isinstance(value, dict)
            else [_plain(item, done) for item in value]
        )
    return value.values if isinstance(value, _Array) else done.get(id(value), value)


def as_text(value: Any) -> Any:
    return value.decode("latin1") if isinstance(value, bytes) else value


def load_pickle(path: Path) -> Any:
    with reading(path, "a pickled data set"), path.open("rb") as file:
        return _plain(unpickle(file), {})
