"""Our own files of weights."""

from pathlib import Path

import numpy as np
import safetensors.numpy

from fsljax.base.errors import reading
from fsljax.base.files import FORMAT_VERSION, check_format, write_atomically
from fsljax.models.variables import Variables, flat, nested


def save_weights(path: Path, variables: Variables, **metadata: str) -> None:
    write_atomically(path, to_bytes(variables, **metadata))


def to_bytes(variables: Variables, **metadata: str) -> bytes:
    arrays = {name: np.asarray(value, order="C") for name, value in flat(variables).items()}
    return safetensors.numpy.save(arrays, {"fsljax_format": str(FORMAT_VERSION), **metadata})


def read_weights(path: Path) -> tuple[Variables, dict[str, str]]:
    """A file's variables, with half precision widened, and its metadata."""
    with reading(path, "weights of fsljax"), safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata() or {}
        if "fsljax_format" not in metadata:
            raise ValueError("another program wrote it")
        check_format(path, int(metadata["fsljax_format"]))
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    widened = {name: array.astype(np.float32) if array.dtype == np.float16 else array for name, array in arrays.items()}
    return nested(widened), metadata


def weight_files(path: Path) -> list[Path]:
    """Our own files of weights at this path."""
    return sorted(path.glob("weights*.safetensors")) if path.is_dir() else [path] * (path.suffix == ".safetensors")
