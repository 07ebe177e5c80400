"""An episode is row numbers into a split: a pure function of a key and the episode's number."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from fsljax.base.errors import InputError, listed
from fsljax.data.noise import Noise
from fsljax.data.sampling import Key, child, children, distinct, key_of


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
    return jax.device_get(_sample_many(shape, counts, seed, stream, np.asarray(numbers)))


@functools.partial(jax.jit, static_argnums=0)
def _sample_many(shape: EpisodeShape, counts: Array, seed: Array, stream: Array, numbers: Array) -> Episodes:
    key = child(key_of(seed), stream)
    classes, rows = jax.vmap(lambda number: _sample(shape, counts, child(key, number)))(numbers)
    return Episodes(classes, rows.astype(jnp.int32))  # Even under jax_enable_x64.


def _sample(shape: EpisodeShape, counts: Int[Array, " classes"], key: Key) -> tuple[Array, Array]:
    class_key, image_key, noise_key = children(key, 3)
    classes = distinct(class_key, shape.way, len(counts))
    starts = counts.cumsum() - counts
    rows = (starts[classes][None] + distinct(image_key, shape.images_per_class, counts[classes])).T
    query, support, spare = jnp.split(rows, [shape.query, shape.query + shape.shot], axis=1)
    support = shape.noise.apply(noise_key, support, spare, classes, counts)
    return classes, jnp.concatenate([support.ravel(), query.ravel()])
