"""Cosine to the class mean: the head for a general backbone, when there are no training classes."""

from fsljax.models.heads.base import Head, class_means, cosines, unit
from fsljax.models.task import Scores, Task


class Cosine(Head):
    """logit = scale · cos(φ(query), mean of the class's normalised shots)."""

    scale: float = 20.0

    @property
    def has_weights(self) -> bool:
        return False

    def __call__(self, task: Task, *, train: bool) -> Scores:
        prototypes = class_means(task._replace(support=unit(task.support)))
        return Scores(self.scale * cosines(task.query, prototypes))
