"""The Gaussian process of models/gaussian_process.py, as a head for experiments."""

import jax
import jax.numpy as jnp

from fsljax.models import gaussian_process
from fsljax.models.heads.base import Head, support_targets
from fsljax.models.task import Scores, Task


class GaussianProcess(Head):
    """It is fitted to each episode's support, and needs no training classes.

    Attributes:
        views: the widths of the models that the backbone joins, if it joins any.
        names: use class vectors, which must lie in the space of the last view.
        has_vectors: whether the config says where those come from.
    """

    views: tuple[int, ...] = ()
    names: bool = True
    has_vectors: bool = False

    @property
    def needs_semantics(self) -> bool:
        return self.names and self.has_vectors

    @property
    def works_without_shots(self) -> bool:
        return self.needs_semantics

    @property
    def has_weights(self) -> bool:
        return False

    @property
    def learns_by_steps(self) -> bool:
        return False

    def __call__(self, task: Task, *, train: bool) -> Scores:
        way, shot = task.mask.shape
        if self.is_initializing():
            return Scores(jnp.zeros((len(task.query), way)))
        views, names = self.views or task.query.shape[1:], task.semantics if self.names else None
        support, query = (gaussian_process.normalised(rows, views) for rows in (task.flat_support, task.query))
        given = support_targets(task)
        with jax.default_matmul_precision("highest"):
            if names is None:
                axes = jnp.zeros((query.shape[1], way))
            else:
                axes = gaussian_process.name_axes(names, views, beside_images=shot > 0)
            if not shot:
                return Scores(query @ axes)
            fitted = gaussian_process.fit(support, given, support @ axes, views)
            kept = (fitted.shares * given).sum(1).reshape(way, shot)
            logits = fitted.process.logits(query, query @ axes)
        return Scores(logits, attention=kept / jnp.maximum(kept.sum(1, keepdims=True), 1e-12))
