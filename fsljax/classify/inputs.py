"""The images that a user points at: labelled ones, and ones to classify."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from fsljax.data.images import Encoded, as_seen, find_images, is_clutter
from fsljax.data.layouts.folders import class_folders, labelled_files
from fsljax.errors import InputError, listed

ImageLike = str | Path | bytes | np.ndarray | Image.Image
Labelled = str | Path | Mapping[str, Iterable[ImageLike]]


class Named(NamedTuple):
    names: list[str]  # Paths, where there are any.
    items: list[Encoded]


def gather_images(images: ImageLike | Iterable[ImageLike], prefix: str = "image") -> Named:
    """Files, all images below folders, and images in memory."""
    is_batch = isinstance(images, np.ndarray) and images.ndim == 4
    several: Any = [images] if isinstance(images, ImageLike) and not is_batch else images
    found = Named([], [])
    for index, image in enumerate(several):
        if isinstance(image, str | Path):
            path = os.path.expanduser(image)  # noqa: PTH111 (it keeps the path as typed)
            paths = find_images(path) if Path(path).is_dir() else [path]
            found.names.extend(paths)
            found.items.extend(paths)
        else:
            found.names.append(f"{prefix} {index}")
            found.items.append(np.asarray(as_seen(image)) if isinstance(image, Image.Image) else image)
    return found


def find_label_table(folder: Path) -> Path | None:
    """The CSV that labels a folder, if its subfolders do not."""
    tables = [
        path
        for path in sorted(folder.iterdir())
        if path.suffix.lower() in (".csv", ".tsv") and not is_clutter(path.name)
    ]
    tables = [path for path in tables if path.stem.lower() == "labels"] or tables
    if len(tables) > 1:
        raise InputError(
            f"{folder} has several tables ({listed(path.name for path in tables)}): name one with --labels"
        )
    return tables[0] if tables else None


def gather_labelled(support: Labelled, labels: str | Path | None = None) -> tuple[dict[str, Named], Path | None]:
    """The images by class, with the classes sorted, and the table that they were read from."""
    table = Path(labels).expanduser() if labels else None
    if isinstance(support, Mapping):
        classes = {str(label): gather_images(images, str(label)) for label, images in support.items()}
    else:
        folder = Path(support).expanduser()
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder: name one with a subfolder of images for each class")
        paths = {} if table else class_folders(folder)
        if len(paths) < 2 and (table := table or find_label_table(folder)):
            paths = labelled_files(table, folder)
        classes = {label: Named(sorted(files), [*sorted(files)]) for label, files in paths.items()}
    if len(classes) < 2:
        raise InputError(
            f"found {len(classes)} classes, and at least two are needed: give a folder with a subfolder of images "
            "for each class, or with a CSV that has the columns filename,label"
        )
    return dict(sorted(classes.items())), table
