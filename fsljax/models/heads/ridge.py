"""Ridge regression as a layer, R2D2 (Bertinetto et al., ICLR 2019)."""

import flax.linen as nn
import jax.numpy as jnp

from fsljax.models.heads.base import Head, inner, learned_factor, ridge_coefficients, support_targets
from fsljax.models.task import Scores, Task


class Ridge(Head):
    """Regresses the shots' one-hot labels on their features and a constant. `penalty` and `scale` are then learned."""

    penalty: float
    scale: float

    @nn.compact
    def __call__(self, task: Task, *, train: bool) -> Scores:
        task = task.map_apart(lambda features: jnp.pad(features, ((0, 0), (0, 1)), constant_values=1))
        support = task.flat_support * task.mask.reshape(-1, 1)
        penalty = self.penalty * learned_factor(self, "penalty") * task.mask.sum()  # Against the mean squared error.
        weights = ridge_coefficients(support, support_targets(task), penalty)
        return Scores(self.scale * learned_factor(self, "scale") * inner(task.query, weights.T))
