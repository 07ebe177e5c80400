"""Finds each class's semantic vector, from whichever sources are named."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fsljax.data.benchmarks import name_of
from fsljax.errors import InputError, listed
from fsljax.formats.arrays import load_npy
from fsljax.semantics import glove
from fsljax.semantics.keyed import ColumnOrders, as_finite, read_keyed, read_names, rows_for


def class_vectors(
    class_ids: Sequence[str],
    paths: Sequence[str],
    encoders: Sequence[str],
    names_path: str = "",
    lower: bool = False,
    orders: ColumnOrders = (),
) -> np.ndarray:
    """A vector for each class. Several sources are joined, each vector scaled to length 1.

    The path `glove` stands for GloVe 840B on the hub. With `lower`, word vectors see lower-case names.
    """
    given, descriptions = read_names(Path(names_path).expanduser(), class_ids) if names_path else ({}, {})
    names = {class_id: given.get(class_id) or name_of(class_id) for class_id in class_ids}
    words = {class_id: name.lower() for class_id, name in names.items()} if lower else names
    sources = [_from_file(path, words, orders) for path in paths]
    if encoders:
        from fsljax.semantics.sentences import encode

        if descriptions and (missing := [class_id for class_id in class_ids if class_id not in descriptions]):
            raise InputError(f"{names_path} describes some classes but not {listed(missing)}: describe all or none")
        texts = [f"{name}: {descriptions[class_id]}" if descriptions else name for class_id, name in names.items()]
        sources += [encode(encoder, texts) for encoder in encoders]
    if len(sources) == 1:
        return sources[0]
    return np.hstack([source / np.linalg.norm(source, axis=1, keepdims=True).clip(1e-12) for source in sources])


def is_table(path: str) -> bool:
    return not uses_names(path) and Path(path).suffix.lower() not in (".npy", ".npz")


def uses_names(path: str) -> bool:
    return path == "glove" or Path(path).suffix.lower() in (".txt", ".zip", ".vec")


def _from_file(name: str, names: dict[str, str], orders: ColumnOrders) -> np.ndarray:
    path, class_ids = glove.download_glove() if name == "glove" else Path(name).expanduser(), list(names)
    if not path.is_file():
        raise InputError(f"the file of class vectors {path} does not exist: correct semantics.path")
    if uses_names(name):
        return glove.embed_names(path, names)
    if path.suffix.lower() != ".npy":
        keyed = read_keyed(path, orders)
        if keyed.by_image:
            raise InputError(f"{path} has a row for each image: pass it as attributes.path")
        return rows_for(keyed, class_ids)
    vectors = load_npy(path)
    if vectors.ndim != 2 or len(vectors) != len(class_ids):
        raise InputError(
            f"{path} has shape {vectors.shape}, but needs one row for each of the {len(class_ids)} classes "
            "(train, val, then test, each sorted by id): give vectors of this data set, or a CSV keyed by class"
        )
    return as_finite(vectors, class_ids, str(path))
