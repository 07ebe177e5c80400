"""A run's settings and inputs, put into the terms of training/."""

import dataclasses

from fsljax.data.augment import Augmentation
from fsljax.evaluation.embedding import embed_copies, embed_split
from fsljax.evaluation.episodes import Trial
from fsljax.models.variables import Variables
from fsljax.runs.inputs import Inputs
from fsljax.semantics.knowledge import Knowledge
from fsljax.training import episodic, pretraining
from fsljax.training.optimizers import Recipe
from fsljax.training.step import Prepare, Stage

_SEED_OFFSETS = {"pretrain": 1, "head": 2, "joint": 3}


def validation_trial(inputs: Inputs) -> Trial:
    count, feed = inputs.config.validation.episodes, inputs.config.data.feed
    return Trial.for_validation(inputs.dataset["val"], inputs.knowledge["val"], inputs.validation_shape, count, feed)


def pretraining_stage(inputs: Inputs, variables: Variables) -> tuple[Stage, Variables]:
    """The stage, and the variables that it starts from: the backbone's and a new classifier's."""
    config, shape = inputs.config, inputs.pretraining_validation_shape
    count = config.pretrain.validation_episodes
    return pretraining.make_stage(
        inputs.model,
        variables,
        inputs.training_images("pretrain"),
        Trial.for_validation(inputs.dataset["val"], Knowledge(), shape, count, config.data.feed),
        recipe_of(inputs, "pretrain"),
        prepare=_preparation(inputs, "pretrain"),
        batch_size=config.pretrain.batch_size,
        label_smoothing=config.pretrain.label_smoothing,
        order_seed=config.seed,
    )


def head_stage(inputs: Inputs, variables: Variables) -> Stage:
    model, data, recipe = inputs.model, _episodes(inputs, "head"), recipe_of(inputs, "head")
    if inputs.plan.augments_in("head"):
        copies = inputs.config.head.copies
        features = embed_copies(model, variables, data.split, _augmentation(inputs), copies, recipe.seed)
    else:
        features = embed_split(model, variables, data.split, keep=True)
    return episodic.head_stage(model, variables, features, data, recipe)


def joint_stage(inputs: Inputs, variables: Variables) -> Stage:
    config, first_step = inputs.config, 0
    if config.joint.continue_ramp:  # Weights from elsewhere count as fully pretrained.
        pretraining_steps = config.pretrain.epochs * recipe_of(inputs, "pretrain").steps_per_epoch
        first_step = inputs.model.backbone.ramp_steps if config.model.init else pretraining_steps
    return episodic.joint_stage(
        inputs.model,
        variables,
        _episodes(inputs, "joint"),
        recipe_of(inputs, "joint"),
        prepare=_preparation(inputs, "joint"),
        shared_norm=config.episode.shared_norm,
        first_step=first_step,
    )


def recipe_of(inputs: Inputs, stage: str) -> Recipe:
    config, settings = inputs.config, inputs.config[stage]
    given = {field.name: settings[field.name] for field in dataclasses.fields(Recipe) if field.name in settings}
    if not settings.steps_per_epoch:
        given["steps_per_epoch"] = max(1, len(inputs.dataset["train"].labels) // settings.batch_size)
    if stage == "head":
        given["rate_shares"] = inputs.model.head.rate_shares
    return Recipe(**given, seed=(4 * config.seed + _SEED_OFFSETS[stage]) % (2**31 - 1), feed=config.data.feed)


def _episodes(inputs: Inputs, stage: str) -> episodic.EpisodicData:
    split, knowledge, per_step = (
        inputs.training_images(stage),
        inputs.knowledge["train"],
        inputs.config.episode.per_step,
    )
    return episodic.EpisodicData(split, knowledge, inputs.train_shape, per_step, validation_trial(inputs))


def _preparation(inputs: Inputs, stage: str) -> Prepare:
    return _augmentation(inputs) if inputs.plan.augments_in(stage) else lambda _key, images, _aspects: images


def _augmentation(inputs: Inputs) -> Augmentation:
    data = inputs.config.data
    return Augmentation(data.image_size, data.augmentation, data.padding)
