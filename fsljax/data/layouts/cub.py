"""CUB-200-2011 as downloaded, with its 312 attributes for each class."""

import dataclasses
from pathlib import Path

import numpy as np

from fsljax.base.errors import InputError, listed, reading
from fsljax.base.files import stamp
from fsljax.data.finding import class_folders
from fsljax.data.images import Boxed
from fsljax.data.layouts.folders import split_classes
from fsljax.data.source import Keyed, Listing, Source


def open_cub(root: Path, rule: str) -> Source | None:
    if not ((root / "classes.txt").is_file() and (root / "images").is_dir() and (root / "attributes").is_dir()):
        return None
    classes, rule = class_folders(root / "images"), "cub" if rule == "auto" else rule
    whole = split_classes("CUB", root / "images", classes, rule, lambda: _attributes(root))
    return dataclasses.replace(whole, cropped_to_boxes=lambda: _cropped(root, whole))


def _cropped(root: Path, whole: Source) -> Source:
    names_path, boxes_path = root / "images.txt", root / "bounding_boxes.txt"
    with reading(names_path, "CUB's list of images"):
        name_of = dict(filter(None, _lines(names_path)))
    with reading(boxes_path, "CUB's bounding boxes"):
        boxes = {
            name_of[number]: Boxed(str(root / "images" / name_of[number]), *map(float, box))
            for number, *box in filter(None, _lines(boxes_path))
        }

    def read(split: str) -> Listing:
        listing = whole.read(split)
        if missing := [name for name in listing.names if name not in boxes]:
            raise InputError(f"{boxes_path} has no box for {listed(missing, 3)}: add them, or remove these images")
        return listing._replace(items=[boxes[name] for name in listing.names])

    state = whole.stamp + stamp([names_path, boxes_path])
    return dataclasses.replace(whole, layout="CUB, cropped to the boxes", stamp=state, read=read)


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
