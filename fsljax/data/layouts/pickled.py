"""miniImageNet and tieredImageNet as the pickles and arrays that other projects hand out."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fsljax.base.errors import InputError, reading
from fsljax.base.files import stamp
from fsljax.data import benchmarks
from fsljax.data.source import SPLIT_ALIASES, Listing, Source
from fsljax.formats.arrays import load_npz
from fsljax.formats.pickles import as_text, load_pickle

Read = Callable[..., tuple[Sequence[str], Any]]  # (split, *files) to class ids and images.


def _read_cache(split: str, path: Path) -> tuple[Sequence[str], np.ndarray]:
    content = load_pickle(path)
    class_of = {int(index): class_id for class_id, indices in content["class_dict"].items() for index in indices}
    return [class_of[index] for index in range(len(content["image_data"]))], content["image_data"]


def _read_category_split(split: str, path: Path) -> tuple[Sequence[str], np.ndarray]:
    content = load_pickle(path)
    ids = {int(label): class_id for class_id, label in content.get("catname2label", {}).items()}
    return [ids.get(int(label)) or _numbered(split, label) for label in content["labels"]], content["data"]


def _read_tiered_png(split: str, images: Path, labels: Path) -> tuple[Sequence[str], list[bytes]]:
    encoded = load_pickle(images)
    for index, item in enumerate(encoded):  # In place, so that the file is in memory only once.
        encoded[index] = item if isinstance(item, bytes) else item.tobytes()
    return _tiered_classes(split, labels), encoded


def _read_tiered_arrays(split: str, images: Path, labels: Path) -> tuple[Sequence[str], np.ndarray]:
    return _tiered_classes(split, labels), load_npz(images)["images"][..., ::-1]  # Stored as BGR.


def _tiered_classes(split: str, path: Path) -> list[str]:
    content = load_pickle(path)
    if "label_specific_str" not in content:
        return [_numbered(split, label) for label in content.get("labels", content.get("label_specific"))]
    id_of = {name: class_id for class_id, name in benchmarks.classes_of("tieredimagenet")[split].items()}
    ids = [id_of.get(name, name) for name in map(as_text, content["label_specific_str"])]
    return [ids[label] for label in content["label_specific"]]


def _numbered(split: str, label: int) -> str:
    return f"{split}{int(label):04d}"


_LAYOUTS: dict[str, tuple[Read, tuple[str, ...]]] = {
    "miniImageNet cache pickles": (_read_cache, ("mini-imagenet-cache-{}.pkl",)),
    "miniImageNet category pickles": (_read_category_split, ("miniImageNet_category_split_{}.pickle",)),
    "tieredImageNet arrays": (_read_tiered_arrays, ("{}_images.npz", "{}_labels.pkl")),
    "tieredImageNet PNG pickles": (_read_tiered_png, ("{}_images_png.pkl", "{}_labels.pkl")),
}
_STEMS = {**SPLIT_ALIASES, "train": ("train", "train_phase_train")}


def open_pickled(root: Path, rule: str) -> Source | None:
    for layout, (reader, patterns) in _LAYOUTS.items():
        files = {
            split: [root / pattern.format(stem) for pattern in patterns]
            for split, stems in _STEMS.items()
            for stem in stems
            if (root / patterns[0].format(stem)).is_file()
        }
        if files:
            if rule != "auto":
                raise InputError(f"{layout} have a fixed split: leave data.split at auto")
            return _source(layout, reader, files)
    return None


def _source(layout: str, reader: Read, files: dict[str, list[Path]]) -> Source:
    def read(split: str) -> Listing:
        with reading(files[split][0], layout):
            class_ids, items = reader(split, *files[split])
            if len(class_ids) != len(items) or not len(items):
                raise ValueError(f"it has {len(items)} images for {len(class_ids)} labels")
            if isinstance(items, np.ndarray) and (items.dtype, items.shape[3:]) != (np.uint8, (3,)):
                raise ValueError(f"its images are {items.dtype} {items.shape}, not uint8 N×H×W×3")
            if not isinstance(items, np.ndarray) and not isinstance(items[0], bytes):
                raise ValueError("its images are not an array")
        return Listing(class_ids, [f"{split}/{index}" for index in range(len(items))], items)

    state = stamp(path for paths in files.values() for path in paths)
    return Source(layout, tuple(files), state, read, benchmark="tieredimagenet" if "tiered" in layout else None)
