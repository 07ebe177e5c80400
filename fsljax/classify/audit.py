"""Which labels to doubt, which images are copies or outliers, and which classes get confused."""

import collections
from typing import NamedTuple

import numpy as np

from fsljax.classify.classifier import Classifier
from fsljax.classify.outliers import outlier_chances


class Doubt(NamedTuple):
    path: str
    label: str
    suggested: str
    doubt: float  # The probability, judged by the other images, that the label is another or none.


class Audit(NamedTuple):
    images: list[Doubt]  # The most doubtful first.
    confusions: list[tuple[str, str, int]]  # Label, suggestion and count, the commonest first.
    unchecked: list[str]  # Classes with one image, which has nothing to be compared with. Its doubt is 0.
    outliers: list[str]  # Images that are unlike their own class, and unlike the one that fits best.
    copies: dict[str, str]  # For each copy or near copy, the first image like it.


def audit_labels(classifier: Classifier) -> Audit:
    """Ranks the classifier's own labelled images by how far the others doubt their label.

    >>> audit = fsljax.audit_labels(fsljax.Classifier.fit("photos"))
    >>> path, label, suggested, doubt = audit.images[0]
    """
    rule, classes, paths = classifier.rule, classifier.classes, classifier.support.paths
    labels, others = rule.support.labels, rule.probabilities(rule.held_out)
    suggested = np.where(rule.has_peers, others.argmax(1), labels)
    others[np.arange(len(labels)), labels] = 0  # Summed, and not taken from 1, to keep small doubts apart.
    outlying = outlier_chances(rule.support, suggested)
    doubts = np.maximum(others.sum(1).clip(max=1), outlying * (outlying > 0.5)) * rule.has_peers

    row_of = np.unique(classifier.stand_ins, return_inverse=True)[1]  # A copy is judged as its original is.
    images = [
        Doubt(path, classes[labels[row]], classes[suggested[row]], float(doubts[row]))
        for path, row in zip(paths, row_of, strict=True)
    ]
    outliers = [path for path, row in zip(paths, row_of, strict=True) if outlying[row] > 0.5]
    confused = collections.Counter(
        (image.label, image.suggested)
        for image, row in zip(images, row_of, strict=True)
        if image.label != image.suggested and outlying[row] <= 0.5
    )
    return Audit(
        sorted(images, key=lambda image: -image.doubt),
        [(*pair, count) for pair, count in confused.most_common()],
        [classes[number] for number in np.flatnonzero(rule.support.counts == 1)],
        outliers,
        {paths[row]: paths[first] for row, first in enumerate(classifier.support.originals[1]) if first != row},
    )
