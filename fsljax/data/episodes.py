"""An episode is row numbers into a split: a pure function of a key and the episode's number."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from fsljax.base.errors import InputError, listed
from fsljax.data.noise import Noise
from fsljax.data.sampling import Keys, children, distinct, keys_of

_AT_ONCE = 1000  # Episodes, whose numbers stay in the processor's cache.


@dataclasses.dataclass(frozen=True)
class EpisodeShape:
    """defaults.py explains the fields. Only tests and validation vary, by the last three."""

    way: int = 5
    shot: int = 5
    query: int = 15
    noise: Noise = Noise()  # noqa: RUF009 (frozen)
    most_way: int = 0
    most_shot: int = 0
    dirichlet: float = 0.0

    @property
    def largest(self) -> "EpisodeShape":
        """The fixed shape from which all of these episodes can be cut."""
        return EpisodeShape(max(self.way, self.most_way), max(self.shot, self.most_shot), self.query, self.noise)

    @property
    def images_per_class(self) -> int:
        return self.query + self.shot + self.noise.spare_images(self.way, self.shot)

    def check(self, split: str, classes: list[str], counts: np.ndarray) -> None:
        if len(classes) < self.largest.way:
            raise InputError(
                f"the {split} split has {len(classes)} classes, too few for {self.largest.way}-way episodes: "
                f"lower episode.{'most_way' if self.most_way else 'way'} or add classes"
            )
        self.noise.check(self.way, self.shot, len(classes))
        needed = self.largest.images_per_class
        if small := [f"{name} ({count})" for name, count in zip(classes, counts, strict=True) if count < needed]:
            raise InputError(
                f"an episode needs {needed} images a class, and in the {split} split these have fewer: "
                f"{listed(small)}. Lower episode.query or episode.shot, or add images"
            )


class Episodes(NamedTuple):
    classes: Int[Any, "*episodes way"]
    rows: Int[Any, "*episodes images"]  # The support and then the queries, each class by class.


def sample_episodes(shape: EpisodeShape, counts: np.ndarray, seed: int, stream: int, numbers: range) -> Episodes:
    """Episodes from a split that is sorted by class and has `counts` images in each.

    A seed and a stream give the same classes and queries at every shot and under every noise.
    """
    keys = keys_of(seed, stream, numbers)
    parts = [_sample(shape, counts, part) for part in np.split(keys, range(_AT_ONCE, len(keys), _AT_ONCE))]
    return Episodes(*(np.concatenate(field, dtype=np.int32) for field in zip(*parts, strict=True)))


def _sample(shape: EpisodeShape, counts: Int[np.ndarray, " classes"], keys: Keys) -> Episodes:
    class_keys, image_keys, noise_keys = children(keys, 3)
    classes = distinct(class_keys, shape.way, np.array([[len(counts)]]))[:, 0]
    starts = counts.cumsum(dtype=np.int32) - counts
    rows = starts[classes][..., None] + distinct(image_keys, shape.images_per_class, counts[classes])
    query, support, spare = np.split(rows, [shape.query, shape.query + shape.shot], axis=2)
    support = shape.noise.apply(noise_keys, support, spare, classes, counts)
    return Episodes(classes, np.hstack([part.reshape(len(keys), -1) for part in (support, query)]))
