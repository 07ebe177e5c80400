"""Each image through a fixed backbone, once."""

import functools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Shaped

from fsljax.base import devices
from fsljax.base.batching import even_share
from fsljax.base.files import cached, digest, write_rows
from fsljax.base.progress import log, progress
from fsljax.data.augment import Augmentation
from fsljax.data.store import Split
from fsljax.models.few_shot import FewShotModel
from fsljax.models.variables import Variables, backbone_of, backbone_size, is_large

_BATCHES_PER_DISPATCH = 32  # On a CPU each dispatch pays for fresh memory.
_AUGMENTED_AT_ONCE = 512


@functools.partial(devices.jit, static_argnums=0)
def _embed(model: FewShotModel, variables: Variables, batches: Shaped[Array, "batches n *item"], used: Array) -> Array:
    def embed(images: Array) -> Array:
        return model.apply(variables, devices.spread(images), method="embed")  # type: ignore[return-value]

    def fill(index: Array, features: Array) -> Array:
        return features.at[index].set(embed(batches[index]))

    one = jax.eval_shape(embed, batches[0])
    features = jax.lax.fori_loop(0, used, fill, jnp.zeros((len(batches), *one.shape), one.dtype))
    return features.reshape(-1, *one.shape[1:])


def _batch_size(variables: Variables, item_size: int, count: int) -> int:
    """On a CPU small batches stay in the cache, but large weights need more images to repay reading them."""
    on_cpu = 32 if backbone_size(variables) > 50_000_000 else 20 if is_large(variables) else 4
    at_84_pixels = on_cpu if devices.on_cpu() else 512 * jax.device_count()
    return max(1, min(at_84_pixels * 84 * 84 * 3 // item_size, 1 << (count - 1).bit_length()))


def embed_batches(
    model: FewShotModel, variables: Variables, pixels: np.ndarray, rows: np.ndarray | None = None
) -> Iterator[np.ndarray]:
    """Embeds these rows of `pixels`, or all of them, in batches of one size so that one program serves."""
    rows = np.arange(len(pixels)) if rows is None else rows
    if (embedder := model.embedder()) is None:
        yield pixels[rows]
        return
    variables = devices.replicate(backbone_of(variables))
    batch = _batch_size(variables, pixels[0].size, len(rows))
    shape = (_BATCHES_PER_DISPATCH if devices.on_cpu() else 1, batch)
    batches_per_pair = even_share(math.ceil(len(rows) / batch), 2 * shape[0])  # Two dispatches run side by side.
    each = batch * math.ceil(batches_per_pair / 2)
    parts = np.split(rows, range(each, len(rows), each))
    dispatches = (
        functools.partial(_embed, embedder, variables, pixels[np.resize(part, shape)], math.ceil(len(part) / batch))
        for part in parts
    )
    for part, features in zip(parts, devices.ahead(dispatches, 2), strict=True):
        yield np.asarray(features)[: len(part)]


def embedding_identity(model: FewShotModel, variables: Variables) -> str:
    return digest(repr(model.embedder()), backbone_of(variables), jax.default_backend())


def embed_split(
    model: FewShotModel, variables: Variables, split: Split, rows: np.ndarray | None = None, *, keep: bool
) -> np.ndarray:
    """What `classify` takes, for these rows of a split or for all. With `keep` it is cached on disk."""
    if model.embedder() is None:
        return split.pixels if rows is None else split.pixels[rows]
    count = len(split.pixels if rows is None else rows)
    key = (embedding_identity(model, variables), split.content, rows) if keep else None
    return _gathered(embed_batches(model, variables, split.pixels, rows), count, split.name, key)


def embed_copies(
    model: FewShotModel, variables: Variables, split: Split, augmentation: Augmentation, copies: int, seed: int
) -> np.ndarray:
    """The features of augmented copies of a split, one whole copy after another. They are cached on disk."""
    rows = np.tile(np.arange(len(split.labels)), copies)
    at_once, placed = even_share(len(rows), _AUGMENTED_AT_ONCE), devices.replicate(backbone_of(variables))

    @devices.jit
    def augmented(start: int, images: Array, aspects: Array) -> Array:
        return augmentation(jax.random.fold_in(jax.random.key(seed), start), images, aspects).round().astype(jnp.uint8)

    def batches() -> Iterator[np.ndarray]:
        for start in range(0, len(rows), at_once):
            part = rows[start : start + at_once]
            pixels = augmented(start, split.pixels[part], split.aspects(part))
            yield from embed_batches(model, placed, np.asarray(pixels))

    key = embedding_identity(model, variables), split.content, split.sizes, repr(augmentation), copies, seed
    return _gathered(batches(), len(rows), f"augmented {split.name}", key)


def _gathered(batches: Iterator[np.ndarray], count: int, name: str, key: tuple[Any, ...] | None) -> np.ndarray:
    """The batches as one array. With a key it is cached, and the next call computes none of them."""

    def counted() -> Iterator[np.ndarray]:
        with progress(f"embedding {name}", count) as bar:
            for batch in batches:
                bar.update(len(batch))
                yield batch

    def build(folder: Path) -> None:
        log.info(f"Embedding {count:,} {name} images into the cache")
        write_rows(folder / "features.npy", count, counted())

    # Hosts embed together, so one of them cannot skip the work on finding a cache entry.
    if key is None or jax.process_count() > 1:
        return np.concatenate(list(counted()))
    return cached("embeddings", key, build, lambda folder: np.load(folder / "features.npy", mmap_mode="r"))
