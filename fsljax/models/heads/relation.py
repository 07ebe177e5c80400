"""Relation networks (Sung et al., CVPR 2018)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from fsljax.models.cpu_convolution import Maps
from fsljax.models.heads.base import Head, class_means
from fsljax.models.layers import ConvNorm, Convolved, convolve, dense, summarise
from fsljax.models.task import Scores, Task


class Relation(Head):
    """A small network scores each pair of a class's mean map and a query's map."""

    width: int = 64

    @property
    def takes_maps(self) -> bool:
        return True

    @nn.compact
    def __call__(self, task: Task, *, train: bool) -> Scores:
        means = class_means(task)

        def convolve_pairs(_pairs: Maps, kernel: Array, *, pool: bool) -> Convolved:
            """A convolution is linear, so each class and each query needs its half of the kernel only once."""
            for_means, for_queries = jnp.split(kernel, 2, axis=2)
            sums = convolve(means, for_means).maps[None] + convolve(task.query, for_queries).maps[:, None]
            return summarise(sums.reshape(-1, *sums.shape[2:]), sums.dtype, pool=pool)

        pairs = jnp.concatenate(jnp.broadcast_arrays(means[None], task.query[:, None]), axis=-1)
        maps = pairs.reshape(-1, *pairs.shape[2:])
        for name, convolution in {"conv1": convolve_pairs, "conv2": convolve}.items():
            pool = min(maps.shape[1:3]) >= 2  # Small images leave nothing to pool.
            layer = ConvNorm(self.width, bias=True, pool=pool, convolution=convolution, name=name)
            maps = nn.relu(layer(maps, train=train))
        hidden = nn.relu(dense(maps.reshape(len(maps), -1), 8, "hidden"))
        return Scores(dense(hidden, 1, "output").reshape(pairs.shape[:2]))

    @nn.nowrap
    def loss(self, logits: Float[Array, "queries way"], labels: Int[Array, " queries"]) -> Float[Array, ""]:
        return jnp.square(nn.sigmoid(logits) - nn.one_hot(labels, logits.shape[-1])).mean()
