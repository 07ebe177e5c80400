"""The semantics and attributes of a user's classes, in the space that a run was trained on."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fsljax.catalog import as_tuple
from fsljax.classify.encoder import Encoder
from fsljax.errors import InputError, listed
from fsljax.formats.arrays import load_npz
from fsljax.runs import load_record
from fsljax.semantics.conventions import Conventions
from fsljax.semantics.knowledge import Knowledge
from fsljax.semantics.vectors import class_vectors, uses_names
from fsljax.settings import uses_attributes
from fsljax.workdirs import CLASSES_FILE


def describe_classes(
    encoder: Encoder, run: Path | None, classes: Sequence[str], names: str, semantics: str, attributes: str
) -> Knowledge:
    """From the given files; else what the run knows of these very classes; else from their names."""
    for_head, for_attention = encoder.model.head.needs_semantics, uses_attributes(encoder.config)
    if run is None or not (for_head or for_attention):
        if names or semantics or attributes:
            raise InputError(
                "this model uses no semantics: leave out --names, --semantics and --attributes, or name another --model"
            )
        return Knowledge()
    trained = load_npz(run / CLASSES_FILE)
    row_of = {class_id: row for row, class_id in enumerate(trained["classes"].tolist())}
    record = load_record(run)
    from_vectors, conventions = record["from_vectors"], Conventions.from_record(record)

    def vectors(kind: str) -> np.ndarray:
        settings = encoder.config.semantics
        paths, encoders = as_tuple(settings.path), as_tuple(settings.encoder)
        if attributes and not (semantics and kind in from_vectors):
            found = conventions.rows(conventions.read(Path(attributes).expanduser()), classes)
        elif semantics:
            found = class_vectors(classes, [semantics], encoders, names, conventions=conventions)
        elif not names and kind in trained and row_of.keys() >= set(classes):
            found = trained[kind][[row_of[class_id] for class_id in classes]]
        elif kind in from_vectors and not any(Path(path).suffix.lower() == ".npy" for path in paths):
            paths = paths or (() if encoders else ("glove",))
            found = class_vectors(classes, paths, encoders, names, conventions=conventions)
        else:
            raise InputError(
                f"the run's class vectors cannot be made from names such as {listed(classes, 3)}: pass --attributes or "
                "--semantics with a table of the same kind of vectors (--semantics=glove if they were GloVe's)"
            )
        if kind in trained and found.shape[1] != trained[kind].shape[1]:
            raise InputError(
                f"the run was trained on class vectors of width {trained[kind].shape[1]}, not {found.shape[1]}"
            )
        return found

    if names and not (
        encoder.config.semantics.encoder
        or any(map(uses_names, as_tuple(semantics or encoder.config.semantics.path or "glove")))
    ):
        raise InputError("--names has no effect on vectors that are given: leave it out, or pass --semantics=glove")
    return Knowledge(vectors("semantics") if for_head else None, vectors("class_attributes") if for_attention else None)
