"""What every layout is turned into before anything is decoded."""

import dataclasses
import os
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fsljax.base.errors import InputError, listed
from fsljax.base.files import stamp
from fsljax.data import benchmarks
from fsljax.data.benchmarks import SPLITS
from fsljax.data.images import Boxed, Encoded
from fsljax.formats.delimited import read_table

SPLIT_ALIASES = {
    "train": ("train", "base", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "novel", "testing"),
}


class Listing(NamedTuple):
    """The images of one split, in any order of classes."""

    class_ids: Sequence[str]  # One for each image.
    names: Sequence[str]
    items: Sequence[Encoded | Boxed] | np.ndarray


class Keyed(NamedTuple):
    """Vectors by class id or, with `by_image`, by image name."""

    origin: str
    keys: Sequence[str]
    values: np.ndarray  # [keys, width]
    columns: Sequence[str] = ()
    by_image: bool = False
    from_user: bool = False  # A data set's own attributes have known units, and a user's file does not.


@dataclasses.dataclass(frozen=True)
class Source:
    layout: str
    splits: tuple[str, ...]
    stamp: str  # Changes whenever the images or their split may have.
    read: Callable[[str], Listing]  # Called only when the store lacks the split.
    attributes: Callable[[], Keyed] | None = None
    synthetic: bool = False
    holds_features: bool = False  # Its items are features, and need no decoding.
    drawn_split: bool = False  # Its classes were split at random, since they came with no split.
    own_order: Sequence[str] = ()  # The classes by the split that they came with, which `data.split` may replace.
    benchmark: str | None = None  # What the layout suggests, for classes that have numbers and no names.
    cropped_to_boxes: Callable[[], "Source"] | None = None


def from_files(
    layout: str,
    root: Path,
    files: Mapping[str, Mapping[str, Sequence[str]]],
    attributes: Callable[[], Keyed] | None = None,
) -> Source:
    """A source of image files, given by split and then by class. Their names are relative to `root`."""
    prefix = f"{root}{os.sep}"

    def read(split: str) -> Listing:
        pairs = [(class_id, path) for class_id, paths in files[split].items() for path in sorted(paths)]
        class_ids, paths = zip(*pairs, strict=True)
        return Listing(class_ids, [relative_name(path, prefix) for path in paths], paths)

    groups = [(split, class_id, paths) for split, classes in files.items() for class_id, paths in classes.items()]
    try:
        state = repr([(split, class_id, stamp(paths)) for split, class_id, paths in groups])
    except FileNotFoundError as error:
        raise InputError(f"the image {error.filename} is listed but missing: restore it or unlist it") from error
    return Source(layout, tuple(split for split in SPLITS if files.get(split)), state, read, attributes)


def relative_name(path: str, prefix: str) -> str:
    """With forward slashes on every system, as tables and results have them."""
    return path.removeprefix(prefix).replace(os.sep, "/")


def is_drawn(class_ids: Iterable[str], rule: str) -> bool:
    """Whether this rule splits these classes at random."""
    return rule.isdigit() or (rule == "auto" and not benchmarks.recognise(class_ids))


def assign_splits(class_ids: Iterable[str], rule: str) -> dict[str, list[str]]:
    """Splits classes that come without a split, by the rule in `data.split`."""
    ids = sorted(class_ids)
    if rule == "test":
        split_of = dict.fromkeys(ids, "test")
    elif rule in benchmarks.TITLES:
        split_of = benchmarks.split_of(rule)
    elif is_drawn(ids, rule):
        split_of = _random_split(ids, seed=0 if rule == "auto" else int(rule))
    elif rule == "auto":
        split_of = benchmarks.split_of(str(benchmarks.recognise(ids)))
    else:
        split_of = _read_split(Path(rule).expanduser(), ids)
    splits = {split: [class_id for class_id in ids if split_of.get(class_id) == split] for split in SPLITS}
    return {split: members for split, members in splits.items() if members}


def _random_split(ids: list[str], seed: int) -> dict[str, str]:
    """A fifth of the classes each for validation and test, but five where a third allows it."""
    held_out = max(len(ids) // 5, min(5, len(ids) // 3))
    splits = ["test"] * held_out + ["val"] * held_out + ["train"] * (len(ids) - 2 * held_out)
    return dict(zip(ids, np.random.RandomState(seed).permutation(splits).tolist(), strict=True))


def _read_split(path: Path, ids: list[str]) -> dict[str, str]:
    table = read_table(path, ("class", "label"))
    canonical = {alias: split for split, aliases in SPLIT_ALIASES.items() for alias in aliases}
    split_of, find = {}, finder(ids)
    for row, key, split in zip(table.rows, table.keys("class", "label"), table.column("split"), strict=True):
        if (index := find(key)) is None:
            raise table.error(row, f"the data has no class '{key}'")
        if split.casefold() not in canonical:
            raise table.error(row, f"the split '{split}' is not one of {listed(SPLITS)}")
        split_of[ids[index]] = canonical[split.casefold()]
    return split_of


def loosely(key: str) -> str:
    """Equal for keys that differ only as people retype them."""
    return unicodedata.normalize("NFKC", key).casefold().replace("\\", "/").replace("_", " ")


def finder(keys: Sequence[str]) -> Callable[[str], int | None]:
    """Finds a key's position: as written or, if only one key fits, loosely."""
    exact = {key: index for index, key in enumerate(keys)}
    loose: dict[str, int | None] = {}
    for index, key in enumerate(map(loosely, keys)):
        loose[key] = None if key in loose else index
    return lambda key: exact[key] if key in exact else loose.get(loosely(key))
