"""Tables of file names and labels, in the forms that data sets come with."""

import collections
import functools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from fsljax.base.errors import InputError, listed
from fsljax.base.progress import log
from fsljax.data.finding import find_images, is_image_name
from fsljax.data.source import loosely
from fsljax.formats.delimited import MissingColumn, Row, Table, from_inert, read_json_lines, read_table

FILE_COLUMNS = (
    "filename",
    "path",
    "image",
    "file",
    "file_name",
    "image_name",
    "filepath",
    "file_path",
    "image_id",
    "id",
)
LABEL_COLUMNS = ("label", "class", "class_name", "category", "breed", "species")
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl")


class Entry(NamedTuple):
    row: Row
    name: str
    label: str


class Images:
    """The images below a folder, to be found by what a table calls them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @functools.cached_property
    def paths(self) -> list[str]:
        return find_images(self.folder)

    @functools.cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        found = collections.defaultdict(list)
        for path in self.paths:
            found[_without_suffix(loosely(path)).rpartition("/")[2]].append(path)
        return found

    def find(self, name: str, label: str) -> list[str]:
        """The files that fit. The name may lack leading folders, its extension, or its letter case."""
        direct = os.path.normpath(self.folder / name.replace("\\", "/"))
        if Path(direct).is_file():
            return [direct]
        ending = "/" + loosely(name).removeprefix("./")
        namesakes = self._by_stem.get(_without_suffix(ending).rpartition("/")[2], [])
        fitting = [path for path in namesakes if _ends_with(path, ending)]
        in_class_folder = [path for path in fitting if _ends_with(path, f"/{loosely(label)}{ending}")]
        return in_class_folder or fitting or [direct]  # A missing file is reported where it is read.

    def report_omitted(self, used: Iterable[str], tables: Iterable[Path]) -> None:
        if omitted := sorted(set(map(os.path.normpath, self.paths)) - set(map(os.path.normpath, used))):
            log.warning(
                f"Warning: {len(omitted):,} images have no label in {listed(tables)}, and are not used: "
                f"{listed(omitted, 3)}"
            )


def _without_suffix(name: str) -> str:
    return name.rpartition(".")[0] if is_image_name(name.rpartition("/")[2]) else name


def _ends_with(path: str, ending: str) -> bool:
    loose = "/" + loosely(path)
    return loose.endswith(ending) or _without_suffix(loose).endswith(ending)


def read_entries(path: Path) -> tuple[Table, list[Entry]]:
    """Raises `MissingColumn` for a table of something else."""
    is_json = path.suffix.lower() == ".jsonl"
    table = read_json_lines(path) if is_json else read_table(path, FILE_COLUMNS, trailing_numbers=True)
    labels = _one_hot_labels(table) or table.column(*LABEL_COLUMNS)
    entries = map(Entry, table.rows, table.column(*FILE_COLUMNS), map(from_inert, labels))
    return table, [entry for entry in entries if entry.label]


def _one_hot_labels(table: Table) -> list[str] | None:
    """Roboflow's form: a column of 0 and 1 for each class. A row without a 1 has no label."""
    columns = [index for index in range(len(table.header)) if index != table.find(*FILE_COLUMNS)]
    marks = {row.cells[index] for row in table.rows for index in columns}
    if table.find(*LABEL_COLUMNS) is not None or len(columns) < 2 or not marks <= {"0", "1"}:
        return None
    labels = []
    for row in table.rows:
        marked = [table.header[index] for index in columns if row.cells[index] == "1"]
        if len(marked) > 1:
            raise MissingColumn(f"{table.path}, line {row.line}: the image has the labels {listed(marked)}: keep one")
        labels.append(marked[0] if marked and marked[0] != "Unlabeled" else "")
    return labels


def labelled_files(path: Path, images: Images) -> dict[str, list[str]]:
    """The images that a table lists, by label."""
    table, entries = read_entries(path)
    classes = collections.defaultdict(list)
    spellings: dict[str, str] = {}
    lines: dict[str, int] = {}
    for row, name, label in entries:
        if spellings.setdefault(loosely(label), label) != label:
            raise table.error(row, f"'{label}' is spelled '{spellings[loosely(label)]}' above: use one spelling")
        file, *others = images.find(name, label)
        if others:
            raise table.error(row, f"'{name}' fits both {file} and {others[0]}: write its path in full")
        if lines.setdefault(file, row.line) != row.line:
            raise table.error(row, f"'{name}' is already on line {lines[file]}")
        classes[label].append(file)
    if not classes:
        raise InputError(f"{path} gives no image a label")
    return dict(classes)
