"""NumPy's .npy and .npz files, with declared sizes checked before memory is taken."""

import io
import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from fsljax.base.errors import reading
from fsljax.base.files import write_atomically

MOST_BYTES = 16 << 30  # tieredImageNet's largest array has 9.5 GB.


def load_npy(path: Path) -> np.ndarray:
    with reading(path, "a NumPy array"), path.open("rb") as file:
        return _read_array(file, path.stat().st_size)


def load_npz(path: Path) -> dict[str, np.ndarray]:
    with reading(path, "a NumPy archive"), zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
            raise ValueError(f"it unpacks to more than the limit of {MOST_BYTES >> 30} GiB")
        return {
            member.filename.removesuffix(".npy"): _read_array(archive.open(member), member.file_size)
            for member in archive.infolist()
        }


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    content = io.BytesIO()
    np.savez_compressed(content, **arrays)
    write_atomically(path, content.getvalue())


def _read_array(file: IO[bytes], file_size: int) -> np.ndarray:
    version = np.lib.format.read_magic(file)
    read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if not dtype.hasobject and math.prod(shape) * dtype.itemsize > file_size:
        raise ValueError(f"it declares an array of shape {shape}, which is more than it holds")
    file.seek(0)
    return np.lib.format.read_array(file, allow_pickle=False)
