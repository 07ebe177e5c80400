"""PyTorch checkpoints, in the zip and the legacy format, read without PyTorch."""

import math
import struct
import zipfile
from pathlib import Path
from typing import IO, Any, NamedTuple

import ml_dtypes
import numpy as np

from fsljax.base.errors import reading
from fsljax.formats.pickles import unpickle

MOST_BYTES = 4 << 30

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGE_TYPES = {
    "Float": np.float32, "Double": np.float64, "Half": np.float16, "BFloat16": ml_dtypes.bfloat16,
    "Long": np.int64, "Int": np.int32, "Short": np.int16, "Char": np.int8, "Byte": np.uint8, "Bool": np.bool_,
}  # fmt: skip


class _Tensor(NamedTuple):
    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def cut_from(self, values: np.ndarray) -> np.ndarray:
        steps = zip(self.shape, self.strides, strict=True)
        last = self.offset + sum((size - 1) * stride for size, stride in steps)
        size = math.prod(self.shape)
        if min(self.offset, *self.shape, *self.strides, 0) < 0 or size > len(values) or (size and last >= len(values)):
            raise ValueError("a tensor reaches outside its storage")
        strides = [stride * values.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(values[self.offset :], self.shape, strides, writeable=False)


_TORCH_NAMES = {
    "torch._utils._rebuild_tensor_v2": lambda *fields: _Tensor(*fields[:4]),
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    **{f"torch.{name}Storage": name for name in _STORAGE_TYPES},
}


def load_pth(path: Path) -> dict[str, np.ndarray]:
    """The checkpoint's tensors by name, from the top level or from the entry that wraps them."""
    with reading(path, "a PyTorch checkpoint"), path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        content, storages = _read_zip(file) if is_zip else _read_legacy(file, path.stat().st_size)
        for wrapper in ("params", "state_dict", "model"):
            if isinstance(content.get(wrapper), dict):
                content = content[wrapper]
        tensors = {str(name): item for name, item in content.items() if isinstance(item, _Tensor)}
        arrays = {name: tensor.cut_from(storages[tensor.storage]) for name, tensor in tensors.items()}
        _check_size(sum(array.nbytes for array in arrays.values()))  # Many may share one storage.
        return arrays


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise ValueError(f"it unpacks to more than the limit of {MOST_BYTES >> 30} GiB")


def _read_index(file: IO[bytes]) -> tuple[Any, dict[str, np.dtype]]:
    """The pickled structure, and the type of each storage that it refers to."""
    types = {}

    def note_storage(reference: tuple[Any, ...]) -> str:
        _, type_name, key, *_ = reference
        types[key] = np.dtype(_STORAGE_TYPES[type_name])
        return key

    return unpickle(file, _TORCH_NAMES, note_storage), types


def _read_zip(file: IO[bytes]) -> tuple[Any, dict[str, np.ndarray]]:
    with zipfile.ZipFile(file) as archive:
        _check_size(sum(member.file_size for member in archive.infolist()))
        folder = archive.namelist()[0].split("/")[0]
        with archive.open(f"{folder}/data.pkl") as index:
            content, types = _read_index(index)
        return content, {key: np.frombuffer(archive.read(f"{folder}/data/{key}"), types[key]) for key in types}


def _read_legacy(file: IO[bytes], file_size: int) -> tuple[Any, dict[str, np.ndarray]]:
    if unpickle(file) != _LEGACY_MAGIC:
        raise ValueError("it does not start as one")
    _protocol, _system = unpickle(file), unpickle(file)
    content, types = _read_index(file)
    storages = {}
    for key in unpickle(file):
        size = struct.unpack("<Q", file.read(8))[0] * types[key].itemsize
        if size > file_size - file.tell():
            raise ValueError("it is cut short")
        storages[key] = np.frombuffer(file.read(size), types[key])
    return content, storages
