"""Finds each class's semantic vector, from whichever sources are named."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fsljax.base.errors import InputError, listed
from fsljax.data.benchmarks import name_of
from fsljax.data.source import Keyed
from fsljax.formats.arrays import load_npy
from fsljax.semantics import glove
from fsljax.semantics.conventions import Conventions
from fsljax.semantics.keyed import read_names


def class_vectors(
    class_ids: Sequence[str],
    paths: Sequence[str | Keyed],
    encoders: Sequence[str],
    names_path: str = "",
    lower: bool = False,
    conventions: Conventions | None = None,
    row_orders: Sequence[Sequence[str]] | None = None,
) -> np.ndarray:
    """A vector for each class. Several sources are joined, each vector scaled to length 1.

    The path `glove` stands for GloVe 840B on the hub. With `lower`, word vectors see lower-case names.
    A bare array's rows follow the first of `row_orders` that is as long, or by default `class_ids`.
    """
    given, descriptions = read_names(Path(names_path).expanduser(), class_ids) if names_path else ({}, {})
    names = {class_id: given.get(class_id) or name_of(class_id) for class_id in class_ids}
    words = {class_id: name.lower() for class_id, name in names.items()} if lower else names
    conventions = conventions or Conventions()
    row_orders = [class_ids] if row_orders is None or conventions.literal else row_orders
    sources = [_from_file(path, words, conventions, row_orders) for path in paths]
    if encoders:
        from fsljax.semantics.sentences import encode

        if descriptions and (missing := [class_id for class_id in class_ids if class_id not in descriptions]):
            raise InputError(f"{names_path} describes some classes but not {listed(missing)}: describe all or none")
        texts = [f"{name}: {descriptions[class_id]}" if descriptions else name for class_id, name in names.items()]
        sources += [encode(encoder, texts, prompted=not conventions.literal) for encoder in encoders]
    if len(sources) == 1:
        return sources[0]
    return np.hstack([source / np.linalg.norm(source, axis=1, keepdims=True).clip(1e-12) for source in sources])


def uses_names(path: str | Keyed) -> bool:
    return isinstance(path, str) and (path == "glove" or Path(path).suffix.lower() in (".txt", ".zip", ".vec", ".gz"))


def as_source(vectors: Any, class_ids: Sequence[str]) -> tuple[str | Keyed, ...]:
    """What a script may pass as `semantics`: a path, vectors by class, or an array with a row for each class."""
    if vectors is None or isinstance(vectors, str | Path):
        return (str(vectors),) if vectors else ()
    keys, rows = (
        (list(map(str, vectors)), list(vectors.values())) if isinstance(vectors, Mapping) else (class_ids, vectors)
    )
    if len(rows) != len(keys) or len({np.shape(row) for row in rows}) != 1 or np.ndim(rows[0]) != 1:
        raise InputError(f"semantics must have one vector of the same width for each of the {len(keys)} classes")
    return (Keyed("semantics", keys, np.asarray(rows), from_user=True),)


def _from_file(
    name: str | Keyed, names: dict[str, str], conventions: Conventions, row_orders: Sequence[Sequence[str]]
) -> np.ndarray:
    if isinstance(name, Keyed):
        return conventions.rows(name, list(names))
    path, class_ids = glove.download_glove() if name == "glove" else Path(name).expanduser(), list(names)
    if not path.is_file():
        raise InputError(f"the file of class vectors {path} does not exist: correct semantics.path")
    if uses_names(name):
        return glove.embed_names(path, names, literal=conventions.literal)
    keyed = _read_array(path, row_orders) if path.suffix.lower() == ".npy" else conventions.read(path)
    if keyed.by_image:
        raise InputError(f"{path} has a row for each image: pass it as attributes.path")
    return conventions.rows(keyed, class_ids)


def _read_array(path: Path, row_orders: Sequence[Sequence[str]]) -> Keyed:
    if not row_orders:
        raise InputError(
            f"{path} does not say which row is which class, and these classes are split at random: give a CSV or an "
            ".npz keyed by class, or pass --config.semantics.literal=True if its rows follow this very split"
        )
    vectors = load_npy(path)
    for order in row_orders:
        if vectors.ndim == 2 and len(vectors) == len(order):
            return Keyed(str(path), order, vectors, from_user=True)
    raise InputError(
        f"{path} has shape {vectors.shape}, but needs one row for each of the {len(row_orders[0])} classes "
        "(train, val, then test, each sorted by id): give vectors of this data set, or a CSV keyed by class"
    )
