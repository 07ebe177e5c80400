"""Embedding images and evaluating features, for scripts that bring their own data."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float, Shaped

from fsljax.base.errors import InputError
from fsljax.classify.encoder import Encoder, fitting_weights
from fsljax.classify.given_features import gather_features
from fsljax.classify.inputs import ImageLike, gather_images
from fsljax.config.loading import resolve, with_overrides
from fsljax.data.episodes import EpisodeShape
from fsljax.data.feeds import make_feed
from fsljax.data.images import unreadable
from fsljax.data.protocols import draw_groups
from fsljax.defaults import default_config
from fsljax.evaluation.episodes import TEST_STREAM, score_episodes
from fsljax.evaluation.intervals import Estimate, estimate
from fsljax.semantics.choice import Sources
from fsljax.semantics.vectors import as_source


def embed(images: ImageLike | Iterable[ImageLike], model: str | Path | None = None) -> Float[np.ndarray, "n *item"]:
    """The features of files, of the images below folders in sorted order, and of images in memory.

    `model` is the workdir of a finished run, or a pretrained backbone's name or folder. By default it is DINOv2-small.

    >>> fsljax.embed("photos").shape
    (4, 384)
    """
    names, items = gather_images(images)
    features: list[np.ndarray] = []
    if not items:
        raise InputError("found no images to embed")
    for batch in Encoder.load(model or "dinov2").embed(items):
        for position, problem in batch.problems.items():
            raise unreadable(names[position], problem)
        features += batch.features.values()
    return np.stack(features)


def evaluate_features(
    features: Float[ArrayLike, "n *item"] | str | Path,
    labels: Shaped[ArrayLike, " n"] | None = None,
    *,
    way: int = 5,
    shot: int = 5,
    query: int = 15,
    episodes: int = 10_000,
    head: str | None = None,
    model: str | Path | None = None,
    semantics: Any = None,
    seed: int = 0,
) -> Estimate:
    """The accuracy in percent over random episodes.

    Args:
        features: an array with `labels`, or a file of both.
        head: one that needs no training, at its first settings. By default, proto.
        model: in its place, the head of a finished run.
        semantics: for that head or gp: a file of class vectors, vectors by class, or an array for the sorted classes.

    >>> labels = np.arange(200) % 10
    >>> print(fsljax.evaluate_features(np.eye(10)[labels], labels, episodes=100))
    100.00 ± 0.00
    """
    if head and model:
        raise InputError("give either head or model: a run brings its own head")
    settings = {"episode.way": way, "episode.shot": shot, "episode.query": query, "eval.episodes": episodes}
    config = with_overrides(default_config(), {**settings, "eval.seed": seed, "model.head": head or "proto"})
    config = resolve(config, on_features=True)
    encoder = Encoder.load(model, for_features=True) if model else Encoder(config, {})
    if not model and encoder.model.head.has_weights:
        raise InputError(f"the {head} head has to be trained: pass a run as model, or a head such as proto or cosine")
    given = gather_features(features if isinstance(features, str | Path) else (features, labels))
    shape, counts = EpisodeShape(way, shot, query), np.bincount(given.labels).astype(np.int32)
    shape.check("given", given.classes, counts)
    knowledge = encoder.describe(given.classes, Sources(as_source(semantics, given.classes)))
    if not shot and not (
        encoder.model.head.works_without_shots if encoder.has_own_head else knowledge.semantics is not None
    ):
        raise InputError("shot=0 classifies by name alone, which needs semantics, and the gp head or a run with bayes")
    (drawn,) = draw_groups(shape, counts, seed, TEST_STREAM, episodes)
    feed = make_feed(encoder.items_of(given.features))
    with fitting_weights():
        return estimate(score_episodes(encoder.model, encoder.variables, drawn, knowledge, feed).accuracies)
