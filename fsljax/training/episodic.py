"""The two stages that train on episodes: the head on fixed features, and everything jointly."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from fsljax.base import devices
from fsljax.data.episodes import Episodes, EpisodeShape, sample_episodes
from fsljax.data.feeds import make_feed
from fsljax.data.store import Split
from fsljax.evaluation.episodes import TRAIN_STREAM, Trial
from fsljax.models.few_shot import FewShotModel
from fsljax.models.task import Task
from fsljax.models.variables import Variables
from fsljax.semantics.knowledge import Knowledge, make_task
from fsljax.training import step as steps
from fsljax.training.optimizers import Recipe
from fsljax.training.step import Batch, Loss, Prepare, Stage, accuracy_of, apply_in_training

Tasks = Any  # A `Task` whose arrays have a leading axis of episodes.


class EpisodicData(NamedTuple):
    split: Split
    knowledge: Knowledge
    shape: EpisodeShape
    per_step: int  # Episodes.
    validation: Trial


def head_stage(
    model: FewShotModel, variables: Variables, features: np.ndarray, data: EpisodicData, recipe: Recipe
) -> Stage:
    """The backbone is fixed, so training and validation run on features that are computed once.

    `features` may hold several copies of the split, one after another. Each drawn image then comes from a random one.
    """
    feed, images = make_feed(features, recipe.feed), len(data.split.labels)
    embedded = data.validation.embed(model, variables, keep=True)
    step_bytes = data.per_step * data.shape.way * data.shape.images_per_class * feed.item_bytes
    dispatch = int(np.clip((128 << 20) // step_bytes, 1, 100))

    def validate(head: Variables) -> float:
        return data.validation.score(model, head, embedded).percent

    def draw(epoch: int) -> tuple[np.ndarray, Any]:
        rows, drawn = _draw(data, recipe, epoch)
        copy = np.random.RandomState([recipe.seed, epoch]).randint(len(features) // images, size=rows.shape)
        return rows + images * copy.astype(rows.dtype), drawn

    loss = episode_loss(model, data.shape, None)
    return Stage("head", recipe, dispatch, feed, draw, data.knowledge, loss, validate)


def joint_stage(
    model: FewShotModel,
    variables: Variables,
    data: EpisodicData,
    recipe: Recipe,
    *,
    prepare: Prepare,
    shared_norm: bool,
    first_step: int,
) -> Stage:
    def validate(variables: Variables) -> float:
        return data.validation.run(model, variables, keep=False).percent

    feed, dispatch = make_feed(data.split.pixels, recipe.feed), steps.image_steps_per_dispatch(variables)
    loss = episode_loss(model, data.shape, prepare, shared_norm=shared_norm, first_step=first_step)
    return Stage(
        "joint", recipe, dispatch, feed, functools.partial(_draw, data, recipe), data.knowledge, loss, validate
    )


def _draw(data: EpisodicData, recipe: Recipe, epoch: int) -> tuple[np.ndarray, Any]:
    count = recipe.steps_per_epoch * data.per_step
    numbers = range(epoch * count, (epoch + 1) * count)
    drawn = sample_episodes(data.shape, data.split.counts, recipe.seed, TRAIN_STREAM, numbers)
    episodes = Episodes(*(part.reshape(recipe.steps_per_epoch, data.per_step, -1) for part in drawn))
    return episodes.rows, (episodes, data.split.aspects(episodes.rows))


def episode_loss(
    model: FewShotModel, shape: EpisodeShape, prepare: Prepare | None, *, shared_norm: bool = False, first_step: int = 0
) -> Callable[[Variables, Batch], Loss]:
    """The mean loss of a step's episodes: on images with `prepare`, and on embedded items without.

    With `shared_norm` all episodes pass the backbone together. DropBlock's ramp counts from `first_step`.
    """

    def loss(variables: Variables, batch: Batch) -> Loss:
        alone, step = len(batch.positions) == 1, first_step + batch.step

        def load(key: PRNGKeyArray, positions: Array, drawn: tuple[Episodes, Array]) -> tuple[PRNGKeyArray, Task]:
            episode, aspects = drawn
            items = batch.take(positions)
            if prepare:
                key, augment_key = jax.random.split(key)
                items = prepare(augment_key, devices.spread(items) if alone else items, aspects)
            return key, make_task(shape, episode, batch.context, items.__getitem__, train=True)

        def score(key: PRNGKeyArray, task: Task, *, embedded: bool = not prepare) -> Loss:
            method = "classify" if embedded else "__call__"
            scores, statistics = apply_in_training(model, variables, task, key, step, method)
            assert task.query_labels is not None
            value = model.head.loss(scores.logits, task.query_labels) + scores.extra_loss
            return Loss(value, accuracy_of(scores.logits, task.query_labels), statistics)

        if alone:  # Its images spread over the devices. Several episodes spread whole.
            return score(*load(batch.key, *jax.tree.map(lambda part: part[0], (batch.positions, batch.drawn))))
        keys = jax.random.split(batch.key, len(batch.positions))
        keys, tasks = jax.vmap(load)(keys, *devices.spread((batch.positions, batch.drawn)))
        if prepare and shared_norm:
            tasks, statistics = _embed_together(model, variables, tasks, batch.key, step)
            variables = {**variables, "batch_stats": statistics}
        losses = jax.vmap(functools.partial(score, embedded=shared_norm or not prepare))(keys, tasks)
        return jax.tree.map(lambda values: values.mean(0), losses)

    return loss


def _embed_together(
    model: FewShotModel, variables: Variables, tasks: Tasks, key: PRNGKeyArray, step: Array
) -> tuple[Tasks, Variables]:
    """Embeds a batch of tasks as one task with all of their classes, and parts them again."""
    joined = Task(*(part.reshape(-1, *part.shape[2:]) for part in (tasks.support, tasks.query, tasks.mask)))
    embedded, statistics = apply_in_training(model, variables, joined, key, step, "embed_task")
    support, query = (part.reshape(len(tasks.mask), -1, *part.shape[1:]) for part in (embedded.support, embedded.query))
    return tasks._replace(support=support, query=query), statistics
