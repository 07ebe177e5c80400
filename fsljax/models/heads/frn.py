"""Feature map reconstruction networks (Wertheimer et al., CVPR 2021)."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from fsljax.models.heads.base import Head, learned_factor, ridge_coefficients
from fsljax.models.task import Scores, Task


class Frn(Head):
    """A logit is minus the error with which a class's feature vectors rebuild the query's, by ridge regression.

    Attributes:
        scaled: divide the features by the root of their width, as the authors do for ResNet-12 and not for Conv-4.
    """

    scaled: bool

    @property
    def takes_maps(self) -> bool:
        return True

    @nn.compact
    def __call__(self, task: Task, *, train: bool) -> Scores:
        _, height, width, dim = task.query.shape
        task = task.map_apart(
            lambda maps: maps.reshape(len(maps), height * width, dim) / (dim**0.5 if self.scaled else 1)
        )
        support = (task.support * task.mask[..., None, None]).reshape(len(task.mask), -1, dim)
        penalties = task.mask.sum(1) * height * width / dim * learned_factor(self, "penalty") + 1e-6
        projections = jax.vmap(ridge_coefficients)(support, support, penalties)
        to_errors = learned_factor(self, "gain") * projections - jnp.eye(dim)[None]
        errors = jnp.einsum("qpd,wde->qpwe", task.query, to_errors, precision="highest")
        return Scores(-learned_factor(self, "scale") * jnp.square(errors).sum(3).mean(1))
