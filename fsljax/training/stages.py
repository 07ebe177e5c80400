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
from fsljax.models.layers import DROPBLOCK_RAMP
from fsljax.models.task import Task
from fsljax.problem import Problem
from fsljax.semantics.knowledge import Knowledge, make_task
from fsljax.settings import takes_resized_crops
from fsljax.training.step import Batch, Loss, Stage
from fsljax.weights import backbone_of, is_large, merged

VALIDATION_SEED = 0  # The same episodes for every run, so that their validation scores are paired.
_SEED_OFFSETS = {"pretrain": 1, "head": 2, "joint": 3}

Prepare = Callable[[PRNGKeyArray, Array, Array], Array]  # (key, items, aspects) to what the model takes.


def validation_trial(problem: Problem) -> Trial:
    count, feed = problem.config.validation.episodes, problem.config.data.feed
    return Trial(
        problem.dataset["val"], problem.knowledge["val"], problem.validation_shape, count, VALIDATION_SEED, feed
    )


def pretraining_validation_shape(problem: Problem) -> EpisodeShape:
    return EpisodeShape(way=len(problem.dataset["val"].classes), shot=1, query=problem.config.episode.query)


def training_images(problem: Problem, stage: str) -> Split:
    if takes_resized_crops(problem.config, stage):
        return problem.dataset.for_cropping("train", problem.config.data.crop_source)
    return problem.dataset["train"]


def _pretraining_steps_per_epoch(problem: Problem) -> int:
    recipe = problem.config.pretrain
    return recipe.steps_per_epoch or max(1, len(problem.dataset["train"].labels) // recipe.batch_size)


def pretraining_stage(problem: Problem, variables: Variables) -> tuple[Stage, Variables]:
    """The stage, and the variables that it starts from: the backbone's and a new classifier's."""
    config, recipe, split = problem.config, problem.config.pretrain, training_images(problem, "pretrain")
    model = PretrainingModel(problem.model.backbone, problem.model.pooling, len(split.classes))
    count, batch_size = len(split.labels), min(recipe.batch_size, len(split.labels))
    steps, prepare = _pretraining_steps_per_epoch(problem), _preparation(problem, "pretrain")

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

    loss = episode_loss(problem.model, shape, None)
    if name == "joint":
        options = {"shared_norm": problem.config.episode.shared_norm, "first_step": _steps_before_joint(problem)}
        loss = episode_loss(problem.model, shape, _preparation(problem, name), **options)
    knowledge = problem.knowledge["train"]
    return Stage(name, recipe, recipe.steps_per_epoch, dispatch, seed, feed, draw, knowledge, loss, validate)


def _steps_before_joint(problem: Problem) -> int:
    """How far DropBlock's ramp has come. Weights from elsewhere count as fully pretrained."""
    config = problem.config
    if not config.joint.continue_ramp:
        return 0
    return DROPBLOCK_RAMP if config.model.init else config.pretrain.epochs * _pretraining_steps_per_epoch(problem)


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
            scores, statistics = _apply_training(model, variables, task, key, step, method)
            assert task.query_labels is not None
            value = model.head.loss(scores.logits, task.query_labels) + scores.extra_loss
            return Loss(value, _accuracy(scores.logits, task.query_labels), statistics)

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
    model: FewShotModel, variables: Variables, tasks: Task, key: PRNGKeyArray, step: Array
) -> tuple[Task, Variables]:
    """Embeds a batch of tasks as one task with all of their classes, and parts them again."""
    joined = Task(*(part.reshape(-1, *part.shape[2:]) for part in (tasks.support, tasks.query, tasks.mask)))
    embedded, statistics = _apply_training(model, variables, joined, key, step, "embed_task")
    support, query = (part.reshape(len(tasks.mask), -1, *part.shape[1:]) for part in (embedded.support, embedded.query))
    return tasks._replace(support=support, query=query), statistics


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
    data = problem.config.data
    return functools.partial(augment, size=data.image_size, crop=data.augmentation, padding=data.padding)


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
