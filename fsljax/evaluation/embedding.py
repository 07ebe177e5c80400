"""Each image through a fixed backbone, once."""

import functools
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Array

from fsljax import devices
from fsljax.data.store import Split
from fsljax.files import cached, digest, write_rows
from fsljax.models.few_shot import FewShotModel, Variables
from fsljax.progress import log, progress
from fsljax.weights import backbone_of

_PIXELS_PER_BATCH = {"cpu": 50 * 84**2, "accelerator": 512 * 84**2}


@functools.partial(devices.jit, static_argnums=0)
def _embed_batch(model: FewShotModel, variables: Variables, images: Array) -> Array:
    return model.apply(variables, devices.spread(images), method="embed")  # type: ignore[return-value]


def embed_batches(
    model: FewShotModel, variables: Variables, pixels: np.ndarray, rows: np.ndarray | None = None
) -> Iterator[np.ndarray]:
    """Embeds these rows of `pixels`, or all of them, in batches of one size so that one program serves."""
    rows = np.arange(len(pixels)) if rows is None else rows
    budget = _PIXELS_PER_BATCH["cpu"] if devices.on_cpu() else _PIXELS_PER_BATCH["accelerator"] * jax.device_count()
    size = max(1, min(budget // pixels.shape[1] ** 2, 1 << (len(rows) - 1).bit_length()))
    embedder, variables = model.embedder(), devices.replicate(backbone_of(variables))

    def start(first: int) -> Array:
        return _embed_batch(embedder, variables, pixels[np.resize(rows[first : first + size], size)])

    running = start(0)
    for first in range(0, len(rows), size):  # The next batch is sent before this one is awaited.
        done, running = running, start(first + size) if first + size < len(rows) else running
        yield np.asarray(done)[: len(rows) - first]


def embedding_identity(model: FewShotModel, variables: Variables) -> str:
    return digest(repr(model.embedder()), backbone_of(variables), jax.default_backend())


def embed_split(
    model: FewShotModel, variables: Variables, split: Split, rows: np.ndarray | None = None, *, keep: bool
) -> np.ndarray:
    """What `classify` takes, for these rows of a split or for all. With `keep` it is cached on disk."""
    if model.attends_inside_backbone:
        return split.pixels if rows is None else split.pixels[rows]
    count = len(split.pixels if rows is None else rows)

    def batches() -> Iterator[np.ndarray]:
        with progress(f"embedding {split.name}", count) as bar:
            for batch in embed_batches(model, variables, split.pixels, rows):
                bar.update(len(batch))
                yield batch

    def build(folder: Path) -> None:
        log.info(f"Embedding {count:,} {split.name} images into the cache")
        write_rows(folder / "features.npy", count, batches())

    # Hosts embed together, so one of them cannot skip the work on finding a cache entry.
    if not keep or jax.process_count() > 1:
        return np.concatenate(list(batches()))
    key = embedding_identity(model, variables), split.content, rows
    return cached("embeddings", key, build, lambda folder: np.load(folder / "features.npy", mmap_mode="r"))
