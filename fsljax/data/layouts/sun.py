"""The SUN Attribute database (not SUN397), with its 102 attributes for each image."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from fsljax.base.errors import InputError
from fsljax.data.layouts.folders import split_classes
from fsljax.data.source import Keyed, Source
from fsljax.formats.matlab import load_mat


def open_sun(root: Path, rule: str) -> Source | None:
    places = (root, root / "SUNAttributeDB", root / "attributes")
    folder = next((place for place in places if (place / "images.mat").is_file()), None)
    if not (folder and (root / "images").is_dir()):
        return None
    names = load_mat(folder / "images.mat", "images").tolist()
    classes = defaultdict(list)
    for name in names:
        letter, *parts, _ = name.split("/")
        if letter not in ("misc", "outliers"):
            classes["_".join(parts)].append(str(root / "images" / name))
    rule = "sun" if rule == "auto" else rule
    return split_classes("SUN Attribute", root / "images", classes, rule, lambda: _attributes(folder, names))


def _attributes(folder: Path, names: list[str]) -> Keyed:
    path, columns = folder / "attributeLabels_continuous.mat", folder / "attributes.mat"
    values = load_mat(path, "labels_cv").astype(np.float32)
    if values.ndim != 2 or len(values) != len(names):
        raise InputError(f"{path} has shape {values.shape}, and needs a row for each of the {len(names)} images")
    return Keyed(str(path), names, values, load_mat(columns, "attributes").tolist() if columns.is_file() else (), True)
