"""The episodes of a test: of one shape or of many, with balanced queries or not."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from fsljax.data.episodes import Episodes, EpisodeShape, sample_episodes


class Group(NamedTuple):
    """Episodes that have the same way and as many queries, so that one program scores them."""

    numbers: Int[Any, "*episodes"]  # Their places in the test.
    classes: Int[Any, "*episodes way"]
    rows: Int[Any, "*episodes images"]  # The support, class by class, and then the queries.
    mask: Bool[Any, "*episodes way shot"]  # Where it is off, the row is 0.
    labels: Int[Any, "*episodes queries"]  # Places in `classes`.

    @classmethod
    def of(cls, shape: EpisodeShape, episodes: Episodes) -> "Group":
        """Episodes that all have this shape."""
        count, labels = len(episodes.rows), np.arange(shape.way, dtype=np.int32).repeat(shape.query)
        return cls(
            np.arange(count), *episodes, np.ones((count, shape.way, shape.shot), bool), np.tile(labels, (count, 1))
        )

    @property
    def first(self) -> "Group":
        """One episode, without the axis of episodes."""
        return Group(*(field[0] for field in self))

    @property
    def support(self) -> Int[Any, "*episodes way shot"]:
        return self.rows[..., : -self.labels.shape[-1]].reshape(self.mask.shape)

    @property
    def query(self) -> Int[Any, "*episodes queries"]:
        return self.rows[..., -self.labels.shape[-1] :]


def draw_groups(shape: EpisodeShape, counts: np.ndarray, seed: int, stream: int, count: int) -> list[Group]:
    """Episodes from a split that is sorted by class. Those that vary are cut from ones of the largest shape."""
    largest = shape.largest
    if shape.dirichlet:  # One class may get all the queries, as far as its images go.
        unused = int(counts.min()) - largest.images_per_class
        largest = dataclasses.replace(largest, query=min(largest.way * shape.query, shape.query + unused))
    whole = Group.of(largest, sample_episodes(largest, counts, seed, stream, range(count)))
    if largest == shape:
        return [whole]

    # NumPy keeps the streams of RandomState, unlike those of its Generator.
    for_ways, for_shots, for_shares = (np.random.RandomState([seed, stream, part]) for part in range(3))
    ways = for_ways.randint(shape.way, largest.way + 1, count, dtype=np.int32)
    shots = for_shots.randint(shape.shot, largest.shot + 1, (count, largest.way), dtype=np.int32)
    shares = for_shares.dirichlet([shape.dirichlet] * largest.way, count) if shape.dirichlet else np.ones(shots.shape)
    groups = []
    for way in np.unique(ways).tolist():
        numbers = np.flatnonzero(ways == way)
        mask = np.arange(largest.shot) < shots[numbers, :way, None]
        support = (whole.support[numbers, :way] * mask).reshape(len(numbers), -1)
        places = _apportion(shares[numbers, :way], way * shape.query, largest.query)
        rows = np.hstack([support, np.take_along_axis(whole.query[numbers], places, axis=1)])
        groups.append(Group(numbers, whole.classes[numbers, :way], rows, mask, places // largest.query))
    return groups


def _apportion(shares: Float[np.ndarray, "n way"], total: int, most: int) -> Int[np.ndarray, "n total"]:
    """Which of each class's `most` queries are taken: its share of `total`, rounded as seats are (Sainte-Laguë)."""
    claims = (shares[..., None] / (np.arange(most) + 0.5)).reshape(len(shares), -1)
    return np.sort(np.argsort(-claims, kind="stable")[:, :total]).astype(np.int32)


def describe(groups: Sequence[Group]) -> str:
    """As in "5-way 1-shot", or "5 to 10-way 1 to 5-shot with imbalanced queries"."""

    def span(values: np.ndarray) -> str:
        return " to ".join(map(str, dict.fromkeys([values.min(), values.max()])))

    def is_balanced(group: Group) -> bool:
        way, queries = group.classes.shape[1], group.labels.shape[1]
        return queries % way == 0 and bool((np.sort(group.labels) == np.arange(queries) * way // queries).all())

    ways = np.array([group.classes.shape[1] for group in groups])
    shots = np.concatenate([group.mask.sum(2).ravel() for group in groups])
    return f"{span(ways)}-way {span(shots)}-shot" + " with imbalanced queries" * (not all(map(is_balanced, groups)))
