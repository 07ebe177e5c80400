"""The standard benchmarks' classes: their splits and their names."""

import functools
import json
import re
from collections.abc import Iterable
from pathlib import Path

SPLITS = ("train", "val", "test")
TITLES = {
    "miniimagenet": "miniImageNet",
    "tieredimagenet": "tieredImageNet",
    "cifar_fs": "CIFAR-FS",
    "cub": "CUB",
    "sun": "SUN",
}


@functools.cache
def classes_of(benchmark: str) -> dict[str, dict[str, str]]:
    """For each split, the names of its classes by id. Synonyms are separated by commas."""
    listing = json.loads((Path(__file__).parent / "benchmarks" / f"{benchmark}.json").read_bytes())
    return {split: listing[split] for split in SPLITS}


def split_of(benchmark: str) -> dict[str, str]:
    return {class_id: split for split, names in classes_of(benchmark).items() for class_id in names}


def recognise(class_ids: Iterable[str]) -> str | None:
    """The benchmark that has exactly these classes."""
    ids = set(class_ids)
    return next((benchmark for benchmark in TITLES if ids == split_of(benchmark).keys()), None)


@functools.cache
def _known_names() -> dict[str, str]:
    splits = [names for benchmark in TITLES for names in classes_of(benchmark).values()]
    return {class_id: name for names in splits for class_id, name in names.items()}


def name_of(class_id: str) -> str:
    """A benchmark's name for the class, or else its id read as words: `012.Barn_owl` is `Barn owl`."""
    return _known_names().get(class_id) or re.sub(r"^\d+[._ -]+(?=\D)", "", class_id).replace("_", " ")
