"""A fixed model that embeds image files, each only once."""

import contextlib
import dataclasses
import functools
import hashlib
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from fsljax import devices, weights
from fsljax.catalog import build_model
from fsljax.config import resolve, with_overrides
from fsljax.data.images import Encoded, Resize, decode_in_batches
from fsljax.defaults import default_config
from fsljax.evaluation.embedding import embed_batches, embedding_identity
from fsljax.files import CACHE_VERSION, cache_folder, digest
from fsljax.models.few_shot import FewShotModel, Variables
from fsljax.progress import progress
from fsljax.runs import load_run

DEFAULT_MODEL = {"model.backbone": "dinov2", "model.head": "cosine", "data.image_size": 224, "data.resize": "dinov2"}
_PIXELS_PER_BATCH = 256 * 224**2  # Bounds memory, and what a kill can lose.


class Embedded(NamedTuple):
    features: dict[int, np.ndarray]  # By position in the input.
    problems: dict[int, str]  # Why the others are unreadable.


@dataclasses.dataclass(frozen=True, eq=False)
class Encoder:
    config: ConfigDict
    variables: Variables

    @classmethod
    def load(cls, run: str | Path | None = None) -> "Encoder":
        """A finished run's model, or DINOv2-small from the hub."""
        if run is not None:
            return cls(*load_run(Path(run).expanduser())[:2])
        config = resolve(with_overrides(default_config(), DEFAULT_MODEL))
        return cls(config, weights.nested(weights.read_pretrained(config.model.backbone, build_model(config).backbone)))

    @functools.cached_property
    def model(self) -> FewShotModel:
        devices.keep_compiled_programs()
        return build_model(resolve(self.config))

    @functools.cached_property
    def _on_device(self) -> Variables:
        return devices.replicate(weights.backbone_of(self.variables))

    @functools.cached_property
    def _cache_path(self) -> Path:
        identity = embedding_identity(self.model, self.variables), self.model.attends_inside_backbone
        return cache_folder() / "images" / f"{digest(CACHE_VERSION, identity, self._resize)}.sqlite"

    @property
    def _resize(self) -> Resize:
        return Resize(self.config.data.image_size, self.config.data.resize)

    def embed(self, images: Sequence[Encoded]) -> Iterator[Embedded]:
        """Yields batch after batch, in order. Images are known to the cache by their content."""
        size = max(1, _PIXELS_PER_BATCH // self._resize.size**2)
        with _open_cache(self._cache_path) as cache, progress("embedding", len(images), unit="image") as bar:
            for first in range(0, len(images), size):
                embedded, keys = Embedded({}, {}), {}
                for position in range(first, min(first + size, len(images))):
                    try:
                        keys[position] = _content_key(images[position])
                    except OSError as error:
                        embedded.problems[position] = error.strerror or str(error)
                        continue
                    if found := cache.execute("SELECT value FROM features WHERE key = ?", [keys[position]]).fetchone():
                        embedded.features[position] = np.frombuffer(found[0], self._item.dtype).reshape(
                            self._item.shape
                        )
                bar.update(len(embedded.features) + len(embedded.problems))
                missing = [position for position in keys if position not in embedded.features]
                for position, result in zip(
                    missing, self._compute([images[position] for position in missing]), strict=True
                ):
                    if isinstance(result, str):
                        embedded.problems[position] = result
                    else:
                        embedded.features[position] = result
                    bar.update()
                with cache:
                    new = [(keys[at], embedded.features[at].tobytes()) for at in missing if at in embedded.features]
                    cache.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", new)
                yield Embedded(dict(sorted(embedded.features.items())), embedded.problems)

    @functools.cached_property
    def _item(self) -> jax.ShapeDtypeStruct:
        image = np.zeros((1, self._resize.size, self._resize.size, 3), np.uint8)
        batch = jax.eval_shape(functools.partial(self.model.apply, method="embed"), self.variables, image)
        return jax.ShapeDtypeStruct(batch.shape[1:], batch.dtype)

    def _compute(self, images: Sequence[Encoded]) -> Iterator[np.ndarray | str]:
        """For each image its features, or why it is unreadable."""
        if not images:
            return
        decoded = list(decode_in_batches(images.__getitem__, len(images), self._resize))
        problems = [batch.problems.get(index) for batch in decoded for index in range(len(batch.pixels))]
        pixels = np.concatenate([batch.pixels for batch in decoded])
        batches = [pixels] if self.model.attends_inside_backbone else embed_batches(self.model, self._on_device, pixels)
        rows = (row for batch in batches for row in batch)
        yield from (problem or row for problem, row in zip(problems, rows, strict=True))


def _content_key(image: Encoded) -> bytes:
    if isinstance(image, str):
        with Path(image).open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    return hashlib.sha256(image).digest() if isinstance(image, bytes) else digest(image).encode()


@contextlib.contextmanager
def _open_cache(path: Path) -> Iterator[sqlite3.Connection]:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=60)) as cache:
            cache.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, value BLOB)")
            yield cache
    except sqlite3.Error as error:
        raise OSError(f"cannot use the cache {path} ({error}): free some space, or delete that file") from error
