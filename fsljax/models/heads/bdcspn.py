"""Prototype rectification, BD-CSPN (Liu et al., ECCV 2020)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from fsljax.models.heads.base import class_means, cosines, inner, support_targets
from fsljax.models.heads.tuned import Choices, TunedHead
from fsljax.models.task import Scores, Task


class Bdcspn(TunedHead):
    """Each query joins its nearest class, and a class's members weigh by exp(`sharpness` · cosine to its mean)."""

    sharpness: Choices

    @property
    def is_transductive(self) -> bool:
        return True

    def __call__(self, task: Task, *, train: bool) -> Scores:
        task = self.centred_and_normalised(task)
        return Scores(cosines(task.query, self.rectified_prototypes(task)))

    def rectified_prototypes(self, task: Task) -> Float[Array, "way dim"]:
        support, shots = task.flat_support, task.mask.size
        shift = support.mean(0, where=task.mask.reshape(-1, 1)) - task.query.mean(0)
        points = jnp.vstack([support, task.query + shift[None]])
        likeness = cosines(points, class_means(task))
        members = jnp.vstack([support_targets(task), nn.one_hot(likeness[shots:].argmax(1), len(task.mask))])
        return inner(nn.softmax(self.chosen("sharpness") * likeness, axis=0, where=members > 0).T, points.T)
