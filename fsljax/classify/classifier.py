"""A classifier from a few labelled images of each class, and the classes' names."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float

from fsljax.base.batching import thread_pool
from fsljax.base.errors import InputError, listed
from fsljax.base.outputs import check_output, write_output
from fsljax.classify import storage
from fsljax.classify.calibration import calibration_error
from fsljax.classify.encoder import Embedded, Encoder
from fsljax.classify.examples import Examples
from fsljax.classify.given_features import as_queries
from fsljax.classify.inputs import NONE_OF_THESE, ImageLike, Labelled, gather_images, input_files
from fsljax.classify.rule import HEAD_CHOICES, Rule
from fsljax.classify.support import Support
from fsljax.data.finding import check_spellings
from fsljax.semantics.choice import Sources
from fsljax.semantics.knowledge import Knowledge
from fsljax.semantics.vectors import as_source

Vectors = str | Path | Mapping[Any, ArrayLike] | ArrayLike


class Prediction(NamedTuple):
    path: str
    labels: list[str]  # The likeliest first. Empty if the image is unreadable.
    probabilities: list[float]  # Given that the image is of one of the classes.
    problem: str = ""
    is_foreign: bool = False  # It is unlike all the labelled images.

    @property
    def label(self) -> str | None:
        return NONE_OF_THESE if self.is_foreign else self.labels[0] if self.labels else None


class Quality(NamedTuple):
    """By leaving one image out at a time."""

    accuracy: float  # From 0 to 1.
    calibration_error: float
    images: int  # Neither copies nor a class's only image count.


@dataclasses.dataclass(eq=False)
class Classifier:
    """Classifies images, or features, given a few labelled ones. Make one with `fit` or `load`.

    >>> classifier = fsljax.Classifier.fit("photos")
    >>> labels = [prediction.label for prediction in classifier.predict("new")]
    >>> by_features = fsljax.Classifier.fit({"cat": np.eye(4)[:2], "dog": np.eye(4)[2:]})
    >>> by_features.predict(np.eye(4)[3])[0].label
    'dog'
    """

    support: Support
    stand_ins: np.ndarray  # For each image the row that counts in its place: a copy's original, or else its own.
    rule: Rule
    unreadable: dict[str, str] = dataclasses.field(default_factory=dict)  # Support images that were left out.
    inputs: list[str | Path] = dataclasses.field(default_factory=list)  # Files that `save` must not replace.

    @property
    def classes(self) -> list[str]:
        return self.support.classes

    @property
    def labels(self) -> np.ndarray:
        """Each support image's class, as its place in `classes`."""
        return self.support.labels

    @property
    def encoder(self) -> Encoder:
        return self.rule.encoder

    @classmethod
    def fit(
        cls,
        support: Labelled | tuple[ArrayLike, ArrayLike] | None = None,
        model: str | Path | None = None,
        *,
        classes: Sequence[str] = (),
        labels: str | Path | None = None,
        names: str | Path = "",
        semantics: Vectors = "",
        attributes: str | Path = "",
        head: str = "auto",
        exact: bool = False,
        skip_unreadable: bool = False,
        extending: "Classifier | None" = None,
    ) -> "Classifier":
        """
        Args:
            support: a folder of class folders, a folder with a CSV of labels, or images by label. Or features:
                a file of them, a pair of features and labels, or vectors by label.
            model: the workdir of a finished run, or a pretrained backbone's name or folder. By default, DINOv2-small
                beside SigLIP.
            classes: more classes, which have a name and no image.
            labels: that CSV, if it is not the folder's only one.
            names: a table of class with name or description, in place of the labels' own words.
            semantics: a file of class vectors, vectors by class, or GloVe, in place of the model's source.
            attributes: for a run trained on attributes, a table of them by class.
            head: for a run, `run` or `gp` settles whether its own head or the Gaussian process decides.
            exact: for a pretrained backbone, decode every pixel and on a CPU compute in float32, which is slower.
            skip_unreadable: list unreadable images in `unreadable`, and do not raise.
            extending: a classifier whose model, images and classes the new one has too. It needs none of its files.
        """
        if head not in HEAD_CHOICES:
            raise InputError(f"head={head} is unknown: choose one of {listed(HEAD_CHOICES)}")
        given = Examples.gather(support, classes, labels)
        known = extending.classes if extending else []
        new = [name for name in given.classes if name not in known]
        check_spellings([*known, *new], "the classifier would have")
        if len(known) + len(new) < 2:
            raise InputError(
                f"found {len(new)} classes, and at least two are needed: give a folder with a subfolder of images "
                "for each class, or with a CSV that has the columns filename,label"
            )
        sources = Sources(as_source(semantics, new), (), str(names), str(attributes))
        if not new and (sources.names_vectors or sources.attributes):
            raise InputError("--names, --semantics and --attributes describe new classes, and there are none")
        for_features = given.features is not None
        encoder = (
            extending.encoder.with_run(model)
            if extending
            else Encoder.for_classifying(model, for_features, exact=exact)
        )
        if exact and not encoder.exact:
            raise InputError("the classifier was made without --exact, and new images must be read as its own were")
        with thread_pool(1) as pool:  # Loading the text tower leaves a core idle, and so does compiling the others.
            described = pool.submit(lambda: encoder.describe(new, sources) if new else Knowledge())
            if sources != Sources() or encoder.has_own_head:
                described.result()  # A fault in the user's vectors should not wait for the images.
            embedded, problems = given.embed(encoder, skip_unreadable)
        embedded = dataclasses.replace(embedded, knowledge=(knowledge := described.result()))
        if extending and new and (knowledge.semantics is None) != (extending.support.knowledge.semantics is None):
            raise InputError("give class vectors for the new classes if, and only if, the old ones have them")
        if extending and embedded.features.shape[1:] != (shape := extending.support.features.shape[1:]):
            raise InputError(f"the classifier has features of shape {shape}, not {embedded.features.shape[1:]}")
        whole = extending.support.joined(embedded) if extending else embedded
        stand_ins = whole.originals[0]
        files = [name for name in (names, attributes, semantics, support) if isinstance(name, str | Path)]
        files += [*embedded.paths, *problems, given.table or "", *(extending.inputs if extending else ())]
        rule = Rule.fit(encoder, whole.take(np.unique(stand_ins)), head)
        return cls(whole, stand_ins, rule, problems, input_files(model, files))

    def predict(
        self, images: ImageLike | Iterable[ImageLike], top: int = 1, *, reject: bool = True
    ) -> list[Prediction]:
        """One prediction for each file, each image below a folder, and each image in memory. Or for each feature.

        With `reject`, an image that is unlike all the labelled ones gets the label "none of these".
        """
        return list(self.stream(images, top, reject=reject))

    def stream(
        self, images: ImageLike | Iterable[ImageLike], top: int = 1, *, reject: bool = True
    ) -> Iterator[Prediction]:
        """As `predict`, in bounded memory."""
        if self.encoder.takes_features:
            features = self.encoder.items_of(as_queries(images))
            names = [f"row {row}" for row in range(len(features))]
            batches = iter([Embedded(dict(enumerate(features)), {}, {})])
        else:
            names, items = gather_images(images)
            batches = self.encoder.embed(items)
        for batch in batches:
            done = {position: Prediction(names[position], [], [], why) for position, why in batch.problems.items()}
            if batch.features:
                judged = self.judge(np.stack(list(batch.features.values())))
                for position, row, is_foreign in zip(batch.features, *judged, strict=True):
                    best = np.argsort(-row, kind="stable")[:top]
                    ranked = [self.classes[at] for at in best], row[best].tolist()
                    done[position] = Prediction(names[position], *ranked, is_foreign=reject and bool(is_foreign))
            yield from (done[position] for position in sorted(done))

    def judge(self, features: np.ndarray) -> tuple[Float[np.ndarray, "n way"], np.ndarray]:
        """For embedded images, the probabilities and whether each is foreign."""
        logits = self.rule.logits(features)
        return self.rule.probabilities(logits), self.rule.are_foreign(features, logits)

    def quality(self) -> Quality | None:
        """None unless some class has two images that differ."""
        rule = self.rule
        if not rule.has_peers.any():
            return None
        probabilities = rule.probabilities(rule.held_out[rule.has_peers])
        right = probabilities.argmax(1) == rule.support.labels[rule.has_peers]
        return Quality(float(right.mean()), calibration_error(probabilities.max(1), right), len(right))

    def save(self, path: str | Path) -> None:
        """One safetensors file with all that predicting needs, the backbone included, and no absolute path."""
        check_output(Path(path), self.inputs)
        write_output(Path(path), storage.encode(self.support, self.stand_ins, self.rule))

    @classmethod
    def load(cls, path: str | Path) -> "Classifier":
        return cls(*storage.read(Path(path).expanduser()))
