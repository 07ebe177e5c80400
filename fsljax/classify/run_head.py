"""A run's own head, on a support whose classes differ in size."""

import functools

import jax
import numpy as np
from jaxtyping import Array, Float

from fsljax.base.batching import in_groups
from fsljax.classify.encoder import Encoder, fitting_weights
from fsljax.classify.support import Support
from fsljax.models.few_shot import FewShotModel
from fsljax.models.task import Task
from fsljax.models.variables import Variables

_MOST_FOLDS = 50
_PAIR_BYTES_PER_BATCH = 64 << 20  # A head may pair every query with every class.
_MOST_PADDING_BYTES = 256 << 20


@functools.partial(jax.jit, static_argnums=0)
def _classify(model: FewShotModel, variables: Variables, task: Task) -> Array:
    with fitting_weights():
        return model.apply(variables, task, method="classify").logits  # type: ignore[union-attr]


class RunHead:
    def __init__(self, encoder: Encoder, support: Support) -> None:
        self._model, self._support = encoder.model, support
        self._variables = encoder.model.for_classifying(encoder.variables)
        self._item_bytes = 4 * sum(support.views)
        self._ranks = np.arange(len(support.labels)) - np.searchsorted(support.labels, support.labels)

    @property
    def is_too_uneven(self) -> bool:
        """A head takes every class padded to the size of the largest."""
        counts = self._support.counts
        padding = int(counts.max() * len(counts) - counts.sum())
        return padding > 4 * counts.sum() and padding * self._item_bytes > _MOST_PADDING_BYTES

    def logits(self, features: np.ndarray) -> Float[np.ndarray, "n way"]:
        return self._run(self._with_images, features)

    def prior(self, features: np.ndarray) -> Float[np.ndarray, "n way"]:
        """What the class vectors alone say: the logits with no shots, less their mean."""
        logits = self._run(self._without_images, features)
        xp = logits.__array_namespace__()
        logits = xp.where(xp.isfinite(logits), logits, 0)  # A user's head may not expect a class without shots.
        return logits - logits.mean(1, keepdims=True)

    def held_out(self) -> Float[np.ndarray, "n way"]:
        """Each round leaves one image of every class out (of a class with over 50, every 50th), but no only image."""
        support, task = self._support, self._with_images
        folds = np.where(support.counts[support.labels] > 1, self._ranks % _MOST_FOLDS, -1)
        logits = np.zeros((len(folds), len(support.classes)), np.float32)
        for fold in range(folds.max() + 1):
            rows, mask = folds == fold, np.array(task.mask)
            mask[support.labels[rows], self._ranks[rows]] = False
            logits[rows] = self._run(task._replace(mask=mask), support.features[rows])  # type: ignore[arg-type]
        return logits

    def _run(self, task: Task, features: np.ndarray) -> np.ndarray:
        if isinstance(features, jax.Array):  # It is being traced for export.
            return _classify(self._model, self._variables, task._replace(query=features))
        size = int(np.clip(_PAIR_BYTES_PER_BATCH // (len(task.mask) * self._item_bytes), 1, 256))
        results = [np.zeros((0, len(task.mask)), np.float32)]
        for batch in in_groups(features, size):
            results.append(np.asarray(_classify(self._model, self._variables, task._replace(query=batch))))
        return np.concatenate(results)[: len(features)]

    @functools.cached_property
    def _with_images(self) -> Task:
        return self._task(int(self._ranks.max()) + 1, slice(None))

    @functools.cached_property
    def _without_images(self) -> Task:
        return self._task(1, slice(0))

    def _task(self, shot: int, rows: slice) -> Task:
        support, shape = self._support, (len(self._support.classes), shot)
        padded, mask = np.zeros(shape + support.features.shape[1:], support.features.dtype), np.zeros(shape, bool)
        places = support.labels[rows], self._ranks[rows]
        padded[places], mask[places] = support.features[rows], True
        by_class = support.knowledge.class_attributes
        attributes = None if by_class is None else np.repeat(np.asarray(by_class)[:, None], shot, axis=1)
        with jax.ensure_compile_time_eval():  # The task is kept, and must outlive a trace.
            return Task(*jax.device_put((padded, padded[:0, 0], mask, support.knowledge.semantics, attributes)))
