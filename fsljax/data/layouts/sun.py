"""The SUN Attribute database (not SUN397), with its 102 attributes for each image."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from fsljax.data.layouts.folders import split_classes
from fsljax.data.source import Keyed, Source
from fsljax.errors import InputError, reading


def open_sun(root: Path, rule: str) -> Source | None:
    places = (root, root / "SUNAttributeDB", root / "attributes")
    folder = next((place for place in places if (place / "images.mat").is_file()), None)
    if not (folder and (root / "images").is_dir()):
        return None
    names = _load(folder / "images.mat", "images").tolist()
    classes = defaultdict(list)
    for name in names:
        letter, *parts, _ = name.split("/")
        if letter not in ("misc", "outliers"):
            classes["_".join(parts)].append(f"{root}/images/{name}")
    rule = "sun" if rule == "auto" else rule
    return split_classes("SUN Attribute", root / "images", classes, rule, lambda: _attributes(folder, names))


def _load(path: Path, variable: str) -> np.ndarray:
    import scipy.io

    with reading(path, f"a MATLAB file with the variable '{variable}'"):
        return scipy.io.loadmat(path, squeeze_me=True, variable_names=[variable])[variable]


def _attributes(folder: Path, names: list[str]) -> Keyed:
    path, columns = folder / "attributeLabels_continuous.mat", folder / "attributes.mat"
    values = _load(path, "labels_cv").astype(np.float32)
    if values.ndim != 2 or len(values) != len(names):
        raise InputError(f"{path} has shape {values.shape}, and needs a row for each of the {len(names)} images")
    return Keyed(str(path), names, values, _load(columns, "attributes").tolist() if columns.is_file() else (), True)
