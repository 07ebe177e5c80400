"""Label noise, as edits to an episode's support rows."""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array, Int

from fsljax.base.errors import InputError
from fsljax.data.sampling import Key, children, distinct, random_bits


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
        key: Key,
        support: Int[Array, "way shot"],
        spare: Int[Array, "way spare"],
        classes: Int[Array, " way"],
        counts: Int[Array, " classes"],
    ) -> Int[Array, "way shot"]:
        if self.kind == "none":
            return support
        way, shot = support.shape
        wrong = self.wrong_shots(shot)
        key, order_key = children(key, 2)
        if self.kind == "paper":
            rows = _permuted(key, support[:, :wrong])
        elif self.kind == "permuted":
            rows = support[distinct(key, way, way), :wrong]
        elif self.kind == "symmetric":
            slots = distinct(key, wrong, jnp.full(way, spare.shape[1])).T  # Each names a donor and its image.
            rows = spare[(jnp.arange(way)[:, None] + 1 + slots % (way - 1)) % way, slots]
        elif self.kind == "paired":
            rows = spare[_derangement(key, way)]
        else:
            rows = _outside(key, way * wrong, classes, counts).reshape(way, wrong)
        order = distinct(order_key, shot, jnp.full(way, shot)).T  # So that position tells nothing.
        return jnp.take_along_axis(support.at[:, :wrong].set(rows), order, axis=1)


def _permuted(key: Key, rows: Int[Array, "way wrong"]) -> Int[Array, "way wrong"]:
    way, wrong = rows.shape
    order_key, coin_key = children(key, 2)
    shuffled = jnp.take_along_axis(rows, distinct(order_key, way, jnp.full(wrong, way)), axis=0)
    return jnp.where(random_bits(coin_key, (1, wrong)) >> 31 == 0, shuffled, rows)


def _derangement(key: Key, way: int) -> Int[Array, " way"]:
    """The first of many permutations that moves every class, with a rotation as the last resort."""
    tries = jnp.vstack([distinct(key, way, jnp.full(24, way)).T, jnp.roll(jnp.arange(way), 1)])
    return tries[(tries != jnp.arange(way)[None]).all(1).argmax()]


def _outside(key: Key, count: int, classes: Int[Array, " way"], counts: Int[Array, " classes"]) -> Int[Array, " count"]:
    outside = counts.at[classes].set(0).cumsum()
    ranks = distinct(key, count, outside[-1])
    owners = jnp.searchsorted(outside, ranks, side="right", method="compare_all")
    return ranks + (counts.cumsum() - outside)[owners]
