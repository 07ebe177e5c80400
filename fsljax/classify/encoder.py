"""A fixed model that embeds image files, each only once."""

import contextlib
import dataclasses
import functools
import hashlib
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import flax.errors
import jax
import numpy as np
from ml_collections import ConfigDict

from fsljax.base import devices
from fsljax.base.errors import InputError
from fsljax.base.files import CACHE_VERSION, cache_folder, digest, local_path
from fsljax.base.progress import progress
from fsljax.base.workdirs import CLASSES_FILE, RUN_FILE
from fsljax.config.bearing import Plan
from fsljax.config.building import build_model, build_resize
from fsljax.config.catalog import BACKBONES, NO_BACKBONE, backbone_entry
from fsljax.config.loading import resolve, with_overrides
from fsljax.data.images import Encoded, Resize, decode_in_batches
from fsljax.defaults import default_config
from fsljax.evaluation.embedding import embed_batches, embedding_identity
from fsljax.formats.arrays import load_npz
from fsljax.models.few_shot import FewShotModel
from fsljax.models.variables import Variables, backbone_of, nested, without_backbone
from fsljax.runs.folder import load_run, warn_if_edited
from fsljax.runs.initial import read_pretrained
from fsljax.semantics.choice import RunVectors, Sources, describe_new_classes
from fsljax.semantics.conventions import Conventions
from fsljax.semantics.knowledge import Knowledge

DEFAULT_BACKBONE = "dinov2"
_PIXELS_PER_BATCH = 256 * 224**2  # Bounds memory, and what a kill can lose.


class Embedded(NamedTuple):
    features: dict[int, np.ndarray]  # By position in the input.
    problems: dict[int, str]  # Why the others are unreadable.


@dataclasses.dataclass(frozen=True, eq=False)
class Encoder:
    config: ConfigDict
    variables: Variables
    trained: RunVectors | None = None  # What its run knows of class vectors.

    @classmethod
    def load(cls, model: str | Path | None = None, *, for_features: bool = False) -> "Encoder":
        """A finished run's model, or a pretrained backbone under the cosine head: DINOv2-small by default.

        `for_features` leaves the backbone out.
        """
        name = str(model or (NO_BACKBONE if for_features else DEFAULT_BACKBONE))
        if model and _is_run(name):
            return cls._of_run(local_path(name), for_features)
        config = with_overrides(default_config(), {"model.backbone": name, "model.head": "cosine"})
        config = resolve(config, on_features=for_features)
        entry = backbone_entry(config.model)
        if not (entry.weights or for_features):
            raise InputError(f"the backbone {name} has no weights of its own: name a run that has trained it")
        return cls(config, nested(read_pretrained(entry, build_model(config).backbone)))

    @classmethod
    def _of_run(cls, folder: Path, for_features: bool) -> "Encoder":
        config, variables, record = load_run(folder)
        plan = Plan(resolve(config), build_model(resolve(config)))
        warn_if_edited(folder, record, plan.model)
        kept = load_npz(folder / CLASSES_FILE)
        trained = RunVectors(plan.sources, record["from_vectors"], Conventions.from_record(record), kept)
        if for_features:
            return cls(resolve(config, on_features=True), without_backbone(variables), trained)
        return cls(config, variables, trained)

    @property
    def takes_features(self) -> bool:
        return self.config.model.backbone == NO_BACKBONE

    def describe(self, classes: Sequence[str], given: Sources) -> Knowledge:
        """The vectors that the model needs of these classes."""
        return describe_new_classes(classes, Plan(self.config, self.model).needs, given, self.trained)

    def items_of(self, features: np.ndarray) -> np.ndarray:
        """What the head takes, from features that were computed elsewhere."""
        if features.ndim == 2 and not (self.model.attention or self.model.head.takes_maps):
            return features
        return np.asarray(self.model.apply(self.variables, features, method="embed"))

    @functools.cached_property
    def model(self) -> FewShotModel:
        devices.keep_compiled_programs()
        return build_model(resolve(self.config))

    @functools.cached_property
    def _on_device(self) -> Variables:
        return devices.replicate(backbone_of(self.variables))

    @functools.cached_property
    def _cache_path(self) -> Path:
        identity = embedding_identity(self.model, self.variables)
        return cache_folder() / "images" / f"{digest(CACHE_VERSION, identity, self._resize)}.sqlite"

    @functools.cached_property
    def _resize(self) -> Resize:
        return build_resize(self.config)

    def embed(self, images: Sequence[Encoded]) -> Iterator[Embedded]:
        """Yields batch after batch, in order. Images are known to the cache by their content."""
        if self.takes_features:
            raise InputError("this model was made from features, and has no backbone for images: give it features")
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
        rows = (row for batch in embed_batches(self.model, self._on_device, pixels) for row in batch)
        yield from (problem or row for problem, row in zip(problems, rows, strict=True))


@contextlib.contextmanager
def fitting_weights() -> Iterator[None]:
    """Around a trained head that is given features from elsewhere."""
    try:
        yield
    except flax.errors.ScopeParamShapeError as error:
        raise InputError("the run was trained on features of another width: give those of the same backbone") from error


def _is_run(name: str) -> bool:
    """Otherwise it is a pretrained model: a folder with a config.json, a name on the hub, or one of the catalog."""
    path = Path(name).expanduser()
    if path.exists():
        return not (path / "config.json").is_file() or (path / RUN_FILE).is_file()
    is_hub_name = len(path.parts) == 2 and not path.is_absolute() and not path.parent.exists()
    return not is_hub_name and name not in BACKBONES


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
