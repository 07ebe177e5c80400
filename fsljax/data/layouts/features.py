"""Features that were computed elsewhere: one file, or a file for each split."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fsljax.base.errors import InputError, listed, reading
from fsljax.base.files import stamp
from fsljax.base.workdirs import holds_only_runs
from fsljax.data.finding import find_images
from fsljax.data.source import SPLIT_ALIASES, Listing, Source, assign_splits, is_drawn
from fsljax.formats.arrays import load_npz
from fsljax.formats.pickles import load_pickle

_SUFFIXES = (".npz", ".pkl", ".plk", ".pickle")
_LAYOUT = "precomputed features"


def feature_files(root: str | Path) -> dict[str, Path]:
    """By split, or under "" for one file of all classes. Empty for any other data."""
    path = Path(root).expanduser()
    if not (root and path.is_dir()):
        return {"": path} if path.suffix.lower() in _SUFFIXES else {}
    found: dict[str, Path] = {}
    for file in sorted(path.iterdir()):
        stem = re.sub(r"[_.-]?features?[_.-]?", "", file.stem.casefold())
        for split, aliases in SPLIT_ALIASES.items():
            if file.suffix.lower() in _SUFFIXES and stem in aliases and found.setdefault(split, file) != file:
                raise InputError(f"{found[split]} and {file} each look like the {split} split: keep one")
    if found and any(child.is_dir() and not holds_only_runs(child) and find_images(child) for child in path.iterdir()):
        return {}  # They were made from these images.
    return {split: found[split] for split in SPLIT_ALIASES if split in found}


def read_features(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The features of an .npz with `features` and `labels`, or of a pickle of lists by class, and their labels."""
    content = load_npz(path) if path.suffix.lower() == ".npz" else load_pickle(path)
    with reading(path, "features"):
        if {"features", "labels"} <= content.keys():
            features, labels = np.asarray(content["features"]), np.asarray(content["labels"])
        elif path.suffix.lower() == ".npz":
            raise ValueError(f"it needs the arrays 'features' and 'labels', and has {listed(content)}")
        else:
            features = np.array([row for rows in content.values() for row in rows])
            labels = np.array([label for label, rows in content.items() for _ in rows])
    return checked_features(features, str(path)), checked_labels(labels, len(features), str(path))


def checked_features(features: np.ndarray, origin: str) -> np.ndarray:
    if features.ndim not in (2, 4) or features.dtype.kind not in "biuf" or not features.size:
        raise InputError(
            f"{origin} has features of {features.dtype} {features.shape}: "
            "give numbers of shape [n, dim], or maps [n, height, width, channels]"
        )
    features = features.astype(np.float32, copy=False)
    if broken := np.flatnonzero(~np.isfinite(features).reshape(len(features), -1).all(1)).tolist():
        raise InputError(f"{origin} has values that are not numbers for the rows {listed(broken)}")
    return features


def checked_labels(labels: np.ndarray, count: int, origin: str) -> np.ndarray:
    """Whole numbers or text."""
    if labels.shape not in ((count,), (count, 1)):
        raise InputError(f"{origin} has labels of shape {labels.shape}, and needs one for each of {count} features")
    labels = labels.ravel()
    if labels.dtype.kind == "f" and (not np.isfinite(labels).all() or (labels % 1).any()):
        raise InputError(f"{origin} has labels that are neither whole numbers nor text")
    if labels.dtype.kind == "S":
        return np.char.decode(labels, "utf-8", "replace")
    return labels.astype(np.int64 if labels.dtype.kind in "biuf" else str)


def as_class_ids(labels: np.ndarray, prefix: str = "") -> np.ndarray:
    """Numbers are padded, so that they sort as numbers do."""
    return np.array([f"{prefix}{label:06d}" for label in labels.tolist()]) if labels.dtype.kind == "i" else labels


def open_features(root: str, rule: str) -> Source | None:
    if not (files := feature_files(root)):
        return None
    read = {split: read_features(path) for split, path in files.items()}
    if len({features.shape[1:] for features, _ in read.values()}) > 1:
        shapes = listed(f"{files[split].name} {features.shape[1:]}" for split, (features, _) in read.items())
        raise InputError(f"the features in {root} differ in shape: {shapes}")
    restarts = _each_split_counts_anew([labels for _, labels in read.values()])
    ids = {split: as_class_ids(labels, split * restarts) for split, (_, labels) in read.items()}
    came_split = "" not in files
    own = {split: sorted(set(class_ids.tolist())) for split, class_ids in ids.items()}
    own_order = [class_id for class_ids in own.values() for class_id in class_ids]
    keeps_split = came_split and rule == "auto"
    members = own if keeps_split else assign_splits(set(own_order), rule)

    def listing(split: str) -> Listing:
        rows = {part: np.flatnonzero(np.isin(ids[part], members[split])) for part in ([split] if keeps_split else ids)}
        return Listing(
            [class_id for part, at in rows.items() for class_id in ids[part][at].tolist()],
            [f"{files[part].name}/{row}" for part, at in rows.items() for row in at],
            np.concatenate([read[part][0][at] for part, at in rows.items()]),
        )

    return Source(
        _LAYOUT,
        tuple(members),
        stamp(files.values()) + repr(members),
        listing,
        holds_features=True,
        drawn_split=not keeps_split and is_drawn(own_order, rule),
        own_order=own_order if came_split and len(set(own_order)) == len(own_order) else (),
    )


def _each_split_counts_anew(labels: Sequence[np.ndarray]) -> bool:
    """Numbers that start again in each split are other classes. The very same numbers may be the same ones."""
    if any(part.dtype.kind != "i" for part in labels):
        return False
    return len({part.min() for part in labels}) == 1 and len({frozenset(part.tolist()) for part in labels}) > 1
