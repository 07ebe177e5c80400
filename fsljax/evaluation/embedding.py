"""Each image through a fixed backbone, once."""

import functools
import math
from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Shaped

from fsljax.base import devices
from fsljax.base.batching import even_share
from fsljax.base.files import cached, digest, write_rows
from fsljax.base.progress import log, progress
from fsljax.data.store import Split
from fsljax.models.few_shot import FewShotModel
from fsljax.models.variables import Variables, backbone_of, backbone_size, is_large

_BATCHES_PER_DISPATCH = 32  # On a CPU each dispatch pays for fresh memory.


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
