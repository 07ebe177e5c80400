"""Vectors, attributes and names in files that are keyed by class or by image."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from fsljax.base.errors import InputError, listed
from fsljax.base.progress import log
from fsljax.data.benchmarks import name_of
from fsljax.data.source import Keyed, finder, loosely
from fsljax.formats.arrays import load_npz
from fsljax.formats.delimited import Table, read_table

ColumnOrders = Sequence[Sequence[str]]

_CLASS_COLUMNS = ("class", "label", "wnid")
_IMAGE_COLUMNS = ("image", "filename", "path", "file")
_COUNTER_NAME = re.compile(r"((class|label|image|row|category) ?)?(id|idx|index|number|no\.|nr\.?)|#|unnamed: \d+")


def read_keyed(path: Path, orders: ColumnOrders = (), *, literal: bool = False) -> Keyed:
    """A .npz with one vector for each class, or a table with a column of classes or of images.

    A table with the columns of one of `orders`, which a run was trained on, is read in that order.
    Unless `literal`, a column that numbers the rows is left out.
    """
    if path.suffix.lower() == ".npz":
        arrays = load_npz(path)
        if len({array.shape for array in arrays.values()}) != 1 or next(iter(arrays.values())).ndim != 1:
            shapes = listed(f"{key} {array.shape}" for key, array in arrays.items())
            raise InputError(f"{path} must hold one vector of the same width under each class, and has {shapes}")
        return Keyed(str(path), list(arrays), np.stack(list(arrays.values())), from_user=True)

    table = read_table(path, _CLASS_COLUMNS + _IMAGE_COLUMNS)
    by_image = table.find(*_IMAGE_COLUMNS) is not None
    keys = table.keys(*(_IMAGE_COLUMNS if by_image else _CLASS_COLUMNS))
    not_values = (*_CLASS_COLUMNS, *_IMAGE_COLUMNS, "name", "description", "split")
    columns = [index for index, name in enumerate(table.header) if name.casefold() not in not_values]
    trained_on = {loosely(name) for order in orders for name in order}
    for index in [] if literal else [index for index in columns if loosely(table.header[index]) not in trained_on]:
        if _numbers_the_rows(table, index):
            log.info(f"The column '{table.header[index]}' of {path} only numbers its rows, and is left out.")
            columns.remove(index)
    if not columns:
        raise InputError(f"{path} has no columns of numbers: a table of names belongs in semantics.names")
    place_of = {loosely(table.header[index]): index for index in columns}
    for order in orders:
        if len(order) == len(columns) == len(place_of) and place_of.keys() == set(map(loosely, order)):
            columns = [place_of[loosely(name)] for name in order]
    names = [table.header[index] for index in columns]
    return Keyed(str(path), keys, table.numbers(columns), names, by_image, from_user=True)


def _numbers_the_rows(table: Table, column: int) -> bool:
    """By its name, or because it counts through too many rows for that to be chance."""
    if _COUNTER_NAME.fullmatch(loosely(table.header[column])):
        return True
    cells = [row.cells[column] for row in table.rows]
    if len(cells) < 10 or not all(map(str.isdecimal, cells)):
        return False
    numbers = sorted(map(int, cells))
    return numbers == list(range(numbers[0], numbers[0] + len(numbers)))


def rows_for(keyed: Keyed, wanted: Sequence[str]) -> np.ndarray:
    """The vectors of these classes or images. An image's key may leave out leading folders."""
    find = finder(keyed.keys)

    def locate(key: str) -> int | None:
        if (index := find(key)) is not None:
            return index
        parts = PurePosixPath(key).parts
        others = ("/".join(parts[start:]) for start in range(1, len(parts))) if keyed.by_image else _aliases(key)
        return next((index for index in map(find, others) if index is not None), None)

    rows = [locate(key) for key in wanted]
    kind = "images" if keyed.by_image else "classes"
    if missing := [key for key, row in zip(wanted, rows, strict=True) if row is None]:
        raise InputError(f"{keyed.origin} has no row for the {kind} {listed(missing)}: add them")
    owners: dict[int | None, str] = {}
    for key, row in zip(wanted, rows, strict=True):
        if owners.setdefault(row, key) != key:
            raise InputError(f"one row of {keyed.origin} fits both {owners[row]} and {key}: write the keys in full")
    return as_finite(keyed.values[np.array(rows)], wanted, keyed.origin)


def _aliases(class_id: str) -> list[str]:
    """Its name and, for a numbered class, its number without the padding."""
    return [name_of(class_id), str(int(class_id))] if class_id.isdecimal() else [name_of(class_id)]


def as_finite(values: np.ndarray, keys: Sequence[object], origin: str) -> np.ndarray:
    if values.dtype.kind not in "biuf":
        raise InputError(f"{origin} holds {values.dtype} where numbers belong")
    values = values.astype(np.float32, copy=False)
    if broken := [keys[index] for index in np.flatnonzero(~np.isfinite(values).all(1)).tolist()]:
        raise InputError(f"{origin} has values that are not numbers for {listed(broken)}")
    return values


def read_names(path: Path, class_ids: Sequence[str]) -> tuple[dict[str, str], dict[str, str]]:
    """The names and the descriptions that a table gives to some of these classes."""
    table = read_table(path, _CLASS_COLUMNS)
    find = finder(table.keys(*_CLASS_COLUMNS))
    rows = {class_id: table.rows[index] for class_id in class_ids if (index := find(class_id)) is not None}
    columns = table.find("name"), table.find("description", "definition")
    if columns == (None, None):
        raise InputError(f"{path} needs a column 'name' or 'description', and has {listed(table.header)}")
    if not rows:
        raise InputError(f"{path} has none of the classes, which are {listed(class_ids)}")
    names, descriptions = (
        {} if column is None else {class_id: row.cells[column] for class_id, row in rows.items() if row.cells[column]}
        for column in columns
    )
    return names, descriptions
