"""The audit's page, on which a user accepts or rejects each suggestion and saves the labels."""

import collections
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fsljax.base.batching import thread_pool
from fsljax.classify.audit import Audit, Doubt
from fsljax.data.images import open_image
from fsljax.formats.delimited import as_inert
from fsljax.reports.pages import render_page

_MOST_CARDS, _LEAST_CARDS, _EXAMPLES = 300, 12, 3
_THUMBNAIL = (160, 160)


class Card(NamedTuple):
    row: int  # In the audit's order.
    image: Doubt
    finding: str
    advice: str  # "label" it as suggested, "drop" it, or nothing.
    beside: list[tuple[str, list[str]]]  # Pictures to compare it with, under their captions.


def review_page(audit: Audit, folder: Path, title: str, summary: list[str]) -> bytes:
    """The saved table names the images as they lie below `folder`."""
    cards = _cards(audit)
    shown = {path for card in cards for _, paths in [("", [card.image.path]), *card.beside] for path in paths}
    with thread_pool(os.cpu_count() or 1) as pool:
        pictures = dict(zip(sorted(shown), pool.map(_thumbnail, sorted(shown)), strict=True))
    rows = [
        [_table_name(image.path, folder), as_inert(image.label), as_inert(image.suggested)] for image in audit.images
    ]
    numbers = {path: number for number, path in enumerate(pictures)}
    values = {"cards": cards, "pictures": pictures.values(), "numbers": numbers, "rows": rows}
    return render_page("audit.html", title=title, summary=summary, audit=audit, **values)


def _cards(audit: Audit) -> list[Card]:
    label_of, outliers = {image.path: image.label for image in audit.images}, set(audit.outliers)
    safest: dict[str, list[str]] = collections.defaultdict(list)
    for image in reversed(audit.images):
        if image.path not in audit.copies and len(safest[image.label]) <= _EXAMPLES:
            safest[image.label].append(image.path)
    cards = []
    for row, image in enumerate(audit.images):
        original, labels = audit.copies.get(image.path), dict.fromkeys([image.label, image.suggested])
        beside = [(label, [path for path in safest[label] if path != image.path][:_EXAMPLES]) for label in labels]
        if image.path in outliers:
            cards.append(Card(row, image, "unlike every class", "drop", beside[:1]))
        elif original and label_of[original] == image.label:
            cards.append(Card(row, image, f"a copy of {original}", "drop", [(image.label, [original])]))
        elif image.suggested != image.label:
            cards.append(Card(row, image, f"looks like {image.suggested}", "label", beside))
        elif original:
            twin = [(label_of[original], [original])]
            cards.append(Card(row, image, f"a copy of {original}, which has another label", "", twin + beside))
        elif row < _LEAST_CARDS:
            cards.append(Card(row, image, "probably right", "", beside))
    return cards[:_MOST_CARDS]


def _thumbnail(path: str) -> np.ndarray:
    image = open_image(path)
    image.thumbnail(_THUMBNAIL)
    return np.asarray(image)


def _table_name(path: str, folder: Path) -> str:
    """With ./ before a name that a spreadsheet would take for a formula, or that a reader would strip."""
    name = Path(os.path.relpath(path, folder)).as_posix()
    return name if name[0].isalnum() else f"./{name}"
