"""MATLAB's .mat files through SciPy, with their sizes checked before memory is taken."""

import math
import struct
import zlib
from pathlib import Path

import numpy as np

from fsljax.base.errors import reading

MOST_BYTES = 256 << 20  # SUN's attributes have 12 MB.

_HEADER_BYTES = 128
_COMPRESSED = 15  # The type of a data element.


def load_mat(path: Path, variable: str) -> np.ndarray:
    import scipy.io

    with reading(path, f"a MATLAB file with the variable '{variable}'"):
        too_large = path.stat().st_size > MOST_BYTES or _unpacked_size(path.read_bytes()) > MOST_BYTES
        if too_large or any(8 * math.prod(shape) > MOST_BYTES for _, shape, _ in scipy.io.whosmat(path)):
            raise ValueError(f"it unpacks to more than the limit of {MOST_BYTES >> 20} MiB")
        return scipy.io.loadmat(path, squeeze_me=True, variable_names=[variable])[variable]


def _unpacked_size(content: bytes) -> int:
    """Counts the file's data elements until they pass the limit."""
    layout, position, total = "<II" if content[126:128] == b"IM" else ">II", _HEADER_BYTES, 0
    while position + 8 <= len(content) and total <= MOST_BYTES:
        kind, size = struct.unpack_from(layout, content, position)
        element = content[position + 8 : position + 8 + size]
        total += len(zlib.decompressobj().decompress(element, MOST_BYTES + 1) if kind == _COMPRESSED else element)
        position += 8 + size
    return total
