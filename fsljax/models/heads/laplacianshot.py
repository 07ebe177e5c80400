"""LaplacianShot (Ziko et al., ICML 2020)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from fsljax.models.heads.base import squared_distances
from fsljax.models.heads.bdcspn import Bdcspn
from fsljax.models.heads.tuned import Choices
from fsljax.models.task import Scores, Task


class LaplacianShot(Bdcspn):
    """Distance to the rectified prototypes, plus `weight` times the votes of a query's nearest `neighbours`."""

    neighbours: int
    weight: Choices
    steps: int

    def __call__(self, task: Task, *, train: bool) -> Scores:
        task, weight = self.centred_and_normalised(task), self.chosen("weight")
        nearness = -squared_distances(task.query, self.rectified_prototypes(task))
        voters = _nearest_others(task.query, min(self.neighbours, len(task.query) - 1))

        def vote(_: Array, logits: Float[Array, "queries way"]) -> Float[Array, "queries way"]:
            chances = nn.softmax(logits)
            return nearness + weight * sum(chances[places] for places in voters)

        return Scores(jax.lax.fori_loop(0, self.steps, vote, nearness))


def _nearest_others(points: Float[Array, "n dim"], count: int) -> list[Int[Array, " n"]]:
    """For so few, plain minima one after another are several times faster than `argmin` or sorting."""
    distances, places = squared_distances(points, points), jnp.arange(len(points))
    found = [places]
    for _ in range(count):
        distances = jnp.where(found[-1][:, None] == places[None], jnp.inf, distances)
        is_nearest = distances == distances.min(1, keepdims=True)
        found.append(jnp.where(is_nearest, places[None], 0.0).max(1).astype(int))
    return found[1:]
