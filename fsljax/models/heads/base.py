"""The contract of a head, and the arithmetic that heads share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from fsljax.base.errors import InputError
from fsljax.models.task import Scores, Task


class Head(nn.Module):
    """A pure function of one episode. Unless it `is_transductive`, no query's logits may depend on another query.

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
    def is_transductive(self) -> bool:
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

    @property
    def serves_every_shot(self) -> bool:
        """Whether `score` mixes 1-shot, 5-shot and noisy episodes. Otherwise they are like the run's test."""
        return False

    @nn.nowrap
    def check_width(self, task: Task, fitted_on: int) -> None:
        if (width := task.query.shape[-1]) != fitted_on:
            raise InputError(
                f"the head was fitted on features of width {fitted_on}, not {width}: give those of the same backbone"
            )


def learned_factor(head: Head, name: str) -> Float[Array, ""]:
    """A positive number that starts at 1, for use inside a compact method."""
    return jnp.exp(head.param(f"log_{name}", nn.initializers.zeros, ()))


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


def cosines(rows: Float[Array, "n dim"], columns: Float[Array, "m dim"]) -> Float[Array, "n m"]:
    return inner(unit(rows), unit(columns))


def ridge_coefficients(
    inputs: Float[Array, "n dim"], targets: Float[Array, "n outputs"], penalty: Array
) -> Float[Array, "dim outputs"]:
    """(XᵀX + λI)⁻¹ XᵀY, or the equal Xᵀ (XXᵀ + λI)⁻¹ Y where that system is the smaller."""
    count, dim = inputs.shape
    if count < dim:
        return inner(inputs.T, jnp.linalg.solve(inner(inputs, inputs) + penalty * jnp.eye(count), targets).T)
    return jnp.linalg.solve(inner(inputs.T, inputs.T) + penalty * jnp.eye(dim), inner(inputs.T, targets.T))


def support_targets(task: Task) -> Float[Array, "shots way"]:
    """The one-hot labels of `task.flat_support`. A shot that is masked has only zeros."""
    way, shot = task.mask.shape
    return jnp.eye(way).repeat(shot, axis=0) * task.mask.reshape(-1, 1)


def support_loss(logits: Float[Array, "shots way"], task: Task) -> Float[Array, ""]:
    return optax.softmax_cross_entropy(logits, support_targets(task)).sum() / task.mask.sum()


def equal_weights(mask: Bool[Array, "way shot"]) -> Float[Array, "way shot"]:
    return mask / jnp.maximum(mask.sum(-1, keepdims=True), 1)


def weighted_sum(
    weights: Float[Array, "way shot"], support: Float[Array, "way shot *item"]
) -> Float[Array, "way *item"]:
    return jnp.einsum("ws,ws...->w...", weights, support, precision="highest")


def class_means(task: Task) -> Float[Array, "way *item"]:
    return weighted_sum(equal_weights(task.mask), task.support)
