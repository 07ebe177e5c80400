"""Deciding what labels a folder's images: its subfolders, or a table in it."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from fsljax.base.errors import InputError, listed
from fsljax.base.outputs import has_signature
from fsljax.base.progress import log
from fsljax.data.finding import check_class_folders, images_by_subfolder, is_clutter, subfolders
from fsljax.data.label_tables import TABLE_SUFFIXES, Images, labelled_files, read_entries
from fsljax.data.source import loosely
from fsljax.formats.delimited import MissingColumn

PREDICTIONS_HEADER = ("path", "label", "probability")
AUDIT_HEADER = ("path", "label", "suggested", "doubt")
JSON_SIGNATURE = b'"is_foreign": '  # Of predictions as JSON lines.

_USUAL_STEMS = ("labels", "metadata", "_classes")
_SPLIT_WORDS = "train|training|val|valid|validation|dev|eval|test|testing|base|novel|support|query"
_SPLIT_NAME = re.compile(rf"(seg |\d+[ .-]*)?({_SPLIT_WORDS})[ .-]*(set|data|images|split|cropped|\d+)?")


class LabelledFiles(NamedTuple):
    by_class: dict[str, list[str]]
    table: Path | None  # None if the subfolders are the classes.


def header_signature(header: tuple[str, ...]) -> bytes:
    return ",".join(header).encode()


def tables_in(folder: Path) -> list[Path]:
    """Those that may hold labels, which leaves out what `predict` and `audit` wrote."""
    ours = [header_signature(PREDICTIONS_HEADER), header_signature(AUDIT_HEADER), JSON_SIGNATURE]
    files = [path for path in sorted(folder.iterdir()) if path.suffix.lower() in TABLE_SUFFIXES]
    return [
        path
        for path in files
        if path.is_file()
        and not is_clutter(path.name)
        and (path.stem.lower() in _USUAL_STEMS or not any(has_signature(path, header) for header in ours))
    ]


def read_labels(folder: Path, table: Path | None = None, *, may_be_empty: bool = False) -> LabelledFiles:
    """A table in the folder wins over the subfolders, where it says something else than they do.

    With `may_be_empty`, a subfolder that holds nothing at all is a class too.
    """
    images, by_folder = Images(folder), {} if table else images_by_subfolder(folder)
    if not table:
        has_classes = len(by_folder) > 1
        table = _contradicting_table(images, list(by_folder)) if has_classes else _only_table(folder)
        if table and has_classes:
            log.info(f"The labels are those of {table}, and not the names of the folders.")
    if table:
        classes = labelled_files(table, images)
        images.report_omitted((path for paths in classes.values() for path in paths), [table])
        return LabelledFiles(classes, table)
    bare = [
        name for name in by_folder if may_be_empty and all(is_clutter(path.name) for path in (folder / name).iterdir())
    ]
    check_class_folders(folder, {name: paths for name, paths in by_folder.items() if name not in bare})
    _check_not_splits(folder, list(by_folder))
    return LabelledFiles(by_folder, None)


def _only_table(folder: Path) -> Path | None:
    tables = tables_in(folder)
    return _choose(folder, list(filter(has_label_columns, tables)) or tables)


def has_label_columns(path: Path) -> bool:
    try:
        read_entries(path)
    except MissingColumn:
        return path.stem.lower() == "labels"
    except InputError:  # It is reported if this table is chosen.
        return True
    return True


def _choose(folder: Path, tables: list[Path]) -> Path | None:
    for stem in _USUAL_STEMS:
        tables = [path for path in tables if path.stem.lower() == stem] or tables
    if len(tables) > 1:
        names = listed(path.name for path in tables)
        raise InputError(
            f"{folder} has several tables ({names}): call the right one labels.csv, or name it with --labels"
        )
    return tables[0] if tables else None


def _contradicting_table(images: Images, folder_names: list[str]) -> Path | None:
    tables = [path for path in tables_in(images.folder) if _contradicts(path, images, folder_names)]
    return _choose(images.folder, tables)


def _contradicts(path: Path, images: Images, folder_names: list[str]) -> bool:
    """Whether the table labels these images otherwise than their folders do."""
    try:
        entries = read_entries(path)[1]
    except MissingColumn:  # It is a table of something else, unless it is called labels and names the images.
        text = path.read_text(encoding="utf-8") if path.stem.lower() == "labels" else ""
        return not set(re.split(r'[\n,;\t"/\\]+', text)).isdisjoint(Path(image).name for image in images.paths)
    found = [(file, entry.label) for entry in entries for file in images.find(entry.name, entry.label)]
    pairs = {
        (loosely(Path(os.path.relpath(file, images.folder)).parts[0]), loosely(label))
        for file, label in found
        if Path(file).is_file()
    }
    if not pairs:  # If it is called labels, its missing files should be reported.
        return path.stem.lower() == "labels" and {entry.label for entry in entries}.isdisjoint(folder_names)
    folders, labels = map(set, zip(*pairs, strict=True))
    numbers_the_folders = all(map(str.isdecimal, labels)) and len(pairs) == len(folders) == len(labels) > 1
    return not numbers_the_folders and any(name != label for name, label in pairs)


def _check_not_splits(folder: Path, names: list[str]) -> None:
    splits = [name for name in names if _SPLIT_NAME.fullmatch(loosely(name))]
    inner = [{loosely(below.name) for below in subfolders(folder / name)} for name in splits]
    words = {name.rstrip("0123456789") for name in splits}  # `test1` and `test2` may well be classes.
    if (len(words) > 1 and len(splits) == len(names)) or sum(map(bool, inner)) > 1:
        raise InputError(
            f"{listed(splits)} in {folder} look like splits, and not like classes: name one of them, such as "
            f"{folder / splits[0]}. If they are classes, list their images in a labels.csv of filename,label"
        )
