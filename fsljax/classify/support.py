"""A classifier's labelled images as features, and which of them are copies."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int, UInt8

from fsljax.classify.copies import Looks, find_originals
from fsljax.models.gaussian_process import normalised
from fsljax.semantics.knowledge import Knowledge


def as_points(features: np.ndarray, views: Sequence[int]) -> Float[np.ndarray, "n dim"]:
    """Vectors in which each model's part has length 1. Maps are flattened."""
    return normalised(features.reshape(len(features), sum(views)).astype(np.float32), views)


@dataclasses.dataclass(frozen=True, eq=False)
class Support:
    """Sorted by class. A class may have no image."""

    classes: list[str]
    paths: list[str]
    labels: Int[np.ndarray, " n"]
    features: Float[np.ndarray, "n *item"]
    sketches: UInt8[np.ndarray, "n cells"]  # Zeros where only features were given.
    knowledge: Knowledge
    model_widths: tuple[int, ...] = ()  # If the features join several models'.

    @property
    def views(self) -> tuple[int, ...]:
        return self.model_widths or (int(np.prod(self.features.shape[1:])),)

    @functools.cached_property
    def points(self) -> Float[np.ndarray, "n dim"]:
        return as_points(self.features, self.views)

    @property
    def counts(self) -> Int[np.ndarray, " way"]:
        return np.bincount(self.labels, minlength=len(self.classes))

    @functools.cached_property
    def looks(self) -> Looks:
        return Looks.of(self.points, self.sketches)

    @functools.cached_property
    def originals(self) -> tuple[Int[np.ndarray, " n"], Int[np.ndarray, " n"]]:
        return find_originals(self.looks, self.labels)

    def take(self, rows: np.ndarray) -> "Support":
        arrays = self.labels[rows], self.features[rows], self.sketches[rows]
        return Support(self.classes, [self.paths[row] for row in rows], *arrays, self.knowledge, self.model_widths)

    def joined(self, more: "Support") -> "Support":
        """With more images. `more` has knowledge only of the classes that are new, in their order."""
        met = [*self.classes, *(name for name in more.classes if name not in self.classes)]
        classes = sorted(met)
        number = {name: index for index, name in enumerate(classes)}
        labels = np.array([number[part.classes[label]] for part in (self, more) for label in part.labels], int)
        order = sorted(range(len(met)), key=met.__getitem__)
        known = [
            None if old is None else np.concatenate([old] if new is None else [old, new])[order]
            for old, new in zip(self.knowledge, more.knowledge, strict=True)
        ]
        arrays = np.concatenate([self.features, more.features]), np.concatenate([self.sketches, more.sketches])
        both = Support(classes, self.paths + more.paths, labels, *arrays, Knowledge(*known), self.model_widths)
        return both.take(np.argsort(labels, kind="stable"))
