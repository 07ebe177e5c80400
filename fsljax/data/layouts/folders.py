"""Image files in class folders, or in one folder beside CSV lists."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from fsljax.base.errors import InputError, listed
from fsljax.data.finding import check_spellings, subfolders
from fsljax.data.label_tables import Images, labelled_files
from fsljax.data.labels import read_labels
from fsljax.data.source import SPLIT_ALIASES, Keyed, Source, assign_splits, from_files, is_drawn

ByClass = Mapping[str, Sequence[str]]


def split_classes(
    layout: str, root: Path, classes: ByClass, rule: str, attributes: Callable[[], Keyed] | None = None
) -> Source:
    members = assign_splits(classes, rule)
    files = {split: {class_id: classes[class_id] for class_id in ids} for split, ids in members.items()}
    return dataclasses.replace(from_files(layout, root, files, attributes), drawn_split=is_drawn(classes, rule))


def open_class_folders(root: Path, rule: str) -> Source | None:
    classes, table = read_labels(root)
    layout = "images and a table of labels" if table else "class folders"
    return split_classes(layout, root, classes, rule) if len(classes) > 1 else None


def open_split_folders(root: Path, rule: str) -> Source | None:
    found = _by_split(subfolders(root), lambda folder: folder.name)
    if list(found) == ["train"] and len(subfolders(root)) > 1:  # A class of that name, as in CIFAR-100.
        return None
    files = {split: read_labels(folder).by_class for split, folder in found.items()}
    return _already_split("split folders", root, files, rule) if any(files.values()) else None


def open_listed(root: Path, rule: str) -> Source | None:
    tables = [path for folder in (root, root / "split") for path in sorted(folder.glob("*.[cC][sS][vV]"))]
    found = _by_split(tables, lambda path: path.stem)
    if not (found and (root / "images").is_dir()):
        return None
    images = Images(root / "images")
    files = {split: labelled_files(path, images) for split, path in found.items()}
    used = (path for classes in files.values() for paths in classes.values() for path in paths)
    images.report_omitted(used, found.values())
    return _already_split("images and CSV lists", root / "images", files, rule)


def _by_split(paths: Sequence[Path], name_of: Callable[[Path], str]) -> dict[str, Path]:
    found = {}
    for split, aliases in SPLIT_ALIASES.items():
        matches = [path for path in paths if name_of(path).casefold() in aliases]
        if len(matches) > 1:
            raise InputError(f"{listed(matches)} each look like the {split} split: keep one")
        if matches:
            found[split] = matches[0]
    return found


def _already_split(layout: str, root: Path, files: Mapping[str, ByClass], rule: str) -> Source:
    own_order = list(dict.fromkeys(class_id for classes in files.values() for class_id in sorted(classes)))
    check_spellings(own_order, f"the splits of {root} have")
    if rule == "auto":
        return dataclasses.replace(from_files(layout, root, files), own_order=own_order)
    merged: dict[str, list[str]] = defaultdict(list)
    for classes in files.values():
        for class_id, paths in classes.items():
            merged[class_id] += paths
    is_split_by_class = len(own_order) == sum(map(len, files.values()))
    return dataclasses.replace(split_classes(layout, root, merged, rule), own_order=own_order * is_split_by_class)
