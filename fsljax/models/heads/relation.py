"""Relation networks (Sung et al., CVPR 2018)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from fsljax.models.heads.base import Head, class_means
from fsljax.models.layers import ConvNorm, dense
from fsljax.models.task import Scores, Task


class Relation(Head):
    """A small network scores each pair of a class's mean map and a query's map."""

    width: int = 64

    @property
    def takes_maps(self) -> bool:
        return True

    @nn.compact
    def __call__(self, task: Task, *, train: bool) -> Scores:
        pairs = jnp.concatenate(jnp.broadcast_arrays(class_means(task)[None], task.query[:, None]), axis=-1)
        maps = pairs.reshape(-1, *pairs.shape[2:])
        for name in ("conv1", "conv2"):
            pool = min(maps.shape[1:3]) >= 2  # Small images leave nothing to pool.
            maps = nn.relu(ConvNorm(self.width, bias=True, pool=pool, name=name)(maps, train=train))
        hidden = nn.relu(dense(maps.reshape(len(maps), -1), 8, "hidden"))
        return Scores(dense(hidden, 1, "output").reshape(pairs.shape[:2]))

    @nn.nowrap
    def loss(self, logits: Float[Array, "queries way"], labels: Int[Array, " queries"]) -> Float[Array, ""]:
        return jnp.square(nn.sigmoid(logits) - nn.one_hot(labels, logits.shape[-1])).mean()
