"""Two prototypes that resist wrong labels without any training (Liang et al., CVPR 2022)."""

from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from fsljax.models.heads.base import Head, equal_weights, squared_distances, weighted_sum
from fsljax.models.task import Scores, Task


class Robust(Head):
    """The prototype is each feature's `median`, or a mean weighted by `similarity` to the class's other shots."""

    kind: Literal["median", "similarity"]
    temperature: float = 32.0
    sharpness: float = 2.0

    @property
    def has_weights(self) -> bool:
        return False

    def __call__(self, task: Task, *, train: bool) -> Scores:
        if self.kind == "median":
            weights, prototypes = None, jnp.nanmedian(jnp.where(task.mask[..., None], task.support, jnp.nan), axis=1)
        else:
            equal = equal_weights(task.mask)
            remoteness = (jax.vmap(squared_distances)(task.support, task.support) * equal[:, None]).sum(-1)
            typical = (remoteness * equal).sum(-1, keepdims=True)  # So that the features' scale does not matter.
            weights = nn.softmax(-self.sharpness * remoteness / jnp.maximum(typical, 1e-12), where=task.mask)
            prototypes = weighted_sum(weights, task.support)
        return Scores(-squared_distances(task.query, prototypes) / self.temperature, attention=weights)
