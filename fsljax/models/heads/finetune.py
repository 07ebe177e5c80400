"""A cosine classifier trained on the shots: Baseline++ (Chen et al., ICLR 2019), started from the class means."""

import jax
import optax
from jaxtyping import Array, Float

from fsljax.models.heads.base import class_means, inner, support_loss, unit
from fsljax.models.heads.tuned import Choices, TunedHead
from fsljax.models.task import Scores, Task


class Finetune(TunedHead):
    """`steps` of Adam on logits that are `scale` times the cosines."""

    steps: int
    learning_rate: Choices
    scale: Choices

    def __call__(self, task: Task, *, train: bool) -> Scores:
        task, scale = self.centred_and_normalised(task), self.chosen("scale")
        optimizer = optax.adam(self.chosen("learning_rate"))

        def logits(weights: Float[Array, "way dim"], features: Float[Array, "n dim"]) -> Float[Array, "n way"]:
            return scale * inner(features, unit(weights))

        def loss(weights: Float[Array, "way dim"]) -> Float[Array, ""]:
            return support_loss(logits(weights, task.flat_support), task) + self.query_loss(logits(weights, task.query))

        def step(_: Array, state: tuple[Array, optax.OptState]) -> tuple[Array, optax.OptState]:
            weights, moments = state
            updates, moments = optimizer.update(jax.grad(loss)(weights), moments)
            return weights + updates, moments

        means = class_means(task)
        return Scores(logits(jax.lax.fori_loop(0, self.steps, step, (means, optimizer.init(means)))[0], task.query))

    def query_loss(self, logits: Float[Array, "queries way"]) -> Float[Array, ""] | float:
        return 0.0
