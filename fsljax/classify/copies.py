"""Finding copies and near copies among images, so that they do not vouch for each other."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt8
from PIL import Image

from fsljax.base.batching import split_by_label

_SKETCH_SIDE = 16
_ROUNDING = 1e-5
# Shares of the usual distance between two images of a class. They follow the data, since two parts from one factory
# can look more alike than two scans of one photo.
_NEAR_FEATURES = 0.17  # Finds mirrored and slightly cropped copies.
_NEAR_SKETCHES = 0.01  # Finds resized and recompressed ones, whose features can move far.
_NARROW = 64  # So few features come near each other by chance.
_PAIRS_PER_BLOCK = 1 << 22


def sketch(pixels: UInt8[np.ndarray, "size size 3"]) -> UInt8[np.ndarray, " cells"]:
    small = Image.fromarray(pixels).convert("L").resize((_SKETCH_SIDE, _SKETCH_SIDE), Image.Resampling.BOX)
    return np.asarray(small).ravel()


def no_sketches(count: int) -> UInt8[np.ndarray, "n cells"]:
    return np.zeros((count, _SKETCH_SIDE**2), np.uint8)


class Looks(NamedTuple):
    """Two descriptions of some images, as vectors of length 1. A missing or blank sketch is zeros."""

    features: Float[np.ndarray, "n dim"]
    sketches: Float[np.ndarray, "n cells"]

    @classmethod
    def of(cls, features: np.ndarray, sketches: np.ndarray) -> "Looks":
        centred = np.float32(sketches) - sketches.mean(1, keepdims=True, dtype=np.float32)
        return cls(*(rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12) for rows in (features, centred)))

    def take(self, rows: np.ndarray | slice) -> "Looks":
        return Looks(self.features[rows], self.sketches[rows])

    def distances(self, others: "Looks") -> Float[np.ndarray, "2 n others"]:
        return 1 - np.stack([mine @ theirs.T for mine, theirs in zip(self, others, strict=True)])


def usual_distances(looks: Looks, labels: Int[np.ndarray, " n"]) -> Float[np.ndarray, " 2"]:
    """Between two different images of a class. Labels ascend."""
    within = [np.zeros((2, 0))]
    for rows in split_by_label(np.arange(len(labels)), labels):
        sample = looks.take(rows[:: len(rows) // 32 + 1])
        distances = sample.distances(sample)
        within.append(distances[:, distances[0] > _ROUNDING])
    apart = np.hstack(within)
    return np.median(apart, axis=1) if apart.size else np.zeros(2)


def copies_among(looks: Looks, others: Looks, usual: Float[np.ndarray, " 2"]) -> Iterator[np.ndarray]:
    """For each of `looks`, the rows of `others` of which it is a copy."""
    size = max(1, _PAIRS_PER_BLOCK // max(1, len(others.features)))
    near = _NEAR_FEATURES * usual[0] if looks.features.shape[1] > _NARROW else 0
    for first in range(0, len(looks.features), size):
        features, sketches = looks.take(slice(first, first + size)).distances(others)
        by_sketch = (sketches < _NEAR_SKETCHES * usual[1]) & (features < usual[0])
        yield from map(np.flatnonzero, by_sketch | (features <= max(_ROUNDING, near)))


def find_originals(looks: Looks, labels: Int[np.ndarray, " n"]) -> tuple[Int[np.ndarray, " n"], Int[np.ndarray, " n"]]:
    """For each image the first that it copies, or else itself: within its class, and in any class."""
    in_class, anywhere = np.arange(len(labels)), np.arange(len(labels))
    for row, near in enumerate(copies_among(looks, looks, usual_distances(looks, labels))):
        near = near[(near < row) & (in_class[near] == near)]  # Not copies of copies, which could drift far.
        anywhere[row] = min(near, default=row)
        in_class[row] = min(near[labels[near] == labels[row]], default=row)
    return in_class, anywhere
