"""Features that a script passes in place of images."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fsljax.base.errors import InputError, listed
from fsljax.data.layouts.features import checked_features, checked_labels, feature_files, read_features
from fsljax.formats.arrays import load_npz


class LabelledFeatures(NamedTuple):
    """Sorted by class."""

    classes: list[str]
    labels: np.ndarray
    features: np.ndarray
    rows: np.ndarray  # Where each was in the input.


def are_features(support: Any) -> bool:
    """A file of features, a pair of features and labels, or vectors by label. Images are uint8, with three axes."""
    if isinstance(support, str | Path):
        return "" in feature_files(support)
    if not isinstance(support, Mapping):
        return isinstance(support, tuple) and len(support) == 2
    items: Any = next(iter(support.values()), None)
    first = items[0] if isinstance(items, list | tuple) and items else items
    is_float = hasattr(first, "shape") and np.asarray(first).dtype.kind == "f"
    return is_float and np.ndim(items) <= 2


def gather_features(support: Any) -> LabelledFeatures:
    if isinstance(support, str | Path):
        features, labels = read_features(Path(support).expanduser())
    else:
        features, labels = _as_pair(support) if isinstance(support, Mapping) else support
        features = checked_features(np.asarray(features), "the array")
        labels = checked_labels(np.asarray(labels), len(features), "the array")
    classes, numbers = np.unique(labels, return_inverse=True)
    order = np.argsort(numbers, kind="stable")
    return LabelledFeatures(list(map(str, classes.tolist())), numbers[order], features[order], order)


def _as_pair(by_class: Mapping[Any, Any]) -> tuple[np.ndarray, np.ndarray]:
    rows = [np.atleast_2d(np.asarray(items)) for items in by_class.values()]
    if len({part.shape[1:] for part in rows}) > 1:
        raise InputError(f"the classes' features differ in shape: {listed(part.shape for part in rows)}")
    return np.concatenate(rows), np.repeat(list(by_class), list(map(len, rows)))


def as_queries(features: Any) -> np.ndarray:
    """One vector, several, or an .npz file's `features`."""
    if isinstance(features, str | Path):
        if Path(features).suffix.lower() != ".npz":
            raise InputError(f"this classifier was made from features, and {features} is no .npz file of them")
        features = load_npz(Path(features).expanduser()).get("features", ())
    return checked_features(np.atleast_2d(np.asarray(features)), "the input")
