"""Heads with nothing to train, whose settings validation chooses."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import flax.linen as nn
import numpy as np
from jaxtyping import Array, Float

from fsljax.models.heads.base import FittedHead, unit
from fsljax.models.task import Task

Choices = float | tuple[float, ...]  # Of several, the first stands until the head stage has chosen.
Settings = dict[str, float]


def coordinate_search(choices: Mapping[str, Sequence[float]], score: Callable[[Settings], float]) -> Settings:
    """Starts from the first value of each setting, tries the others in turn, and keeps what scores better."""
    settings = {name: values[0] for name, values in choices.items()}
    best = score(settings)
    for name, values in choices.items():
        for value in values[1:]:
            if (tried := score(settings | {name: value})) > best:
                best, settings[name] = tried, value
    return settings


def as_fitted(values: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """In the form that a head's `fitted` collection has."""
    return {name: np.asarray(value, np.float32) for name, value in values.items()}


class TunedHead(FittedHead):
    """Its stage takes the training images' mean, and chooses a value for each field that is a tuple."""

    @property
    def has_weights(self) -> bool:
        return False

    @nn.nowrap
    def fit(
        self, features: np.ndarray, labels: np.ndarray, semantics: np.ndarray | None, score: Callable[[dict], float]
    ) -> tuple[dict, Settings]:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        mean = features.mean(0, dtype=np.float64)

        def fitted(settings: Settings) -> dict[str, np.ndarray]:
            named = {self._stored_as(name): value for name, value in settings.items()}
            return as_fitted(named | {"training_mean": mean})

        choices = {name: values for name, values in fields.items() if isinstance(values, tuple)}
        settings = coordinate_search(choices, lambda settings: score(fitted(settings)))
        return fitted(settings), settings

    def chosen(self, name: str) -> Float[Array, ""] | float:
        values = getattr(self, name)
        return self.get_variable("fitted", self._stored_as(name), values[0]) if isinstance(values, tuple) else values

    def centred_and_normalised(self, task: Task) -> Task:
        """SimpleShot's CL2N. Without the head stage there is no mean to subtract."""
        mean = self.get_variable("fitted", "training_mean", np.zeros(task.query.shape[1], np.float32))
        self.check_width(task, len(mean))
        return task.map_apart(lambda features: unit(features - mean[None]))

    @nn.nowrap
    def _stored_as(self, name: str) -> str:
        return f"{type(self).__name__}.{name}"  # `model.init` may bring along what another head chose.
