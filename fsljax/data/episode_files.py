"""A test's episodes as a table of file names, so that another code base can be tested on the same ones."""

import collections
import contextlib
import gc
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fsljax.base.errors import InputError, listed
from fsljax.data.protocols import Group
from fsljax.data.source import finder, loosely
from fsljax.data.store import Split
from fsljax.formats.delimited import Row, Table, from_inert, read_table, to_csv

COLUMNS = ("episode", "role", "label", "filename")
EPISODES_SIGNATURE = ",".join(COLUMNS).encode()
_MOST_GROUPS = 64  # Each is compiled on its own.
_MOST_BYTES = 256 << 20


class _Image(NamedTuple):
    is_query: bool
    label: int
    row: int
    source: Row


def episodes_as_csv(groups: Sequence[Group], split: Split) -> bytes:
    """A line for each image. A shot has the label that it was given, right or wrong."""
    by_number = {}
    for group in groups:
        parts = group.numbers, group.classes, group.support, group.mask, group.query, group.labels
        for number, classes, support, mask, query, labels in zip(*parts, strict=True):
            given = np.concatenate([mask.nonzero()[0], labels])
            if len(set(given)) < len(classes):
                raise InputError("a class with neither shots nor queries cannot be listed: raise episode.shot")
            roles = ["support"] * mask.sum() + ["query"] * len(query)
            by_number[int(number)] = zip(roles, classes[given].tolist(), [*support[mask], *query], strict=True)
    lines = (
        (number, role, split.classes[label], split.image_names[row])
        for number in sorted(by_number)
        for role, label, row in by_number[number]
    )
    return to_csv(COLUMNS, lines)


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Python would search a million lines for cycles again and again, which doubles the time to read them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_garbage_collection()
def read_episodes(path: Path, split: Split) -> list[Group]:
    """Episodes count in the order in which they first appear, and their lines may be in any order."""
    if path.is_file() and path.stat().st_size > _MOST_BYTES:
        raise InputError(f"{path} is larger than the {_MOST_BYTES >> 20} MiB that a file of episodes may have")
    table = read_table(path, COLUMNS[:1])
    by_size = collections.defaultdict(list)
    for number, (name, images) in enumerate(_images_by_episode(table, split).items()):
        classes, support, query = _parted(table, name, images)
        by_size[len(classes), len(query)].append((number, classes, support, query))
    if len(by_size) > _MOST_GROUPS:
        raise InputError(
            f"the episodes in {path} have {len(by_size)} combinations of way and number of queries, and at most "
            f"{_MOST_GROUPS} are allowed: split the file"
        )
    return [_as_group(*zip(*members, strict=True)) for _, members in sorted(by_size.items())]


def _images_by_episode(table: Table, split: Split) -> dict[str, list[_Image]]:
    names, roles, labels, files = map(table.column, COLUMNS)
    find_class, find_image = finder(split.classes), _image_finder(split.image_names)
    label_of = {label: find_class(from_inert(label)) for label in set(labels)}
    rows_of, own_labels = {file: find_image(from_inert(file)) for file in set(files)}, split.labels.tolist()
    episodes = collections.defaultdict(list)
    for source, name, role, label, file in zip(table.rows, names, roles, labels, files, strict=True):
        if role.casefold() not in ("support", "query"):
            raise table.error(source, f"the role '{role}' is neither support nor query")
        if (given := label_of[label]) is None:
            raise table.error(source, f"the {split.name} split has no class '{label}', only {listed(split.classes)}")
        if len(rows := rows_of[file]) != 1:
            found = listed(split.image_names[row] for row in rows) or f"no image of the {split.name} split"
            raise table.error(source, f"'{file}' fits {found}: give a name such as {split.image_names[0]}")
        if (is_query := role.casefold() == "query") and own_labels[rows[0]] != given:
            raise table.error(source, f"the query '{file}' is of the class {split.classes[own_labels[rows[0]]]}")
        episodes[name].append(_Image(is_query, given, rows[0], source))
    return episodes


def _image_finder(names: Sequence[str]) -> Callable[[str], list[int]]:
    """Another code base has other folders above the same files, so a path fits those that share most of its end.

    If it names a folder, that must agree too, or another split's image could pass for one with the same number.
    """
    exact, by_ending = {name: row for row, name in enumerate(names)}, collections.defaultdict(list)

    def endings(name: str) -> list[str]:
        parts = loosely(name).split("/")
        return ["/".join(parts[start:]) for start in range(len(parts))]

    for row, name in enumerate(names):
        for ending in endings(name):
            by_ending[ending].append(row)

    def find(name: str) -> list[int]:
        if name in exact:
            return [exact[name]]
        *with_folders, alone = endings(name)
        return next(filter(None, map(by_ending.get, with_folders or [alone])), [])

    return find


def _parted(table: Table, name: str, images: list[_Image]) -> tuple[list[int], list[list[int]], list[tuple[int, int]]]:
    """An episode's classes, each one's shots, and the queries' rows and labels."""
    seen: set[int] = set()
    for image in images:
        if image.row in seen:
            raise table.error(image.source, f"episode {name} has this image twice")
        seen.add(image.row)
    shots, queries = ([image for image in images if image.is_query == wanted] for wanted in (False, True))
    place = {label: index for index, label in enumerate(dict.fromkeys(image.label for image in shots or queries))}
    if len(place) < 2 or not queries:
        raise table.error(images[0].source, f"episode {name} needs a query, and at least two classes")
    if stray := next((image for image in queries if image.label not in place), None):
        raise table.error(stray.source, f"episode {name} has no support image of this query's class")
    support: list[list[int]] = [[] for _ in place]
    for image in shots:
        support[place[image.label]].append(image.row)
    return list(place), support, [(image.row, place[image.label]) for image in queries]


def _as_group(
    numbers: Sequence[int], classes: Sequence[list], supports: Sequence[list], queries: Sequence[list]
) -> Group:
    counts = np.array([list(map(len, support)) for support in supports])
    mask = np.arange(counts.max()) < counts[..., None]
    padded = np.zeros(mask.shape, np.int32)
    padded[mask] = [row for support in supports for shots in support for row in shots]
    query, labels = np.array(queries, np.int32).transpose(2, 0, 1)
    rows = np.hstack([padded.reshape(len(mask), -1), query])
    return Group(np.array(numbers), np.array(classes, np.int32), rows, mask, labels)
