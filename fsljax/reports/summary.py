"""What `fsljax inspect` says of a data set."""

from collections.abc import Iterator

import numpy as np

from fsljax.base.errors import listed
from fsljax.data.benchmarks import TITLES
from fsljax.data.store import Dataset


def describe_dataset(dataset: Dataset) -> Iterator[str]:
    yield f"Layout: {dataset.source.layout}"
    yield f"Benchmark: {TITLES.get(dataset.benchmark or '', 'none that fsljax knows')}"
    for split in dataset.splits:
        size = "median size {:.0f}×{:.0f}".format(*np.median(split.sizes, 0))
        size = f"features of shape {split.pixels.shape[1:]}" if dataset.source.holds_features else size
        yield (
            f"{split.name}: {len(split.classes)} classes, {len(split.labels):,} images, {split.counts.min()} to "
            f"{split.counts.max()} a class, {size} ({listed(split.classes, 3)})"
        )
    if dataset.source.attributes:
        attributes = dataset.source.attributes()
        yield f"Attributes: {attributes.values.shape[1]} for each {'image' if attributes.by_image else 'class'}"
    repeated = dataset.repeated_images()
    yield f"Images in two splits: {len(repeated)}"
    yield from (f"  {first} = {second}" for first, second in repeated[:20])
