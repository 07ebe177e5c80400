"""MAML with almost no inner loop, ANIL (Raghu et al., ICLR 2020)."""

from collections.abc import Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from fsljax.models.heads.base import Head, inner, learned_factor, support_loss
from fsljax.models.task import Scores, Task


class Anil(Head):
    """A linear classifier takes `steps` of gradient descent on the shots, and training differentiates through them.

    It starts from zero, so that it serves any way and any order of classes. In place of a start, the rate is learned.
    """

    steps: int
    learning_rate: float

    @property
    def rate_shares(self) -> Mapping[str, float]:
        return {"log_rate": 0.01}  # The best rate is just under one that diverges, where gradients are wild.

    @nn.compact
    def __call__(self, task: Task, *, train: bool) -> Scores:
        rate, support = self.learning_rate * learned_factor(self, "rate"), task.flat_support
        # Every gradient is a combination of the shots, so their coefficients stand for the weights. 1 is the bias.
        gram = inner(support, support) + 1

        def step(_: Array, coefficients: Array) -> Array:
            return coefficients - rate * jax.grad(support_loss)(inner(gram, coefficients.T), task)

        coefficients = jax.lax.fori_loop(0, self.steps, step, jnp.zeros((len(support), len(task.mask))))
        return Scores(inner(inner(task.query, support) + 1, coefficients.T))
