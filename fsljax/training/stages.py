"""The three stages: what each draws, what it minimises, and how it is validated."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
from jaxtyping import Array, Int, PRNGKeyArray

from fsljax import devices
from fsljax.data.augment import augment
from fsljax.data.episodes import Episodes, EpisodeShape, sample_episodes
from fsljax.data.feeds import Feed, make_feed
from fsljax.data.store import Split
from fsljax.evaluation.embedding import embed_split
from fsljax.evaluation.episodes import TRAIN_STREAM, Outcome, Trial
from fsljax.evaluation.intervals import estimate
from fsljax.models.few_shot import FewShotModel, PretrainingModel, Variables
from fsljax.models.heads.semantic import SemanticHead
from fsljax.problem import Problem
from fsljax.semantics.knowledge import Knowledge, make_task
from fsljax.training.step import Batch, Loss, Stage
from fsljax.weights import backbone_of, is_large, merged

VALIDATION_SEED = 0  # The same episodes for every run, so that their validation scores are paired.
_SEED_OFFSETS = {"pretrain": 1, "head": 2, "joint": 3}

Prepare = Callable[[PRNGKeyArray, Array, Array], Array]  # (key, items, aspects) to what the model takes.


def validation_trial(problem: Problem) -> Trial:
    count, feed = problem.config.validation.episodes, problem.config.data.feed
    return Trial(problem.dataset["val"], problem.knowledge["val"], problem.test_shape, count, VALIDATION_SEED, feed)


def pretraining_validation_shape(problem: Problem) -> EpisodeShape:
    return EpisodeShape(way=len(problem.dataset["val"].classes), shot=1, query=problem.config.episode.query)


def training_images(problem: Problem, stage: str) -> Split:
    crops = problem.config[stage].augment and problem.config.data.augmentation == "resized_crop"
    return problem.dataset.for_cropping("train") if crops else problem.dataset["train"]


def pretraining_stage(problem: Problem, variables: Variables) -> tuple[Stage, Variables]:
    """The stage, and the variables that it starts from: the backbone's and a new classifier's."""
    config, recipe, split = problem.config, problem.config.pretrain, training_images(problem, "pretrain")
    model = PretrainingModel(problem.model.backbone, problem.model.pooling, len(split.classes))
    count, batch_size = len(split.labels), min(recipe.batch_size, len(split.labels))
    steps, prepare = recipe.steps_per_epoch or count // batch_size, _preparation(problem, "pretrain")

    def draw(epoch: int) -> tuple[np.ndarray, Any]:
        random = np.random.RandomState([config.seed, epoch])
        order = np.concatenate([random.permutation(count) for _ in range(-(-steps * batch_size // count))])
        rows = order[: steps * batch_size].reshape(steps, batch_size).astype(np.int32)
        return rows, (split.labels[rows], _aspects(split, rows))

    def loss(variables: Variables, batch: Batch) -> Loss:
        (labels, aspects), (augment_key, dropout_key) = batch.drawn, jax.random.split(batch.key)
        images = prepare(augment_key, devices.spread(batch.take(batch.positions)), aspects)
        logits, statistics = _apply_training(model, variables, images, dropout_key, batch.step)
        targets = optax.smooth_labels(jax.nn.one_hot(labels, model.classes), recipe.label_smoothing)
        return Loss(optax.softmax_cross_entropy(logits, targets).mean(), _accuracy(logits, labels), statistics)

    nearest_mean = FewShotModel(model.backbone, SemanticHead(), model.pooling)
    shape, episodes = pretraining_validation_shape(problem), recipe.validation_episodes
    trial = Trial(problem.dataset["val"], Knowledge(), shape, episodes, VALIDATION_SEED, config.data.feed)

    def validate(variables: Variables) -> float:
        return _percent(trial.run(nearest_mean, backbone_of(variables), keep=False))

    def new_classifier(seed: Array) -> Variables:
        image = np.zeros((1, config.data.image_size, config.data.image_size, 3), np.uint8)
        return model.init(jax.random.key(seed), image, train=False)["params"]["classifier"]

    start = merged(
        backbone_of(variables), {"params": {"classifier": jax.device_get(jax.jit(new_classifier)(config.seed))}}
    )
    feed, dispatch = make_feed(split.pixels, config.data.feed), image_steps_per_dispatch(variables)
    return Stage(
        "pretrain", recipe, steps, dispatch, _seed(problem, "pretrain"), feed, draw, None, loss, validate
    ), start


def head_stage(problem: Problem, variables: Variables) -> Stage:
    """The backbone is fixed, so training and validation run on features that are computed once."""
    model, split, trial = problem.model, problem.dataset["train"], validation_trial(problem)
    feed = make_feed(embed_split(model, variables, split, keep=True), problem.config.data.feed)
    embedded = trial.embed(model, variables, keep=True)
    episode_bytes = problem.train_shape.way * problem.train_shape.images_per_class * feed.item_bytes
    dispatch = int(np.clip((128 << 20) // (episode_bytes * problem.config.episode.per_step), 1, 100))
    return _episodic_stage(problem, "head", split, feed, dispatch, lambda head: trial.score(model, head, embedded))


def joint_stage(problem: Problem, variables: Variables) -> Stage:
    split, trial = training_images(problem, "joint"), validation_trial(problem)
    feed, dispatch = make_feed(split.pixels, problem.config.data.feed), image_steps_per_dispatch(variables)
    return _episodic_stage(
        problem, "joint", split, feed, dispatch, functools.partial(trial.run, problem.model, keep=False)
    )


def _episodic_stage(
    problem: Problem, name: str, split: Split, feed: Feed, dispatch: int, test: Callable[[Variables], Outcome]
) -> Stage:
    recipe, shape, per_step = problem.config[name], problem.train_shape, problem.config.episode.per_step
    seed, per_epoch = _seed(problem, name), recipe.steps_per_epoch * per_step

    def draw(epoch: int) -> tuple[np.ndarray, Any]:
        numbers = range(epoch * per_epoch, (epoch + 1) * per_epoch)
        drawn = sample_episodes(shape, split.counts, seed, TRAIN_STREAM, numbers)
        episodes = Episodes(*(part.reshape(recipe.steps_per_epoch, per_step, -1) for part in drawn))
        return episodes.rows, (episodes, _aspects(split, episodes.rows))

    def validate(variables: Variables) -> float:
        return _percent(test(variables))

    loss = episode_loss(problem.model, shape, _preparation(problem, name) if name == "joint" else None)
    knowledge = problem.knowledge["train"]
    return Stage(name, recipe, recipe.steps_per_epoch, dispatch, seed, feed, draw, knowledge, loss, validate)


def episode_loss(
    model: FewShotModel, shape: EpisodeShape, prepare: Prepare | None
) -> Callable[[Variables, Batch], Loss]:
    """The mean loss of a step's episodes: on images with `prepare`, and on embedded items without."""

    def loss(variables: Variables, batch: Batch) -> Loss:
        alone = len(batch.positions) == 1

        def of_episode(key: PRNGKeyArray, positions: Array, drawn: tuple[Episodes, Array]) -> Loss:
            episode, aspects = drawn
            items = batch.take(positions)
            if prepare:
                key, augment_key = jax.random.split(key)
                items = prepare(augment_key, devices.spread(items) if alone else items, aspects)
            task = make_task(shape, episode, batch.context, items.__getitem__, train=True)
            method = "__call__" if prepare else "classify"
            scores, statistics = _apply_training(model, variables, task, key, batch.step, method)
            assert task.query_labels is not None
            value = model.head.loss(scores.logits, task.query_labels) + scores.extra_loss
            return Loss(value, _accuracy(scores.logits, task.query_labels), statistics)

        if alone:  # Its images spread over the devices. Several episodes spread whole, with their own batch norm.
            return of_episode(batch.key, *jax.tree.map(lambda part: part[0], (batch.positions, batch.drawn)))
        keys = jax.random.split(batch.key, len(batch.positions))
        losses = jax.vmap(of_episode)(keys, *devices.spread((batch.positions, batch.drawn)))
        return jax.tree.map(lambda values: values.mean(0), losses)

    return loss


def _apply_training(
    model: nn.Module, variables: Variables, inputs: Any, key: PRNGKeyArray, step: Array, method: str = "__call__"
) -> tuple[Any, Variables]:
    outputs, updated = model.apply(
        variables, inputs, train=True, step=step, rngs={"dropout": key}, mutable=["batch_stats"], method=method
    )
    return outputs, updated.get("batch_stats", {})


def _preparation(problem: Problem, stage: str) -> Prepare:
    if not problem.config[stage].augment:
        return lambda _key, images, _aspects: images
    return functools.partial(augment, size=problem.config.data.image_size, crop=problem.config.data.augmentation)


def _aspects(split: Split, rows: np.ndarray) -> np.ndarray:
    return np.divide(split.sizes[rows, 0], split.sizes[rows, 1], dtype=np.float32)


def _seed(problem: Problem, stage: str) -> int:
    return (4 * problem.config.seed + _SEED_OFFSETS[stage]) % (2**31 - 1)


def image_steps_per_dispatch(variables: Variables) -> int:
    """Enough to hide the cost of a dispatch, and few enough to answer a signal within seconds."""
    return 25 if not devices.on_cpu() else 2 if is_large(variables) else 20


def _accuracy(logits: Array, labels: Int[Array, " n"]) -> Array:
    return (logits.argmax(-1) == labels).mean()


def _percent(outcome: Outcome) -> float:
    return estimate(outcome.accuracies).accuracy
