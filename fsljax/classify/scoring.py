"""How well a classifier does on labelled images that it has not seen."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from fsljax.base.errors import InputError, listed
from fsljax.classify.calibration import calibration_error
from fsljax.classify.classifier import Classifier
from fsljax.classify.copies import copies_among, usual_distances
from fsljax.classify.examples import Examples
from fsljax.data.source import loosely

_Z = 1.96


@dataclasses.dataclass(frozen=True, eq=False)
class Score:
    """Shares are from 0 to 1. The number after the last class stands for "none of these"."""

    classes: list[str]
    truths: Int[np.ndarray, " n"]
    answers: Int[np.ndarray, " n"]
    confidences: Float[np.ndarray, " n"]
    seen: list[str]  # Images that were left out, because the classifier was fitted on them or on a near copy.
    unknown: list[str]  # Labels that the classifier lacks. Their images count only toward `foreign_rejected`.
    unreadable: dict[str, str]

    @property
    def confusion(self) -> Int[np.ndarray, "way+1 way+1"]:
        """How often each truth got each answer."""
        size = len(self.classes) + 1
        return np.bincount(self.truths * size + self.answers, minlength=size**2).reshape(size, size)

    @property
    def images(self) -> int:
        return int((self.truths < len(self.classes)).sum())

    @property
    def accuracy(self) -> float:
        """An image that was rejected counts as wrong."""
        return float((self.truths == self.answers)[self.truths < len(self.classes)].mean())

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's, at 95%."""
        share, count = self.accuracy, self.images
        middle, half = share + _Z**2 / (2 * count), _Z * math.sqrt(share * (1 - share) / count + (_Z / count) ** 2 / 4)
        return (middle - half) / (1 + _Z**2 / count), (middle + half) / (1 + _Z**2 / count)

    @property
    def recalls(self) -> dict[str, tuple[int, int]]:
        """For each class that has images, how many were found, and how many there are."""
        rows = enumerate(self.confusion[:-1])
        return {self.classes[label]: (int(row[label]), int(row.sum())) for label, row in rows if row.any()}

    @property
    def answered(self) -> tuple[np.ndarray, np.ndarray]:
        """The confidence in each answer among the classes, and whether it was right."""
        rows = np.maximum(self.truths, self.answers) < len(self.classes)
        return self.confidences[rows], (self.truths == self.answers)[rows]

    @property
    def calibration_error(self) -> float:
        return calibration_error(*self.answered) if len(self.answered[0]) else math.nan

    @property
    def foreign_rejected(self) -> float | None:
        row = self.confusion[-1]
        return float(row[-1] / row.sum()) if row.any() else None


def score_classifier(
    classifier: Classifier,
    labelled: Any,
    *,
    labels: str | Path | None = None,
    reject: bool = True,
    skip_unreadable: bool = False,
) -> Score:
    """Scores a classifier on labelled images or features, in any form that `Classifier.fit` takes.

    >>> classifier = fsljax.Classifier.fit({"cat": [np.float32([9, 1])], "dog": [np.float32([1, 9])]})
    >>> fsljax.score_classifier(classifier, {"cat": np.float32([[7, 2], [3, 4]])}).accuracy
    0.5
    """
    tested, problems = Examples.gather(labelled, table=labels).embed(classifier.encoder, skip_unreadable)
    none, number = len(classifier.classes), {loosely(name): at for at, name in enumerate(classifier.classes)}
    numbers = np.array([number.get(loosely(name), none) for name in tested.classes], int)
    if not (numbers[tested.labels] < none).any():
        raise InputError(
            f"the images' labels ({listed(tested.classes)}) are none of the classifier's ({listed(classifier.classes)})"
        )
    probabilities, are_foreign = classifier.judge(tested.features)
    known = classifier.support
    copied = copies_among(tested.looks, known.looks, usual_distances(known.looks, known.labels))
    is_new = np.array([not len(rows) for rows in copied])
    if not (numbers[tested.labels[is_new]] < none).any():
        raise InputError("the classifier was fitted on all of these images, or on near copies: score it on others")
    answers = np.where(are_foreign & reject, none, probabilities.argmax(1))
    return Score(
        classifier.classes,
        numbers[tested.labels[is_new]],
        answers[is_new],
        probabilities.max(1)[is_new],
        [tested.paths[row] for row in np.flatnonzero(~is_new)],
        [tested.classes[at] for at in np.flatnonzero(numbers == none)],
        problems,
    )
