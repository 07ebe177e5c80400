"""Semantics and attributes as arrays for one split, and their way into a task."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from fsljax.data.episodes import Episodes, EpisodeShape
from fsljax.data.protocols import Group
from fsljax.models.task import Task


class Knowledge(NamedTuple):
    semantics: Float[ArrayLike, "classes semantic"] | None = None
    class_attributes: Float[ArrayLike, "classes attribute"] | None = None
    image_attributes: Float[ArrayLike, "images attribute"] | None = None


def make_task(
    shape: EpisodeShape,
    episode: Episodes,
    knowledge: Knowledge,
    items_at: Callable[[slice], Array],
    *,
    train: bool,
    mask: Bool[Array, "way shot"] | None = None,
) -> Task:
    """One episode's task. `items_at` gives the items of a slice of its rows.

    A support image takes the class attributes of the label that it was given, right or wrong.
    Nothing about the queries but their items enters the task, except in training.
    """
    way, shot = shape.way, shape.shot
    in_support, in_query = slice(way * shot), slice(way * shot, None)

    def attributes(part: slice, each: int) -> Array | None:
        if knowledge.image_attributes is not None:
            return jnp.asarray(knowledge.image_attributes)[episode.rows[part]]
        if knowledge.class_attributes is not None:
            return jnp.asarray(knowledge.class_attributes)[episode.classes].repeat(each, axis=0)
        return None

    support, given = items_at(in_support), attributes(in_support, shot)
    given = None if given is None else given.reshape(way, shot, given.shape[-1])
    mask = jnp.ones((way, shot), bool) if mask is None else mask
    # Not the mean over all of a class's images: that would let the queries' attributes in.
    from_support = None if given is None else given.mean(1, where=mask[..., None])
    semantics = from_support if knowledge.semantics is None else jnp.asarray(knowledge.semantics)[episode.classes]
    task = Task(support.reshape(way, shot, *support.shape[1:]), items_at(in_query), mask, semantics, given)
    if not train:
        return task
    labels = jnp.arange(way).repeat(shape.query)
    return task._replace(query_labels=labels, query_attributes=attributes(in_query, shape.query))


def task_to_test(episode: Group, knowledge: Knowledge, items_at: Callable[[slice], Array]) -> Task:
    """The task of one episode of a group."""
    shape, drawn = EpisodeShape(*episode.mask.shape), Episodes(episode.classes, episode.rows)
    return make_task(shape, drawn, knowledge, items_at, train=False, mask=episode.mask)
