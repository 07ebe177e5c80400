"""Matching networks (Vinyals et al., NeurIPS 2016)."""

import flax.linen as nn

from fsljax.models.heads.base import Head, cosines
from fsljax.models.task import Scores, Task


class Matching(Head):
    """P(class) = the softmax over a query's cosines to all support items, summed over that class."""

    @property
    def has_weights(self) -> bool:
        return False

    def __call__(self, task: Task, *, train: bool) -> Scores:
        likeness = cosines(task.query, task.flat_support).reshape(-1, *task.mask.shape)
        return Scores(nn.logsumexp(likeness, axis=-1, where=task.mask))
