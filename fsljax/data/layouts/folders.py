"""Image files in class folders, or in one folder beside CSV lists."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from fsljax.data.images import find_images, subfolders
from fsljax.data.source import SPLIT_ALIASES, Keyed, Source, assign_splits, from_files, loosely
from fsljax.errors import InputError, listed
from fsljax.formats.tables import read_table

FILE_COLUMNS = ("filename", "path", "image", "file")
LABEL_COLUMNS = ("label", "class")

ByClass = Mapping[str, Sequence[str]]


def class_folders(folder: Path) -> dict[str, list[str]]:
    """The images of each subfolder. None may be empty, unless all are."""
    classes = {subfolder.name: find_images(subfolder) for subfolder in subfolders(folder)}
    empty = [name for name, paths in classes.items() if not paths]
    if len(empty) == len(classes):
        return {}
    if empty:
        raise InputError(f"{folder} has class folders without images: {listed(empty)}. Fill them or remove them")
    return classes


def labelled_files(table_path: Path, images: Path) -> dict[str, list[str]]:
    """The images that a CSV of file names and labels lists, by label."""
    table = read_table(table_path, FILE_COLUMNS)
    classes = defaultdict(list)
    spellings: dict[str, str] = {}
    for row, name, label in zip(table.rows, table.keys(*FILE_COLUMNS), table.column(*LABEL_COLUMNS), strict=True):
        if spellings.setdefault(loosely(label), label) != label:
            raise table.error(row, f"'{label}' is spelled '{spellings[loosely(label)]}' above: use one spelling")
        classes[label].append(str(images / name.replace("\\", "/")))
    return dict(classes)


def split_classes(
    layout: str, root: Path, classes: ByClass, rule: str, attributes: Callable[[], Keyed] | None = None
) -> Source:
    members = assign_splits(classes, rule)
    files = {split: {class_id: classes[class_id] for class_id in ids} for split, ids in members.items()}
    return from_files(layout, root, files, attributes)


def open_class_folders(root: Path, rule: str) -> Source | None:
    classes = class_folders(root)
    return split_classes("class folders", root, classes, rule) if len(classes) > 1 else None


def open_split_folders(root: Path, rule: str) -> Source | None:
    found = _by_split(subfolders(root), lambda folder: folder.name)
    if list(found) == ["train"] and len(subfolders(root)) > 1:  # A class of that name, as in CIFAR-100.
        return None
    files = {split: class_folders(folder) for split, folder in found.items()}
    return _already_split("split folders", root, files, rule) if any(files.values()) else None


def open_listed(root: Path, rule: str) -> Source | None:
    tables = [path for folder in (root, root / "split") for path in sorted(folder.glob("*.[cC][sS][vV]"))]
    found = _by_split(tables, lambda path: path.stem)
    if not (found and (root / "images").is_dir()):
        return None
    files = {split: labelled_files(path, root / "images") for split, path in found.items()}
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
    if rule == "auto":
        return from_files(layout, root, files)
    merged: dict[str, list[str]] = defaultdict(list)
    for classes in files.values():
        for class_id, paths in classes.items():
            merged[class_id] += paths
    return split_classes(layout, root, merged, rule)
