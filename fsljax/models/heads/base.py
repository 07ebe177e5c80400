"""The contract of a head, and the arithmetic that heads share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from fsljax.models.task import Scores, Task


class Head(nn.Module):
    """A pure function of one episode. A query's logits must not depend on the other queries.

    Define `__call__`, and see `register_head`. The properties say what the head can do.

    >>> from fsljax.models.heads.base import class_means, squared_distances
    >>> class NearestMean(fsljax.Head):
    ...     has_weights = False
    ...
    ...     def __call__(self, task, *, train):
    ...         return fsljax.Scores(-squared_distances(task.query, class_means(task)))
    """

    @property
    def needs_semantics(self) -> bool:
        return False

    @property
    def has_weights(self) -> bool:
        """Whether the head stage has anything to learn."""
        return True

    @property
    def takes_maps(self) -> bool:
        """Whether items arrive as feature maps, and not as pooled vectors."""
        return False

    @property
    def works_without_shots(self) -> bool:
        return False

    @property
    def learns_by_steps(self) -> bool:
        return True

    @property
    def rate_shares(self) -> Mapping[str, float]:
        """For layers that need it, their share of the head stage's learning rate."""
        return {}

    @property
    def candidates(self) -> Sequence[Mapping[str, float]]:
        """Values of its `constants` that train side by side in the head stage, for validation to choose from."""
        return ({},)

    def class_terms(self, semantics: Float[Array, "classes semantic"] | None, dim: int, *, train: bool) -> Any:
        """Arrays with a row for each class, which evaluation computes once and passes as `task.class_terms`."""
        return None

    def __call__(self, task: Task, *, train: bool) -> Scores:
        raise TypeError(f"{type(self).__name__} must define __call__(self, task, *, train)")

    @nn.nowrap
    def loss(self, logits: Float[Array, "queries way"], labels: Int[Array, " queries"]) -> Float[Array, ""]:
        return cross_entropy(logits, labels)


class FittedHead(Head):
    """A head whose stage is one call, in place of gradient steps. It reads its `fitted` collection."""

    @property
    def learns_by_steps(self) -> bool:
        return False

    @nn.nowrap
    def fit(
        self, features: np.ndarray, labels: np.ndarray, semantics: np.ndarray | None, score: Callable[[dict], float]
    ) -> tuple[dict, dict[str, float]]:
        """Arrays by name, and the settings that gave them. `score` validates a candidate; labels ascend."""
        raise TypeError(f"{type(self).__name__} must define fit")


def cross_entropy(logits: Float[Array, "n classes"], labels: Int[Array, " n"]) -> Float[Array, ""]:
    return optax.softmax_cross_entropy(logits, jax.nn.one_hot(labels, logits.shape[-1])).mean()


def inner(rows: Float[Array, "n dim"], columns: Float[Array, "m dim"]) -> Float[Array, "n m"]:
    """All inner products, in full float32: accelerators would otherwise round the inputs."""
    return jnp.einsum("nd,md->nm", rows, columns, precision="highest")


def squared_distances(rows: Float[Array, "n dim"], columns: Float[Array, "m dim"]) -> Float[Array, "n m"]:
    return (rows**2).sum(-1)[:, None] - 2 * inner(rows, columns) + (columns**2).sum(-1)[None]


def unit(vectors: Float[Array, "*batch dim"]) -> Float[Array, "*batch dim"]:
    """Scales to length 1, with a finite gradient at zero."""
    return vectors * jax.lax.rsqrt(jnp.maximum((vectors**2).sum(-1, keepdims=True), 1e-24))


def equal_weights(mask: Bool[Array, "way shot"]) -> Float[Array, "way shot"]:
    return mask / jnp.maximum(mask.sum(-1, keepdims=True), 1)


def weighted_sum(
    weights: Float[Array, "way shot"], support: Float[Array, "way shot *item"]
) -> Float[Array, "way *item"]:
    return jnp.einsum("ws,ws...->w...", weights, support, precision="highest")


def class_means(task: Task) -> Float[Array, "way *item"]:
    return weighted_sum(equal_weights(task.mask), task.support)
