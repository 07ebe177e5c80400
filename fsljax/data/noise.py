"""Label noise, as edits to an episode's support rows."""

import dataclasses

import numpy as np
from jaxtyping import Int

from fsljax.base.errors import InputError
from fsljax.data.sampling import Keys, children, distinct, permutations, random_bits


@dataclasses.dataclass(frozen=True)
class Noise:
    """Up to round(rate × shot) shots of each class are wrong.

    Kinds: `paper` permutes each such position across the classes with probability one half (Baran
    and Cinbis), and `permuted` always does, a class's shots moving together. The others are those of
    Liang et al. (CVPR 2022), and bring in fresh images: `symmetric` from the episode's other
    classes, `paired` from one other class, and `outlier` from classes outside the episode.
    """

    kind: str = "none"
    rate: float = 0.4

    def wrong_shots(self, shot: int) -> int:
        return 0 if self.kind == "none" else round(self.rate * shot)

    def spare_images(self, way: int, shot: int) -> int:
        """How many fresh images a class may have to give."""
        if self.kind == "symmetric":
            return (way - 1) * self._most_from_one_class(shot)
        return self.wrong_shots(shot) if self.kind == "paired" else 0

    def _most_from_one_class(self, shot: int) -> int:
        wrong = self.wrong_shots(shot)
        return max(0, min(wrong, shot - wrong - 1))  # The true class keeps the plurality.

    def check(self, way: int, shot: int, classes: int) -> None:
        wrong = self.wrong_shots(shot)
        if self.kind != "none" and not 0 < wrong < shot:
            raise InputError(f"noise.rate={self.rate} makes {wrong} of {shot} shots wrong: change it or episode.shot")
        if self.kind == "symmetric" and self.spare_images(way, shot) < wrong:
            raise InputError(f"with {wrong} of {shot} shots wrong the true class cannot lead: lower noise.rate")
        if self.kind == "outlier" and classes < way + wrong * way / (shot + 1):
            raise InputError(f"{classes} classes leave too few outside a {way}-way episode for noise.kind=outlier")

    def apply(
        self,
        keys: Keys,
        support: Int[np.ndarray, "n way shot"],
        spare: Int[np.ndarray, "n way spare"],
        classes: Int[np.ndarray, "n way"],
        counts: Int[np.ndarray, " classes"],
    ) -> Int[np.ndarray, "n way shot"]:
        if self.kind == "none":
            return support
        count, way, shot = support.shape
        wrong, episode = self.wrong_shots(shot), np.arange(count)[:, None]
        keys, order_keys = children(keys, 2)
        if self.kind == "paper":
            rows = _permuted(keys, support[..., :wrong])
        elif self.kind == "permuted":
            rows = support[episode, permutations(keys, 1, way)[:, 0], :wrong]
        elif self.kind == "symmetric":
            slots = distinct(keys, wrong, np.full((1, way), spare.shape[2]))  # Each names a donor and its image.
            rows = spare[episode[..., None], (np.arange(way)[:, None] + 1 + slots % (way - 1)) % way, slots]
        elif self.kind == "paired":
            rows = spare[episode, _derangements(keys, way)]
        else:
            rows = _outside(keys, way * wrong, classes, counts).reshape(count, way, wrong)
        order = permutations(order_keys, way, shot)  # So that position tells nothing.
        return np.take_along_axis(np.concatenate([rows, support[..., wrong:]], axis=2), order, axis=2)


def _permuted(keys: Keys, rows: Int[np.ndarray, "n way wrong"]) -> Int[np.ndarray, "n way wrong"]:
    _, way, wrong = rows.shape
    order_keys, coin_keys = children(keys, 2)
    shuffled = np.take_along_axis(rows, permutations(order_keys, wrong, way).swapaxes(1, 2), axis=1)
    return np.where(random_bits(coin_keys, wrong).T[:, None] < 2**31, shuffled, rows)


def _derangements(keys: Keys, way: int) -> Int[np.ndarray, "n way"]:
    """The first of many permutations that moves every class, with a rotation as the last resort."""
    tries = np.hstack([permutations(keys, 24, way), np.tile(np.roll(np.arange(way), 1), (len(keys), 1, 1))])
    return tries[np.arange(len(keys)), (tries != np.arange(way)).all(2).argmax(1)]


def _outside(
    keys: Keys, count: int, classes: Int[np.ndarray, "n way"], counts: Int[np.ndarray, " classes"]
) -> Int[np.ndarray, "n count"]:
    rows = distinct(keys, count, counts.sum() - counts[classes].sum(1, keepdims=True))[:, 0]
    for own in np.sort(classes).T[..., None]:  # Step over the episode's classes, from the first.
        rows = rows + counts[own] * (rows >= (counts.cumsum() - counts)[own])
    return rows
