"""Finding the image files below a folder, and the classes that its subfolders stand for."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from fsljax.base.errors import InputError, listed
from fsljax.base.outputs import has_signature
from fsljax.base.workdirs import holds_only_runs
from fsljax.data.images import starts_as_image
from fsljax.data.source import loosely

_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff"),
    *(".bmp", ".gif", ".ppm", ".pgm", ".avif", ".heic", ".heif"),
)


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES) and not is_clutter(name)


def _entries(folder: Path | str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return sorted((entry for entry in entries if not is_clutter(entry.name)), key=lambda entry: entry.name)


def _is_broken_link(entry: os.DirEntry[str]) -> bool:
    return entry.is_symlink() and not Path(entry.path).exists()


def _leads_down(entry: os.DirEntry[str], above: Iterable[Path]) -> bool:
    """Whether a folder is worth entering: it is not a link back up, nor a workdir."""
    if entry.is_symlink() and any(folder.is_relative_to(Path(entry.path).resolve()) for folder in above):
        return False
    return not holds_only_runs(Path(entry.path))


def subfolders(folder: Path) -> list[Path]:
    found = []
    for entry in _entries(folder):
        if _is_broken_link(entry):
            if not is_image_name(entry.name):
                target = Path(entry.path).readlink()
                raise InputError(f"{entry.path} is a link to {target}, which does not exist: mend it or remove it")
        elif entry.is_dir() and _leads_down(entry, [folder.resolve()]):
            found.append(Path(entry.path))
    return found


def find_images(folder: Path | str, rivals: Collection[Path] = (), _above: tuple[Path, ...] = ()) -> list[str]:
    """Every image below `folder`, in sorted order. One with a strange extension counts by its content.

    A broken link counts too, so that it is reported. A link into one of the `rivals` is an error.
    """
    found, above = [], (*_above, Path(folder).resolve())
    for entry in _entries(folder):
        if _is_broken_link(entry):
            found.append(entry.path)
        elif entry.is_dir():
            if entry.is_symlink():
                _check_link(Path(entry.path), above, rivals)
            if _leads_down(entry, above):
                found += find_images(entry.path, rivals, above)
        elif is_image_name(entry.name) or (entry.is_file() and starts_as_image(entry.path)):
            found.append(entry.path)
    return found


def _check_link(link: Path, above: Collection[Path], rivals: Collection[Path]) -> None:
    target = link.resolve()
    for folder in (target, *target.parents):
        if folder in rivals and folder not in above:
            raise InputError(f"{link} is a link into the class {folder.name}, whose images would have two labels")


def class_folders(folder: Path) -> dict[str, list[str]]:
    """The images of each subfolder. None may be empty, unless all are."""
    classes = images_by_subfolder(folder)
    check_class_folders(folder, classes)
    return classes


def images_by_subfolder(folder: Path) -> dict[str, list[str]]:
    """Empty if no subfolder has an image."""
    by_place: dict[Path, Path] = {}
    for subfolder in subfolders(folder):
        if (twin := by_place.setdefault(subfolder.resolve(), subfolder)) != subfolder:
            raise InputError(f"{twin} and {subfolder} are one folder, whose images would have two labels: remove one")
    above = (folder.resolve(),)
    found = {subfolder.name: find_images(subfolder, by_place, above) for subfolder in by_place.values()}
    return found if any(found.values()) else {}


def check_class_folders(folder: Path, classes: dict[str, list[str]]) -> None:
    if empty := [name for name, paths in classes.items() if not paths]:
        raise InputError(f"{folder} has class folders without images: {listed(empty)}. Fill them or remove them")
    check_spellings(classes, f"{folder} has")


def check_spellings(labels: Iterable[str], owner: str) -> None:
    """Refuses two labels that a reader would take for one."""
    spellings: dict[str, str] = {}
    for label in labels:
        key = loosely(label).strip()
        if key in spellings:
            raise InputError(
                f"{owner} the classes {spellings[key]!a} and {label!a}, which differ only in how they are typed: "
                "merge them, or give them names that differ"
            )
        spellings[key] = label


def files_at_risk(out: Path, signature: bytes, inputs: Iterable[str]) -> list[Path]:
    """The inputs, and unless `out` is new or our own, all the files below those that are folders."""
    paths = [Path(name).expanduser() for name in inputs if name]
    if not out.is_file() or has_signature(out, signature):
        return paths
    below = [file for path in paths if path.is_dir() for file in [*path.rglob("*"), *map(Path, find_images(path))]]
    return paths + below
