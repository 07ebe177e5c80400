"""FEAT (Ye et al., CVPR 2020): the prototypes attend to one another."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fsljax.models.heads.base import Head, class_means, cross_entropy, squared_distances
from fsljax.models.layers import dense
from fsljax.models.task import Scores, Task


class SetAttention(nn.Module):
    """One single-head self-attention layer with a residual connection."""

    @nn.compact
    def __call__(self, items: Float[Array, "*sets n dim"], *, train: bool) -> Float[Array, "*sets n dim"]:
        width = items.shape[-1]
        normal = nn.initializers.normal(1 / math.sqrt(width))
        queries, keys, values = (
            dense(items, width, name, bias=False, kernel_init=normal) for name in ("query", "key", "value")
        )
        weights = nn.softmax(jnp.matmul(queries, keys.mT, precision="highest") / math.sqrt(width))
        weights = nn.Dropout(0.1, deterministic=not train, name="drop_weights")(weights)
        update = dense(jnp.matmul(weights, values, precision="highest"), width, "output", kernel_init=normal)
        update = nn.Dropout(0.5, deterministic=not train, name="drop_update")(update)
        return nn.LayerNorm(epsilon=1e-5, name="norm")(items + update)


class Feat(Head):
    """logit = −‖φ(query) − attention(class means)‖² / temperature.

    Training adds `balance` times a cross-entropy that keeps each class's items near their
    own transformed centre.
    """

    temperature: float = 64.0
    balance: float = 0.1
    balance_temperature: float = 32.0

    @nn.compact
    def __call__(self, task: Task, *, train: bool) -> Scores:
        attend = SetAttention(name="adapt")
        logits = -squared_distances(task.query, attend(class_means(task), train=train)) / self.temperature
        if not train:
            return Scores(logits)

        way, _, width = task.support.shape
        members = jnp.concatenate([task.support, task.query.reshape(way, -1, width)], axis=1)
        centres = attend(members, train=train).mean(1)
        closeness = -jax.vmap(squared_distances, (0, None))(members, centres) / self.balance_temperature
        labels = jnp.repeat(jnp.arange(way), members.shape[1])
        return Scores(logits, self.balance * cross_entropy(closeness.reshape(-1, way), labels))
