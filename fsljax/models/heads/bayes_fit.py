"""Fits the Bayesian head to the training classes' features, and chooses its settings on validation."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fsljax.base.batching import split_by_label
from fsljax.base.errors import InputError
from fsljax.models.heads.tuned import as_fitted, coordinate_search

_MOST_WIDTH = 4096
_MOST_IMAGES = 600  # Of a class.
_BORROWED_AXES = 64
_ENOUGH_CLASSES, _ENOUGH_IMAGES = 60, 250  # Training classes, and images of each, for the choices to stand as they are.

# The search starts from the first value of each.
_CHOICES = {
    "spread_scale": (0.5, 0.35, 0.75, 1.0, 1.5),
    "scatter_shrinkage": (0.4, 0.2, 0.7),
    "spread_shrinkage": (0.6, 0.3, 0.9),
    "ridge": (1.0, 0.3, 3.0),
    "name_trust": (1.25, 0.8, 1.6),
    "neighbour_share": (0.5, 0.0, 0.3, 0.7),
    "name_sharpness": (10.0, 5.0, 20.0),
    "look_sharpness": (7.0, 3.0, 12.0),
    "borrowed_share": (0.25, 0.0, 0.5),
    "tempering": (0.4, 0.2, 0.7),
}


class Fitted(NamedTuple):
    """Along `axes`, images scatter with variance 1 around their centre, and centres with `spread` around the prior."""

    centre: Any  # [dim]
    axes: Any  # [dim, dim], by falling spread
    spread: Any  # [dim]
    means: Any  # [base, dim]: the training classes' centres
    semantic_centre: Any  # [semantic]
    names: Any  # [base, semantic], centred and of length 1
    regression: Any  # [dim, base]: from kinship to the prior mean
    precisions: Any  # [base, rank, rank]
    log_determinants: Any  # [base]
    neighbour_share: Any
    name_sharpness: Any
    look_sharpness: Any
    tempering: Any


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)


def _shrunk(covariance: np.ndarray, share: float) -> np.ndarray:
    return (1 - share) * covariance + (share * covariance.diagonal().mean() + 1e-12) * np.eye(len(covariance))


class _Statistics:
    def __init__(self, features: np.ndarray, labels: np.ndarray, semantics: np.ndarray | None) -> None:
        if features.shape[1] > _MOST_WIDTH:
            raise InputError(
                f"the bayes head takes up to {_MOST_WIDTH} features, not {features.shape[1]}: set model.pooling=mean"
            )
        classes = [_unit(rows[:_MOST_IMAGES]) for rows in split_by_label(features, labels)]
        means = np.stack([rows.mean(0, dtype=np.float64) for rows in classes])
        self.centre, self.means = means.mean(0), means - means.mean(0)
        self.deviations = [rows - rows.mean(0) for rows in classes]
        self.scatter = sum((rows.T @ rows).astype(np.float64) / len(rows) for rows in self.deviations) / len(classes)
        vectors = np.zeros((len(classes), 1)) if semantics is None else np.asarray(semantics, np.float64)
        self.semantic_centre, self.names = vectors.mean(0), _unit(vectors - vectors.mean(0))
        self.geometry = functools.lru_cache(maxsize=4)(self._geometry)

    def tempered_choices(self) -> dict[str, tuple[float, ...]]:
        """A few validation classes cannot show what a few training classes get wrong, so their numbers must."""
        classes, dim = self.means.shape
        images = sum(map(len, self.deviations))
        enough_classes, enough_each = min(1, classes / _ENOUGH_CLASSES), min(1, images / classes / _ENOUGH_IMAGES)
        shares = {
            "name_trust": enough_classes**0.5,
            "neighbour_share": enough_classes**2,
            "borrowed_share": enough_each**2,
            "tempering": min(1, images / (10 * dim)),  # A scatter from few images makes new ones seem mislabelled.
        }
        least = {"scatter_shrinkage": 4 * dim / (4 * dim + images)}
        return {
            name: tuple(dict.fromkeys(max(value * shares.get(name, 1), least.get(name, 0)) for value in values))
            for name, values in _CHOICES.items()
        }

    def _geometry(self, scatter_shrinkage: float, spread_shrinkage: float, ridge: float) -> tuple[np.ndarray, ...]:
        scales, directions = np.linalg.eigh(_shrunk(np.asarray(self.scatter), scatter_shrinkage))
        whitening = directions / np.sqrt(scales)
        inverse = np.linalg.inv(self.names @ self.names.T + (ridge or 1) * np.eye(len(self.names)))
        # How far each training class lies from what the others predict for it.
        misses = inverse @ self.means @ whitening / inverse.diagonal()[:, None]
        spread, rotation = np.linalg.eigh(_shrunk(misses.T @ misses / len(misses), spread_shrinkage))
        axes = (whitening @ rotation[:, ::-1]).T
        leading = [rows @ axes[:_BORROWED_AXES].T.astype(np.float32) for rows in self.deviations]
        shapes = np.stack([rows.T @ rows / len(rows) for rows in leading])
        return axes, spread[::-1], (inverse @ self.means @ axes.T).T, shapes - shapes.mean(0)

    def fitted(self, settings: dict[str, float]) -> dict[str, np.ndarray]:
        axes, spread, regression, shapes = self.geometry(
            *map(settings.get, ("scatter_shrinkage", "spread_shrinkage", "ridge"))
        )
        covariances = np.eye(shapes.shape[-1]) + settings["borrowed_share"] * shapes
        fitted = Fitted(
            self.centre,
            axes,
            settings["spread_scale"] * spread,
            self.means @ axes.T,
            self.semantic_centre,
            self.names,
            settings["name_trust"] * regression,
            np.linalg.inv(covariances),
            np.linalg.slogdet(covariances)[1],
            *map(settings.get, ("neighbour_share", "name_sharpness", "look_sharpness", "tempering")),
        )
        return as_fitted(fitted._asdict())


def search(
    features: np.ndarray,
    labels: np.ndarray,
    semantics: np.ndarray | None,
    score: Callable[[dict], float],
    zeroed: Sequence[str] = (),
    *,
    cautious: bool = True,
) -> tuple[dict, dict[str, float]]:
    """The fit, and the settings that score best. The `zeroed` ones stay 0."""
    statistics = _Statistics(features, labels, semantics)
    choices = statistics.tempered_choices() if cautious else _CHOICES
    settings = coordinate_search(choices | dict.fromkeys(zeroed, (0.0,)), lambda tried: score(statistics.fitted(tried)))
    return statistics.fitted(settings), settings
