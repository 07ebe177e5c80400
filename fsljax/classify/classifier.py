"""A classifier from a few labelled images of each class."""

import dataclasses
import functools
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from fsljax.base.batching import in_groups
from fsljax.base.errors import InputError, listed, reading
from fsljax.base.outputs import check_output, write_output
from fsljax.classify.calibration import calibration_error, fit_temperature, softmax
from fsljax.classify.encoder import Embedded, Encoder, fitting_weights
from fsljax.classify.given_features import are_features, as_queries, gather_features
from fsljax.classify.inputs import ImageLike, Labelled, Named, gather_images, gather_labelled, input_files
from fsljax.config.loading import from_record
from fsljax.data.images import unreadable
from fsljax.formats.weights import read_weights, to_bytes
from fsljax.models.few_shot import FewShotModel
from fsljax.models.task import Task, are_sound, unsound_logits
from fsljax.models.variables import Variables
from fsljax.semantics.choice import Sources
from fsljax.semantics.knowledge import Knowledge
from fsljax.semantics.vectors import as_source

_MOST_FOLDS = 50
_PAIR_BYTES_PER_BATCH = 64 << 20  # A head may pair every query with every class.


class Prediction(NamedTuple):
    path: str
    labels: list[str]  # The likeliest first. Empty if the image is unreadable.
    probabilities: list[float]
    problem: str = ""

    @property
    def label(self) -> str | None:
        return self.labels[0] if self.labels else None


class HeldOut(NamedTuple):
    """The logits of support images, each classified without itself. A class's only image cannot be."""

    rows: np.ndarray
    logits: Float[np.ndarray, "rows way"]


@functools.partial(jax.jit, static_argnums=0)
def _classify(model: FewShotModel, variables: Variables, task: Task) -> Array:
    with fitting_weights():
        return model.apply(variables, task, method="classify").logits  # type: ignore[union-attr]


@dataclasses.dataclass(eq=False)
class Classifier:
    """Classifies images, or features, given a few labelled ones. Make one with `fit` or `load`.

    >>> classifier = fsljax.Classifier.fit("photos")
    >>> labels = [prediction.label for prediction in classifier.predict("new")]
    >>> by_features = fsljax.Classifier.fit({"cat": np.eye(4)[:2], "dog": np.eye(4)[2:]})
    >>> by_features.predict(np.eye(4)[3])[0].label
    'dog'
    """

    encoder: Encoder
    classes: list[str]
    paths: list[str]  # Of the support images, class by class.
    labels: np.ndarray
    features: np.ndarray
    knowledge: Knowledge
    temperature: float = 1.0
    unreadable: dict[str, str] = dataclasses.field(default_factory=dict)  # Support images that were left out.
    inputs: list[str | Path] = dataclasses.field(default_factory=list)  # Files that `save` must not replace.

    @classmethod
    def fit(
        cls,
        support: Labelled | tuple[ArrayLike, ArrayLike],
        model: str | Path | None = None,
        *,
        labels: str | Path | None = None,
        names: str | Path = "",
        semantics: str | Path | Mapping[Any, ArrayLike] | ArrayLike = "",
        attributes: str | Path = "",
        skip_unreadable: bool = False,
    ) -> "Classifier":
        """
        Args:
            support: a folder of class folders, a folder with a CSV of labels, or images by label. Or features:
                a file of them, a pair of features and labels, or vectors by label.
            model: the workdir of a finished run, or a pretrained backbone's name or folder. By default, DINOv2-small.
            labels: that CSV, if it is not the folder's only one.
            names: for a semantic head, a table of class with name or description.
            semantics: for a semantic head, a file of vectors, vectors by class, or GloVe, in place of the run's source.
            attributes: for a run trained on attributes, a table of them by class.
            skip_unreadable: list unreadable images in `unreadable`, and do not raise.
        """

        def describe(encoder: Encoder, classes: list[str]) -> Knowledge:
            return encoder.describe(classes, Sources(as_source(semantics, classes), (), str(names), str(attributes)))

        files = [names, attributes, *(source for source in (semantics, support) if isinstance(source, str | Path))]
        if are_features(support):
            given, encoder = gather_features(support), Encoder.load(model, for_features=True)
            if len(given.classes) < 2:
                raise InputError("the features have one class, and at least two are needed")
            rows, features = [f"row {row}" for row in given.rows], encoder.items_of(given.features)
            fitted = cls(encoder, given.classes, rows, given.labels, features, describe(encoder, given.classes))
        else:
            by_class, table = gather_labelled(support, labels)  # type: ignore[arg-type]
            encoder = Encoder.load(model)
            fitted = cls._from_images(encoder, by_class, describe(encoder, list(by_class)), skip_unreadable)
            files += [*fitted.paths, *fitted.unreadable, table or ""]
        fitted.inputs = input_files(model, files)
        fitted.temperature = fit_temperature(fitted.held_out.logits, fitted.labels[fitted.held_out.rows])
        return fitted

    @classmethod
    def _from_images(
        cls, encoder: Encoder, by_class: Mapping[str, Named], knowledge: Knowledge, skip_unreadable: bool
    ) -> "Classifier":
        classes = list(by_class)
        paths = [name for images in by_class.values() for name in images.names]
        numbers = np.repeat(np.arange(len(classes)), [len(images.names) for images in by_class.values()])
        features: dict[int, np.ndarray] = {}
        problems: dict[str, str] = {}
        for batch in encoder.embed([item for images in by_class.values() for item in images.items]):
            features |= batch.features
            problems |= {paths[position]: problem for position, problem in batch.problems.items()}
            if problems and not skip_unreadable:
                raise unreadable(*next(iter(problems.items())))
        kept = list(features)
        if empty := [classes[number] for number in np.setdiff1d(np.arange(len(classes)), numbers[kept])]:
            causes = f" ({listed((f'{path}: {why}' for path, why in problems.items()), 3)})" if problems else ""
            raise InputError(f"the classes {listed(empty)} have no readable image{causes}: add one or remove them")
        stacked = np.stack(list(features.values()))
        return cls(encoder, classes, [paths[at] for at in kept], numbers[kept], stacked, knowledge, unreadable=problems)

    def predict(self, images: ImageLike | Iterable[ImageLike], top: int = 1) -> list[Prediction]:
        """One prediction for each file, each image below a folder, and each image in memory. Or for each feature."""
        return list(self.stream(images, top))

    def stream(self, images: ImageLike | Iterable[ImageLike], top: int = 1) -> Iterator[Prediction]:
        """As `predict`, in bounded memory."""
        if self.encoder.takes_features:
            features = self.encoder.items_of(as_queries(images))
            names, batches = (
                [f"row {row}" for row in range(len(features))],
                iter([Embedded(dict(enumerate(features)), {})]),
            )
        else:
            names, items = gather_images(images)
            batches = self.encoder.embed(items)
        for batch in batches:
            done = {position: Prediction(names[position], [], [], why) for position, why in batch.problems.items()}
            probabilities = self.probabilities(self.logits(list(batch.features.values())))
            for position, row in zip(batch.features, probabilities, strict=True):
                best = np.argsort(-row, kind="stable")[:top]
                done[position] = Prediction(names[position], [self.classes[at] for at in best], row[best].tolist())
            yield from (done[position] for position in sorted(done))

    def logits(self, features: Iterable[np.ndarray], without: np.ndarray | None = None) -> Float[np.ndarray, "n way"]:
        """The head's logits for embedded images, with the support images in `without` left out."""
        task, model, queries = self._task, self.encoder.model, np.array(list(features))
        if len(queries) and queries.shape[1:] != self.features.shape[1:]:
            raise InputError(f"the classifier has features of shape {self.features.shape[1:]}, not {queries.shape[1:]}")
        if without is not None:
            mask = np.array(task.mask)
            mask[self.labels[without], self._ranks[without]] = False
            task = task._replace(mask=mask)  # type: ignore[arg-type]
        size = int(np.clip(_PAIR_BYTES_PER_BATCH // (len(self.classes) * self.features[0].nbytes), 1, 256))
        results = [np.zeros((0, len(self.classes)), np.float32)]
        for batch in in_groups(queries, size):
            results.append(np.asarray(_classify(model, self._head_variables, task._replace(query=batch))))  # type: ignore[arg-type]
        logits = np.concatenate(results)[: len(queries)]
        if not are_sound(logits):  # type: ignore[arg-type]
            raise unsound_logits("for these images")
        return logits

    def probabilities(self, logits: Float[np.ndarray, "n way"]) -> Float[np.ndarray, "n way"]:
        return softmax(logits / self.temperature)

    @functools.cached_property
    def held_out(self) -> HeldOut:
        """Each round leaves one image of every class out (of a class with over 50, every 50th)."""
        rows = np.flatnonzero(np.bincount(self.labels)[self.labels] > 1)
        folds, logits = self._ranks[rows] % _MOST_FOLDS, np.zeros((len(rows), len(self.classes)), np.float32)
        for fold in np.unique(folds):
            left_out = rows[folds == fold]
            logits[folds == fold] = self.logits(self.features[left_out], without=left_out)
        return HeldOut(rows, logits)

    def held_out_quality(self) -> tuple[float, float] | None:
        """Leave-one-out accuracy (0 to 1) and calibration error, if some class has two images."""
        rows, logits = self.held_out
        if not len(rows):
            return None
        right = logits.argmax(1) == self.labels[rows]
        return float(right.mean()), calibration_error(self.probabilities(logits).max(1), right)

    @functools.cached_property
    def _ranks(self) -> np.ndarray:
        return np.arange(len(self.labels)) - np.searchsorted(self.labels, self.labels)

    @functools.cached_property
    def _head_variables(self) -> Variables:
        return jax.device_put(self.encoder.model.for_classifying(self.encoder.variables))

    @functools.cached_property
    def _task(self) -> Task:
        shape, places = (len(self.classes), self._ranks.max() + 1), (self.labels, self._ranks)
        support, mask = np.zeros(shape + self.features.shape[1:], self.features.dtype), np.zeros(shape, bool)
        support[places], mask[places] = self.features, True
        by_class = self.knowledge.class_attributes
        attributes = None if by_class is None else np.repeat(np.asarray(by_class)[:, None], shape[1], axis=1)
        return Task(*jax.device_put((support, support[:0, 0], mask, self.knowledge.semantics, attributes)))

    def save(self, path: str | Path) -> None:
        """One safetensors file with all that predicting needs, the backbone included, and no absolute path."""
        check_output(Path(path), self.inputs)
        known = {kind: values for kind, values in self.knowledge._asdict().items() if values is not None}
        arrays = {
            **self.encoder.variables,
            "support": {"labels": self.labels, "features": self.features},
            "known": known,
        }
        config, paths = _without_folders(self.encoder.config.to_dict()), list(map(_relative, self.paths))
        facts = {"classes": self.classes, "paths": paths, "temperature": self.temperature, "config": config}
        write_output(Path(path), to_bytes(arrays, classifier=json.dumps(facts)))

    @classmethod
    def load(cls, path: str | Path) -> "Classifier":
        path = Path(path).expanduser()
        arrays, metadata = read_weights(path)
        if "classifier" not in metadata:
            raise InputError(f"{path} holds weights and not a classifier: make one with `fsljax fit`")
        with reading(path, "a classifier"):
            facts, support, known = json.loads(metadata["classifier"]), arrays.pop("support"), arrays.pop("known", {})
            encoder = Encoder(from_record(facts["config"]), arrays)
            return cls(
                encoder,
                facts["classes"],
                facts["paths"],
                **support,
                knowledge=Knowledge(**known),
                temperature=facts["temperature"],
            )


def _relative(path: str) -> str:
    """A path that leaves the working directory keeps only its file and that file's folder."""
    parts = Path(path).parts
    leaves = Path(path).is_absolute() or ".." in parts
    return "/".join([part for part in parts[1:] if part != ".."][-2:]) if leaves else path


def _without_folders(setting: Any) -> Any:
    if isinstance(setting, dict):
        return {key: _without_folders(value) for key, value in setting.items()}
    if isinstance(setting, tuple | list):
        return [_without_folders(value) for value in setting]
    return Path(setting).name if isinstance(setting, str) and Path(setting).is_absolute() else setting
