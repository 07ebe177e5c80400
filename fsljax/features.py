"""Embedding images and evaluating features, for scripts that bring their own data."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from jaxtyping import ArrayLike, Float, Shaped

from fsljax.catalog import build_model
from fsljax.classify.encoder import Encoder
from fsljax.classify.inputs import ImageLike, gather_images
from fsljax.config import resolve, with_overrides
from fsljax.data.episodes import EpisodeShape, sample_episodes
from fsljax.data.feeds import make_feed
from fsljax.data.images import unreadable
from fsljax.defaults import default_config
from fsljax.errors import InputError
from fsljax.evaluation.episodes import TEST_STREAM, score_episodes
from fsljax.evaluation.intervals import Estimate, estimate
from fsljax.semantics.keyed import as_finite
from fsljax.semantics.knowledge import Knowledge


def embed(images: ImageLike | Iterable[ImageLike], model: str | Path | None = None) -> Float[np.ndarray, "n *item"]:
    """The features of files, of the images below folders in sorted order, and of images in memory.

    `model` is the workdir of a finished run. By default it is DINOv2-small.
    """
    names, items = gather_images(images)
    features: list[np.ndarray] = []
    if not items:
        raise InputError("found no images to embed")
    for batch in Encoder.load(model).embed(items):
        for position, problem in batch.problems.items():
            raise unreadable(names[position], problem)
        features += batch.features.values()
    return np.stack(features)


def evaluate_features(
    features: Float[ArrayLike, "n dim"],
    labels: Shaped[ArrayLike, " n"],
    *,
    way: int = 5,
    shot: int = 5,
    query: int = 15,
    episodes: int = 10_000,
    head: str = "proto",
    seed: int = 0,
) -> Estimate:
    """The accuracy in percent over random episodes, with a head that needs no training."""
    settings = {
        "episode.way": way,
        "episode.shot": shot,
        "episode.query": query,
        "eval.episodes": episodes,
        "eval.seed": seed,
    }
    model = build_model(resolve(with_overrides(default_config(), {**settings, "model.head": head})))
    if model.head.has_weights:
        raise InputError(f"the {head} head has to be trained: use run_experiment, or a head such as proto or cosine")
    table, shape = np.asarray(features), EpisodeShape(way, shot, query)
    if table.ndim != 2 or np.shape(labels) != table.shape[:1]:
        raise InputError(
            f"features of shape {table.shape} and labels of shape {np.shape(labels)} must be [n, dim] and [n]"
        )
    classes, numbers, counts = np.unique(np.asarray(labels), return_inverse=True, return_counts=True)
    shape.check("given", classes.tolist(), counts)
    table = as_finite(table, range(len(table)), "the array of features")[np.argsort(numbers, kind="stable")]
    drawn = sample_episodes(shape, counts.astype(np.int32), seed, TEST_STREAM, range(episodes))
    return estimate(score_episodes(model, {}, shape, drawn, Knowledge(), make_feed(table)).accuracies)
