"""The store: every layout decoded once into memory-mapped pixels, sorted by class."""

import dataclasses
import functools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from fsljax.base.errors import InputError, listed
from fsljax.base.files import cached, digest, write_rows
from fsljax.base.progress import log
from fsljax.data import benchmarks
from fsljax.data.images import METHODS, Decoded, Resize, decode_in_batches, hashes_of, unreadable
from fsljax.data.layouts import open_source
from fsljax.data.source import Listing, Source

USUAL_SIZE = 84


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    name: str
    classes: list[str]  # Sorted ids.
    image_names: list[str]
    pixels: np.ndarray  # uint8 [images, size, size, 3], or the features of a source that holds those.
    labels: np.ndarray  # [images], ascending
    sizes: np.ndarray  # [images, 2]: width and height in the source
    hashes: np.ndarray  # [images]

    @functools.cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.labels).astype(np.int32)

    def aspects(self, rows: np.ndarray) -> np.ndarray:
        """Width over height, in the source."""
        return np.divide(self.sizes[rows, 0], self.sizes[rows, 1], dtype=np.float32)

    @functools.cached_property
    def content(self) -> str:
        """Identifies the pixels and labels, wherever and however they were stored."""
        return digest(self.hashes, self.labels)


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """A source's splits, each decoded when it is first asked for."""

    source: Source
    resize: Resize
    images_per_class: int = 0  # 0 keeps all.
    _loaded: dict[tuple[str, Resize], Split] = dataclasses.field(default_factory=dict, repr=False)

    def __getitem__(self, split: str) -> Split:
        return self._load(split, self.resize)

    @property
    def splits(self) -> list[Split]:
        return [self[split] for split in self.source.splits]

    @property
    def benchmark(self) -> str | None:
        """The benchmark that has these classes in these splits."""
        classes = {split.name: set(split.classes) for split in self.splits}
        for benchmark in benchmarks.TITLES:
            if all(ids == benchmarks.classes_of(benchmark)[split].keys() for split, ids in classes.items()):
                return benchmark
        suggested = self.source.benchmark
        if suggested and all(
            len(ids) == len(benchmarks.classes_of(suggested)[split]) for split, ids in classes.items()
        ):
            return suggested
        return None

    def row_orders(self) -> list[Sequence[str]]:
        """The orders of classes that an array with a row for each may have. A random split gives none."""
        ids = [class_id for split in self.splits for class_id in split.classes]
        standard = [
            [class_id for names in benchmarks.classes_of(benchmark).values() for class_id in sorted(names)]
            for benchmark in benchmarks.TITLES
            if benchmarks.split_of(benchmark).keys() >= set(ids)
        ]
        if self.source.own_order:
            return [self.source.own_order, *standard]
        return [*standard] if self.source.drawn_split else [*standard, ids]

    def for_cropping(self, split: str, times: float) -> Split:
        """The whole of each image for random crops to draw on, up to `times` larger where the source is."""
        size, sizes = self.resize.size, self[split].sizes
        if (sizes == size).all():
            return self[split]
        side = np.clip(np.median(sizes.max(1)), size, size * times)
        return self._load(split, Resize(int(side), METHODS["whole"]))

    def check_disjoint(self) -> None:
        seen: dict[str, str] = {}
        for split in self.splits:
            if shared := [class_id for class_id in split.classes if class_id in seen]:
                raise InputError(
                    f"the {seen[shared[0]]} and {split.name} splits share the classes {listed(shared)}, but few-shot "
                    "splits must not: pass --config.data.split=0 to merge them and split by class"
                )
            seen |= dict.fromkeys(split.classes, split.name)

    def repeated_images(self) -> list[tuple[str, str]]:
        """Pairs of images in different splits that have the same pixels."""
        splits, pairs = self.splits, []
        for position, first in enumerate(splits):
            for second in splits[position + 1 :]:
                _, left, right = np.intersect1d(first.hashes, second.hashes, return_indices=True)
                pairs += [(first.image_names[i], second.image_names[j]) for i, j in zip(left, right, strict=True)]
        return pairs

    def _load(self, split: str, resize: Resize) -> Split:
        if split not in self.source.splits:
            raise InputError(f"the data has no {split} split, only {listed(self.source.splits) or 'others'}: add one")
        if (split, resize) not in self._loaded:
            key = self.source.stamp, split, resize, self.images_per_class
            build = functools.partial(self._build, split, resize)
            self._loaded[split, resize] = cached("stores", key, build, functools.partial(_read, split))
        return self._loaded[split, resize]

    def _build(self, split: str, resize: Resize, folder: Path) -> None:
        listing = self.source.read(split)
        classes, labels = np.unique(listing.class_ids, return_inverse=True)
        order = np.argsort(labels, kind="stable")
        if self.images_per_class:
            rank = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
            order = order[rank < self.images_per_class]
        names = [listing.names[index] for index in order]
        sizes: list[np.ndarray] = []
        hashes: list[np.ndarray] = []

        def pixels() -> Iterator[np.ndarray]:
            for batch in self._decoded(listing, order, resize, split):
                for position, problem in batch.problems.items():
                    raise unreadable(names[sum(map(len, sizes)) + position], problem)
                sizes.append(batch.sizes)
                hashes.append(batch.hashes)
                yield batch.pixels

        write_rows(folder / "pixels.npy", len(order), pixels())
        np.save(folder / "labels.npy", labels[order].astype(np.int32))
        np.save(folder / "sizes.npy", np.concatenate(sizes))
        np.save(folder / "hashes.npy", np.concatenate(hashes))
        (folder / "names.json").write_text(json.dumps([classes.tolist(), names]))

    def _decoded(self, listing: Listing, order: np.ndarray, resize: Resize, split: str) -> Iterator[Decoded]:
        if self.source.holds_features:
            features = np.ascontiguousarray(np.asarray(listing.items)[order])
            return iter([Decoded(features, np.ones((len(order), 2), np.int32), hashes_of(features), {})])
        log.info(f"Decoding the {len(order):,} {split} images into the cache")
        return decode_in_batches(lambda index: listing.items[order[index]], len(order), resize)


def open_dataset(data: ConfigDict, resize: Resize | None = None) -> Dataset:
    """The data set that a config's `data` section names. A run passes the `resize` that its backbone needs."""
    source = open_source(data.root, data.split, boxes=data.crop_to_boxes)
    resize = resize or Resize(data.image_size or USUAL_SIZE, METHODS.get(data.resize, METHODS["crop"]))
    return Dataset(source, resize, data.images_per_class)


def _read(split: str, folder: Path) -> Split:
    classes, image_names = json.loads((folder / "names.json").read_bytes())
    labels, sizes, hashes = (np.load(folder / f"{name}.npy") for name in ("labels", "sizes", "hashes"))
    return Split(split, classes, image_names, np.load(folder / "pixels.npy", mmap_mode="r"), labels, sizes, hashes)
