"""Batches of one size, so that one compiled program serves them all."""

import math

import numpy as np


def even_share(total: int, most: int) -> int:
    """A group size up to `most` that leaves the last group nearly full."""
    return math.ceil(total / math.ceil(total / max(most, 1)))


def in_groups(rows: np.ndarray, *sizes: int) -> np.ndarray:
    """The rows in shape [groups, *sizes, ...]. The first rows fill up the last group."""
    return np.resize(rows, (math.ceil(len(rows) / math.prod(sizes)), *sizes, *rows.shape[1:]))
