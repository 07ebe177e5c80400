"""The images that a user points at: labelled ones, and ones to classify."""

import io
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import Image

from fsljax.base.errors import InputError, listed
from fsljax.base.files import local_path, read_record
from fsljax.base.progress import log
from fsljax.base.workdirs import RUN_FILE
from fsljax.config.loading import from_record, paths_in
from fsljax.data.finding import check_spellings, find_images, is_image_name, subfolders
from fsljax.data.images import Encoded
from fsljax.data.labels import read_labels
from fsljax.data.pixels import as_seen

NONE_OF_THESE = "none of these"

ImageLike = str | os.PathLike | bytes | IO[bytes] | np.ndarray | Image.Image
Labelled = str | Path | Mapping[str, Iterable[ImageLike]]


class Named(NamedTuple):
    names: list[str]  # Paths, where there are any.
    items: list[Encoded]


def gather_images(images: ImageLike | Iterable[ImageLike], prefix: str = "image") -> Named:
    """Files, all images below folders, open files, and images in memory."""
    several: Any = [images] if _is_one(images) else images
    found = Named([], [])
    for index, image in enumerate(several):
        if isinstance(image, str | os.PathLike):
            path = os.path.expanduser(image)  # noqa: PTH111 (it keeps the path as typed)
            paths = find_images(path) if Path(path).is_dir() else [path]
            found.names.extend(paths)
            found.items.extend(paths)
        else:
            found.names.append(f"{prefix} {index}")
            found.items.append(_in_memory(image, found.names[-1]))
    return found


def _is_one(images: Any) -> bool:
    """Files and arrays can be iterated too, into lines and rows."""
    if hasattr(images, "shape"):
        return len(images.shape) in (2, 3)
    is_content = isinstance(images, str | bytes | bytearray) or hasattr(images, "read")
    return is_content or not isinstance(images, Iterable)


def _in_memory(image: Any, name: str) -> Encoded:
    if isinstance(image, Image.Image):
        return np.asarray(as_seen(image))
    if isinstance(image, io.TextIOBase):
        raise InputError(f"{name} is a file opened as text: open it with 'rb'")
    if hasattr(image, "read"):
        if getattr(image, "seekable", bool)():  # It may just have been written, or read before.
            image.seek(0)
        return image.read()
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if not hasattr(image, "__array__"):
        raise InputError(f"{name} is a {type(image).__name__}: give paths, open files, bytes, arrays or Pillow images")
    return np.asarray(image)


def gather_labelled(
    support: Labelled, labels: str | Path | None = None, more_classes: Iterable[str] = ()
) -> tuple[dict[str, Named], Path | None]:
    """The images by class, with the classes sorted, and the table that they were read from. A class may have none."""
    table = local_path(labels) if labels else None
    if isinstance(support, Mapping):
        check_spellings(map(str, support), "the support has")
        classes = {str(label): gather_images(images, str(label)) for label, images in support.items()}
    else:
        folder = local_path(support)
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder: name one with a subfolder of images for each class")
        paths, table = read_labels(folder, table, may_be_empty=True)
        classes = {label: Named(sorted(files), [*sorted(files)]) for label, files in paths.items()}
        if not table:
            _check_folders(folder, list(classes))
        if not classes:
            raise InputError(
                f"found no classes in {folder}: give it a subfolder of images for each class, "
                "or a CSV that has the columns filename,label"
            )
    return dict(sorted(({name: Named([], []) for name in more_classes} | classes).items())), table


def _check_folders(folder: Path, classes: list[str]) -> None:
    """Speaks of what the classes leave out, or may mistake."""
    inner = [{below.name for below in subfolders(folder / name)} for name in classes]
    if len(classes) == 1 and len(inner[0]) > 1:
        raise InputError(
            f"{folder} holds only {classes[0]}: if its folders are the classes, name {folder / classes[0]}"
        )
    if len(classes) < 2:
        return
    if len(shared := set.intersection(*inner)) > 1:
        log.warning(
            f"Warning: the classes are {listed(classes)}, and each has the folders {listed(sorted(shared))}. "
            "If those are the classes, list the images in a labels.csv of filename,label."
        )
    if loose := sorted(path.name for path in folder.iterdir() if is_image_name(path.name) and not path.is_dir()):
        log.warning(f"Warning: not used, because they are in no class folder: {listed(loose)}")


def input_files(model: str | Path | None, named: Iterable[str | Path | None]) -> list[str | Path]:
    """The files that are named, and those that the run in `model` reads its vectors and weights from."""
    files = list(named)
    if model and (record := local_path(model) / RUN_FILE).is_file():
        files += paths_in(from_record(read_record(record)["config"]))
    return [Path(name).expanduser() for name in files if name]
