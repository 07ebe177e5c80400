"""Pretraining: the backbone under a linear classifier of the training classes."""

from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import Array

from fsljax.base import devices
from fsljax.data.feeds import make_feed
from fsljax.data.store import Split
from fsljax.evaluation.episodes import Trial
from fsljax.models.few_shot import FewShotModel, PretrainingModel
from fsljax.models.heads.semantic import SemanticHead
from fsljax.models.variables import Variables, backbone_of, merged
from fsljax.training import step
from fsljax.training.optimizers import Recipe
from fsljax.training.step import Batch, Loss, Prepare, Stage, accuracy_of, apply_in_training


def make_stage(
    few_shot: FewShotModel,
    variables: Variables,
    split: Split,
    validation: Trial,
    recipe: Recipe,
    *,
    prepare: Prepare,
    batch_size: int,
    label_smoothing: float,
    order_seed: int,
) -> tuple[Stage, Variables]:
    """The stage, and the variables that it starts from. It is validated by the nearest class mean."""
    model = PretrainingModel(few_shot.backbone, few_shot.pooling, len(split.classes))
    count, steps = len(split.labels), recipe.steps_per_epoch
    batch_size = min(batch_size, count)

    def draw(epoch: int) -> tuple[np.ndarray, Any]:
        random = np.random.RandomState([order_seed, epoch])
        order = np.concatenate([random.permutation(count) for _ in range(-(-steps * batch_size // count))])
        rows = order[: steps * batch_size].reshape(steps, batch_size).astype(np.int32)
        return rows, (split.labels[rows], split.aspects(rows))

    def loss(variables: Variables, batch: Batch) -> Loss:
        (labels, aspects), (augment_key, dropout_key) = batch.drawn, jax.random.split(batch.key)
        images = prepare(augment_key, devices.spread(batch.take(batch.positions)), aspects)
        logits, statistics = apply_in_training(model, variables, images, dropout_key, batch.step)
        targets = optax.smooth_labels(jax.nn.one_hot(labels, model.classes), label_smoothing)
        return Loss(optax.softmax_cross_entropy(logits, targets).mean(), accuracy_of(logits, labels), statistics)

    nearest_mean = FewShotModel(model.backbone, SemanticHead(), model.pooling, backbone_code=few_shot.backbone_code)

    def validate(variables: Variables) -> float:
        return validation.run(nearest_mean, backbone_of(variables), keep=False).percent

    def new_classifier(seed: Array) -> Variables:
        image = np.zeros_like(validation.split.pixels[:1])
        return model.init(jax.random.key(seed), image, train=False)["params"]["classifier"]

    classifier = jax.device_get(jax.jit(new_classifier)(order_seed))
    feed, dispatch = make_feed(split.pixels, recipe.feed), step.image_steps_per_dispatch(variables)
    stage = Stage("pretrain", recipe, dispatch, feed, draw, None, loss, validate)
    return stage, merged(backbone_of(variables), {"params": {"classifier": classifier}})
