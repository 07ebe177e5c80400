"""The labelled images or features that a user gives, on their way to a `Support`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fsljax.base.errors import InputError, listed
from fsljax.classify.copies import no_sketches
from fsljax.classify.encoder import Encoder
from fsljax.classify.given_features import are_features, gather_features
from fsljax.classify.inputs import gather_labelled
from fsljax.classify.support import Support
from fsljax.data.images import Encoded, unreadable
from fsljax.semantics.knowledge import Knowledge


@dataclasses.dataclass(frozen=True)
class Examples:
    """Sorted by class. Either `images` or `features` holds them."""

    classes: list[str]
    paths: list[str]
    labels: np.ndarray
    images: Sequence[Encoded] = ()
    features: np.ndarray | None = None
    table: Path | None = None

    @classmethod
    def gather(cls, source: Any, more_classes: Sequence[str] = (), table: str | Path | None = None) -> "Examples":
        if isinstance(more_classes, str):
            raise InputError("classes is one text: give a list of names")
        if source is not None and are_features(source):
            given = gather_features(source)
            classes = [*given.classes, *(name for name in more_classes if name not in given.classes)]
            return cls(classes, [f"row {row}" for row in given.rows], given.labels, features=given.features)
        by_class, found = gather_labelled({} if source is None else source, table, more_classes)
        paths = [name for named in by_class.values() for name in named.names]
        images = [item for named in by_class.values() for item in named.items]
        labels = np.repeat(np.arange(len(by_class)), [len(named.names) for named in by_class.values()])
        return cls(list(by_class), paths, labels, images, table=found)

    def embed(self, encoder: Encoder, skip_unreadable: bool) -> tuple[Support, dict[str, str]]:
        """The support without its class vectors, and why some images are not in it."""
        if self.features is not None:
            if not encoder.takes_features:
                raise InputError("this classifier was made from images: give it images, and not features")
            arrays = encoder.items_of(self.features), no_sketches(len(self.paths))
            return Support(self.classes, self.paths, self.labels, *arrays, Knowledge()), {}
        features: dict[int, np.ndarray] = {}
        sketches = no_sketches(len(self.paths))
        problems: dict[str, str] = {}
        for batch in encoder.embed(self.images) if self.images else ():
            features |= batch.features
            for position, cells in batch.sketches.items():
                sketches[position] = cells
            problems |= {self.paths[position]: problem for position, problem in batch.problems.items()}
            if problems and not skip_unreadable:
                raise unreadable(*next(iter(problems.items())))
        kept = list(features)
        if empty := [self.classes[number] for number in np.setdiff1d(self.labels, self.labels[kept])]:
            causes = listed((f"{path}: {why}" for path, why in problems.items()), 3)
            raise InputError(f"the classes {listed(empty)} have no readable image ({causes}): add one or remove them")
        stacked = np.stack(list(features.values())) if kept else np.zeros((0, *encoder.item_shape), np.float32)
        paths = [self.paths[at] for at in kept]
        return Support(
            self.classes, paths, self.labels[kept], stacked, sketches[kept], Knowledge(), encoder.views
        ), problems
