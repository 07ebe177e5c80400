"""A fixed model that embeds image files, each only once."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import flax.errors
import jax
import numpy as np
from ml_collections import ConfigDict

from fsljax.base import devices
from fsljax.base.errors import InputError
from fsljax.base.files import CACHE_VERSION, cache_folder, digest, local_path
from fsljax.base.progress import log, progress
from fsljax.base.workdirs import CLASSES_FILE, RUN_FILE
from fsljax.classify.copies import sketch
from fsljax.classify.feature_cache import Entry, content_key, open_cache
from fsljax.config.bearing import Plan
from fsljax.config.building import build_model, build_resize
from fsljax.config.catalog import BACKBONES, NO_BACKBONE, PROCESS_HEAD, backbone_entry
from fsljax.config.loading import resolve, with_overrides
from fsljax.data.images import Encoded, Resize, decode_in_batches
from fsljax.defaults import default_config
from fsljax.evaluation.embedding import embed_batches, embedding_identity
from fsljax.formats.arrays import load_npz
from fsljax.formats.hub import has_weights
from fsljax.formats.pretrained import DINOV2_SMALL, SIGLIP_BASE
from fsljax.models.few_shot import FewShotModel
from fsljax.models.variables import Variables, backbone_of, nested, without_backbone
from fsljax.runs.folder import load_run, warn_if_edited
from fsljax.runs.initial import read_pretrained
from fsljax.semantics.choice import RunVectors, Sources, describe_by_tower, describe_new_classes
from fsljax.semantics.conventions import Conventions
from fsljax.semantics.knowledge import Knowledge

_DEFAULT_BACKBONE = "dinov2+siglip"
_DOWNLOADS = {DINOV2_SMALL: 88, SIGLIP_BASE: 813}
_PIXELS_PER_BATCH = 256 * 224**2  # Bounds memory, and what a kill can lose.


class Embedded(NamedTuple):
    features: dict[int, np.ndarray]  # By position in the input.
    sketches: dict[int, np.ndarray]
    problems: dict[int, str]  # Why the others are unreadable.

    @classmethod
    def of(cls, found: Mapping[int, Entry | str]) -> "Embedded":
        embedded = cls({}, {}, {})
        for position, entry in sorted(found.items()):
            if isinstance(entry, str):
                embedded.problems[position] = entry
            else:
                embedded.features[position], embedded.sketches[position] = entry
        return embedded


@dataclasses.dataclass(frozen=True, eq=False)
class Encoder:
    config: ConfigDict
    variables: Variables
    trained: RunVectors | None = None  # What its run knows of class vectors.
    exact: bool = True  # If not, large JPEGs are decoded small, and a transformer may multiply in bfloat16.

    @classmethod
    def load(cls, model: str | Path, *, for_features: bool = False) -> "Encoder":
        """A finished run's model, or a pretrained backbone with its own preprocessing.

        `for_features` leaves the backbone out.
        """
        if _is_run(name := str(model)):
            return cls._of_run(local_path(name), for_features)
        config = with_overrides(default_config(), {"model.backbone": name, "model.head": PROCESS_HEAD})
        config = resolve(config, on_features=for_features)
        entry = backbone_entry(config.model)
        if not (entry.weights or for_features):
            raise InputError(f"the backbone {name} has no weights of its own: name a run that has trained it")
        return cls(config, nested(read_pretrained(entry, build_model(config).backbone)))

    @classmethod
    def for_classifying(cls, model: str | Path | None, for_features: bool, *, exact: bool = True) -> "Encoder":
        """A pretrained backbone sees the whole picture, since a user's subject may be anywhere in it.

        A run is always exact, as it was in training.
        """
        if not (model or for_features) and (absent := [each for each in _DOWNLOADS if not has_weights(each)]):
            downloads = " and ".join(f"{name} ({_DOWNLOADS[name]} MB)" for name in absent)
            log.info(f"The first use downloads {downloads}. `--model {DINOV2_SMALL}` is the small, quick choice.")
        loaded = cls.load(model or (NO_BACKBONE if for_features else _DEFAULT_BACKBONE), for_features=for_features)
        method = loaded.resize.method
        if loaded.trained:
            return loaded
        whole = {} if method.squeezes and method.margin == 1 else {"data.resize": "whole"}
        return cls(with_overrides(loaded.config, whole), loaded.variables, exact=exact)

    def with_run(self, model: str | Path | None) -> "Encoder":
        """A saved classifier's, with what its run knows of class vectors."""
        if not model:
            return self
        named = Encoder.for_classifying(model, self.takes_features)
        if digest(named.variables) != digest(self.variables):
            raise InputError(f"the classifier was made with another model than {model}: leave out --model")
        return dataclasses.replace(self, trained=named.trained)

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

    @property
    def has_own_head(self) -> bool:
        return self.config.model.head != PROCESS_HEAD

    @property
    def views(self) -> tuple[int, ...]:
        return backbone_entry(self.config.model).views

    def describe(self, classes: Sequence[str], given: Sources) -> Knowledge:
        """The vectors that the model needs of these classes."""
        if not (self.has_own_head or self.trained):
            return describe_by_tower(classes, given, backbone_entry(self.config.model).text_tower)
        return describe_new_classes(classes, Plan(self.config, self.model).needs, given, self.trained)

    def items_of(self, features: np.ndarray) -> np.ndarray:
        """What the head takes, from features that were computed elsewhere."""
        if features.ndim == 2 and not (self.model.attention or self.model.head.takes_maps):
            return features
        return np.asarray(self.model.apply(self.variables, features, method="embed"))

    @functools.cached_property
    def model(self) -> FewShotModel:
        devices.keep_compiled_programs()
        is_rounded = not self.exact and backbone_entry(self.config.model).is_transformer and devices.cpu_has_bfloat16()
        return build_model(resolve(with_overrides(self.config, {"model.precision": "bfloat16"} if is_rounded else {})))

    @functools.cached_property
    def _on_device(self) -> Variables:
        return devices.replicate(self.model.backbone.for_inference(backbone_of(self.variables)))

    @functools.cached_property
    def _cache_path(self) -> Path:
        identity = embedding_identity(self.model, self._on_device)
        return cache_folder() / "images" / f"{digest(CACHE_VERSION, identity, self.resize, self.exact)}.sqlite"

    @functools.cached_property
    def resize(self) -> Resize:
        return build_resize(self.config)

    def embed(self, images: Sequence[Encoded]) -> Iterator[Embedded]:
        """Yields batch after batch, in order. Images are known to the cache by their content."""
        if self.takes_features:
            raise InputError("this model was made from features, and has no backbone for images: give it features")
        size = max(1, _PIXELS_PER_BATCH // self.resize.size**2)
        with open_cache(self._cache_path) as cache, progress("embedding", len(images), unit="image") as bar:
            for first in range(0, len(images), size):
                found: dict[int, Entry | str] = {}
                missing: dict[bytes, list[int]] = {}  # Copies of a file are embedded once.
                for position in range(first, min(first + size, len(images))):
                    try:
                        key = content_key(images[position])
                    except OSError as error:
                        found[position] = error.strerror or str(error)
                        continue
                    if entry := cache.get(key):
                        found[position] = entry
                    else:
                        missing.setdefault(key, []).append(position)
                bar.update(len(found))
                results = self._compute([images[positions[0]] for positions in missing.values()])
                for positions, result in zip(missing.values(), results, strict=True):
                    found |= dict.fromkeys(positions, result)
                    bar.update(len(positions))
                cache.put({key: new for key, at in missing.items() if isinstance(new := found[at[0]], Entry)})
                yield Embedded.of(found)

    @property
    def item_shape(self) -> tuple[int, ...]:
        image = np.zeros((1, self.resize.size, self.resize.size, 3), np.uint8)
        return jax.eval_shape(functools.partial(self.model.apply, method="embed"), self.variables, image).shape[1:]

    def _compute(self, images: Sequence[Encoded]) -> Iterator[Entry | str]:
        """For each image its features, or why it is unreadable."""
        if not images:
            return
        decoded = list(decode_in_batches(images.__getitem__, len(images), self.resize, exact=self.exact))
        problems = [batch.problems.get(index) for batch in decoded for index in range(len(batch.pixels))]
        pixels = np.concatenate([batch.pixels for batch in decoded])
        rows = (row for batch in embed_batches(self.model, self._on_device, pixels) for row in batch)
        with fitting_weights(f"the weights of {self.config.model.backbone} are not those that its config describes"):
            for problem, row, image in zip(problems, rows, pixels, strict=True):
                yield problem or Entry(row, sketch(image))


@contextlib.contextmanager
def fitting_weights(
    otherwise: str = "the run was trained on features of another width: give those of the same backbone",
) -> Iterator[None]:
    """Around a model whose weights, or whose inputs, come from elsewhere."""
    try:
        yield
    except (flax.errors.ScopeParamShapeError, flax.errors.ScopeParamNotFoundError) as error:
        raise InputError(otherwise) from error


def _is_run(name: str) -> bool:
    """Otherwise it is a pretrained model: a folder with a config.json, a name on the hub, or one of the catalog."""
    path = Path(name).expanduser()
    if path.exists():
        return not (path / "config.json").is_file() or (path / RUN_FILE).is_file()
    is_hub_name = len(path.parts) == 2 and not path.is_absolute() and not path.parent.exists()
    return not is_hub_name and name not in BACKBONES
