"""Logistic regression on normalised features, as in RFS (Tian et al., ECCV 2020)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fsljax.models.heads.base import inner, support_targets, unit
from fsljax.models.heads.tuned import Choices, TunedHead
from fsljax.models.task import Scores, Task

Solution = Float[Array, "shots_and_1 way"]  # Each shot's coefficients, and then the intercepts.


class Logistic(TunedHead):
    """Minimises `c` · cross-entropy + ½ ‖W‖², as scikit-learn does. W is a combination of the shots."""

    c: Choices
    steps: int

    def __call__(self, task: Task, *, train: bool) -> Scores:
        targets, present, c = support_targets(task), task.mask.reshape(-1, 1), self.chosen("c")
        task = task.map_apart(unit)
        # Centring changes only the intercepts, and parts their steps from the coefficients'.
        centre = (task.flat_support * present).sum(0, keepdims=True) / present.sum()
        support, query = (task.flat_support - centre) * present, task.query - centre
        gram = inner(support, support)
        # The softmax's curvature is at most ½ (Böhning, 1992), so Newton's step with that bound always descends.
        inverse = jnp.linalg.inv(c / 2 * gram + jnp.eye(len(gram)))

        def logits(kernel: Float[Array, "n shots"], solution: Solution) -> Float[Array, "n way"]:
            return inner(kernel, solution[:-1].T) + solution[-1:]

        def step(number: Array, last_two: tuple[Solution, Solution]) -> tuple[Solution, Solution]:
            before, now = last_two
            ahead = now + number / (number + 3) * (now - before)  # Nesterov's momentum.
            errors = (nn.softmax(logits(gram, ahead)) - targets) * present
            bias = errors.sum(0, keepdims=True) / present.sum()
            return now, ahead - jnp.vstack([inner(inverse, (c * (errors - bias * present) + ahead[:-1]).T), 2 * bias])

        zeros = jnp.zeros((len(targets) + 1, len(task.mask)))
        return Scores(logits(inner(query, support), jax.lax.fori_loop(0, self.steps, step, (zeros, zeros))[1]))
