"""CUB-200-2011 as downloaded, with its 312 attributes for each class."""

from pathlib import Path

import numpy as np

from fsljax.data.layouts.folders import class_folders, split_classes
from fsljax.data.source import Keyed, Source
from fsljax.errors import InputError, reading


def open_cub(root: Path, rule: str) -> Source | None:
    if not ((root / "classes.txt").is_file() and (root / "images").is_dir() and (root / "attributes").is_dir()):
        return None
    classes = class_folders(root / "images")
    return split_classes("CUB", root / "images", classes, "cub" if rule == "auto" else rule, lambda: _attributes(root))


def _lines(path: Path) -> list[list[str]]:
    with reading(path, "a list of CUB"):
        return [line.split() for line in path.read_text(encoding="utf-8-sig").strip().splitlines()]


def _attributes(root: Path) -> Keyed:
    path = root / "attributes" / "class_attribute_labels_continuous.txt"
    class_ids, rows = [fields[-1] for fields in _lines(root / "classes.txt") if fields], _lines(path)
    # The archive puts attributes.txt beside its folder, and many people move it in.
    named = [folder / "attributes.txt" for folder in (root / "attributes", root, root.parent)]
    names = next(([fields[-1] for fields in _lines(file) if fields] for file in named if file.is_file()), [])
    if len(rows) != len(class_ids):
        raise InputError(f"{path} has {len(rows)} rows for the {len(class_ids)} classes of classes.txt")
    values = np.empty((len(rows), len(names) or len(rows[0])), np.float32)
    for index, row in enumerate(rows):
        try:
            if len(row) != values.shape[1]:
                raise ValueError(f"{len(row)} values where {values.shape[1]} belong")
            values[index] = np.asarray_chkfinite(row, float)
        except ValueError as error:
            raise InputError(f"{path}, line {index + 1}: {error}") from error
    return Keyed(str(path), class_ids, values / 100, names)
