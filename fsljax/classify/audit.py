"""Which labels to doubt, and which classes get confused."""

import collections
from typing import NamedTuple

import numpy as np

from fsljax.classify.classifier import Classifier
from fsljax.data.images import Resize, decode_in_batches
from fsljax.reports.pages import render_page

_GALLERY_IMAGES = 300
_THUMBNAIL = Resize(160)


class Doubt(NamedTuple):
    path: str
    label: str
    suggested: str
    doubt: float  # The probability, judged by the other images, that the label is another.


class Audit(NamedTuple):
    images: list[Doubt]  # The most doubtful first.
    confusions: list[tuple[str, str, int]]  # Label, suggestion and count, the commonest first.
    unchecked: list[str]  # Classes with one image, which has nothing to be compared with. Its doubt is 0.


def audit_labels(classifier: Classifier) -> Audit:
    """Ranks the classifier's own labelled images by how far the others doubt their label.

    >>> audit = fsljax.audit_labels(fsljax.Classifier.fit("photos"))
    >>> path, label, suggested, doubt = audit.images[0]
    """
    classes, labels, (rows, logits) = classifier.classes, classifier.labels, classifier.held_out
    others = classifier.probabilities(logits)
    others[np.arange(len(rows)), labels[rows]] = 0  # Summed, and not taken from 1, to keep small doubts apart.
    doubts, suggested = np.zeros(len(labels)), labels.copy()
    doubts[rows], suggested[rows] = others.sum(1).clip(max=1), logits.argmax(1)
    images = [
        Doubt(classifier.paths[at], classes[labels[at]], classes[suggested[at]], float(doubts[at]))
        for at in np.argsort(-doubts, kind="stable")
    ]
    confused = collections.Counter((image.label, image.suggested) for image in images if image.label != image.suggested)
    alone = [classes[number] for number in np.flatnonzero(np.bincount(labels) == 1)]
    return Audit(images, [(*pair, count) for pair, count in confused.most_common()], alone)


def gallery_page(audit: Audit, title: str, summary: list[str]) -> bytes:
    shown = audit.images[:_GALLERY_IMAGES]
    batches = decode_in_batches(lambda index: shown[index].path, len(shown), _THUMBNAIL)
    pictures = list(zip(shown, (image for batch in batches for image in batch.pixels), strict=True))
    return render_page("audit.html", title=title, summary=summary, audit=audit, pictures=pictures)
