"""Refusing a run that cannot work, or whose result would mislead, before anything is compiled or written."""

from fsljax.base.errors import InputError, listed
from fsljax.data.episodes import EpisodeShape
from fsljax.data.feeds import streams
from fsljax.data.source import loosely
from fsljax.runs.inputs import Inputs


def check_episodes(inputs: Inputs, split: str, shape: EpisodeShape) -> None:
    dataset = inputs.dataset
    counts = {found.name: len(found.classes) for found in dataset.splits}
    if dataset.source.drawn_split and counts.get(split, 0) < shape.way:
        raise InputError(
            f"the data's {sum(counts.values())} classes leave {counts.get(split, 0)} for the {split} split, "
            f"too few for {shape.way}-way episodes. Training, validation and test each need classes of their own: "
            f"give at least {3 * shape.way}. To classify images among these classes, use `fsljax predict --support`"
        )
    shape.check(split, dataset[split].classes, dataset[split].counts)


def check_for_testing(inputs: Inputs) -> None:
    config = inputs.config
    if inputs.tests_without_shots and not inputs.model.head.works_without_shots:
        raise InputError("episode.shot=0 classifies by name alone, which needs model.head=bayes or gp, with semantics")
    if not inputs.plan.on_features and config.data.image_size < 2 ** len(config.model.widths):
        raise InputError(f"data.image_size={config.data.image_size} cannot be halved by each block: raise it")
    if not config.eval.episodes_file:
        check_episodes(inputs, "test", inputs.test_shape)


def check_for_training(inputs: Inputs) -> None:
    plan, splits, feed = inputs.plan, inputs.dataset.source.splits, inputs.config.data.feed
    if plan.model.attention and not plan.head.learns_by_steps:
        raise InputError(f"the {plan.config.model.head} head is fitted on fixed features: set model.attention=none")
    if not plan.model.has_fixed_features and ("head" in plan.stages or plan.config.episode.shared_norm):
        raise InputError("asl.every_block leaves no fixed features: set head.epochs=0 and episode.shared_norm=False")
    inputs.dataset.check_disjoint()
    check_for_testing(inputs)
    if plan.stages and (absent := [name for name in ("train", "val") if name not in splits]):
        skipping = " ".join(f"--config.{stage}.epochs=0" for stage in plan.stages)
        raise InputError(f"training needs a {absent[0]} split, and the data has none: add one, or pass {skipping}")
    if "val" in splits:
        check_episodes(inputs, "val", inputs.validation_shape)
    if "pretrain" in plan.stages:
        check_episodes(inputs, "val", inputs.pretraining_validation_shape)
    if plan.trains_on_episodes:
        check_episodes(inputs, "train", inputs.train_shape)
    for stage in set(plan.stages) - {"head"}:
        streams(feed, inputs.training_images(stage).pixels.nbytes)
    streams(feed, 0)


def check_unseen(inputs: Inputs, trained_on: set[str], subject: str) -> None:
    known = set(map(loosely, trained_on))
    seen = [class_id for class_id in inputs.dataset["test"].classes if loosely(class_id) in known]
    if seen and not inputs.config.eval.allow_seen_classes:
        raise InputError(
            f"{subject} trained on the test classes {listed(seen)}: leave them out with data.split, "
            "or pass --config.eval.allow_seen_classes=True"
        )
