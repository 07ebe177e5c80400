"""Power transform and maximum a posteriori estimation, PT-MAP (Hu et al., ICANN 2021)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fsljax.models.heads.base import class_means, inner, squared_distances, support_targets, unit
from fsljax.models.heads.tuned import Choices, TunedHead
from fsljax.models.task import Scores, Task

_TOLERANCE, _MOST_ROUNDS = 1e-4, 1000  # Of Sinkhorn's iteration.


class PtMap(TunedHead):
    """Moves the class centres toward an assignment that gives every class equally many queries."""

    power: Choices
    sharpness: Choices
    learning_rate: Choices
    steps: int

    @property
    def is_transductive(self) -> bool:
        return True

    def __call__(self, task: Task, *, train: bool) -> Scores:
        power, sharpness, rate = map(self.chosen, ("power", "sharpness", "learning_rate"))
        # The paper's features are never negative. Others keep their sign.
        task = task.map_apart(lambda x: unit(jnp.where(x < 0, -1, 1) * (jnp.abs(x) + 1e-6) ** power))
        support = unit(task.flat_support - task.flat_support.mean(0, keepdims=True, where=task.mask.reshape(-1, 1)))
        task = task.with_items(support, unit(task.query - task.query.mean(0, keepdims=True)))
        points = jnp.vstack([support, task.query])

        def assign(centres: Float[Array, "way dim"], offsets: Array) -> tuple[Float[Array, "queries way"], Array]:
            nearness = -sharpness * squared_distances(task.query, centres)
            offsets = _balancing_offsets(nearness, offsets)
            return nearness + offsets, offsets

        def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            logits, offsets = assign(*state)
            shares = jnp.vstack([support_targets(task), nn.softmax(logits)])
            return state[0] + rate * (inner(shares.T, points.T) / shares.sum(0)[:, None] - state[0]), offsets

        start = class_means(task), jnp.zeros((1, len(task.mask)))
        return Scores(assign(*jax.lax.fori_loop(0, self.steps, step, start))[0])


def _balancing_offsets(logits: Float[Array, "queries way"], start: Float[Array, "1 way"]) -> Float[Array, "1 way"]:
    """What to add to each class's logits so that all get the same share of the queries (Sinkhorn and Knopp)."""
    chances = nn.softmax(logits + start).T + 1e-30

    def rescale(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        gains, _, rounds = state
        excess = len(gains) * gains * (chances / (gains * chances).sum(0, keepdims=True)).mean(1, keepdims=True)
        return gains / excess, jnp.abs(excess - 1).max(), rounds + 1

    first = jnp.ones_like(start.T), jnp.array(jnp.inf), jnp.array(0)
    gains, _, _ = jax.lax.while_loop(lambda state: (state[1] > _TOLERANCE) & (state[2] < _MOST_ROUNDS), rescale, first)
    return start + jnp.log(gains.T)
