"""Which settings bear on a run. That decides its identity, and which overrides to report as idle."""

from collections.abc import Iterable
from typing import Any

from ml_collections import ConfigDict

from fsljax.catalog import BUILT_IN_HEADS, as_tuple
from fsljax.config import PATH_KEYS, STAGES, flatten
from fsljax.models.few_shot import FewShotModel
from fsljax.models.heads.base import FittedHead
from fsljax.progress import log
from fsljax.semantics.vectors import uses_names

# Inputs enter a run's identity by their content, and these do not change what is learned.
_NOT_IDENTITY = (
    *PATH_KEYS,
    "semantics.literal",
    "data.crop_",
    "data.feed",
    "model.init_",
    "pretrain.default_epochs",
    "eval.",
    "checkpoint_seconds",
)


def stages_to_run(config: ConfigDict, model: FewShotModel) -> list[str]:
    if isinstance(model.head, FittedHead):  # A backbone that went on learning would leave the fit behind.
        return [stage for stage in ("pretrain", "head") if config[stage].epochs]
    learns_on_features = model.head.has_weights or (model.attention and not model.attends_inside_backbone)
    return [stage for stage in STAGES if config[stage].epochs and (stage != "head" or learns_on_features)]


def trains_on_episodes(config: ConfigDict, model: FewShotModel) -> bool:
    return bool({"head", "joint"} & set(stages_to_run(config, model))) and not isinstance(model.head, FittedHead)


def takes_resized_crops(config: ConfigDict, stage: str) -> bool:
    return stage != "head" and config[stage].augment and config.data.augmentation == "resized_crop"


def uses_attributes(config: ConfigDict) -> bool:
    return config.model.attention == "agam" or (config.model.attention == "asl" and config.asl.attributes)


def idle_settings(config: ConfigDict, model: FewShotModel) -> dict[str, str]:
    """The settings that have no effect on this run, each with the reason."""
    head, name, stages = model.head, config.model.head, stages_to_run(config, model)
    own = name not in BUILT_IN_HEADS  # It may read any setting.
    augments = any(stage in stages and config[stage].augment for stage in ("pretrain", "joint"))
    paths = as_tuple(config.semantics.path)
    any_semantics = head.needs_semantics or uses_attributes(config)
    any_attributes = uses_attributes(config) or not (paths or config.semantics.encoder or config.semantics.names)
    reads_names = not paths or config.semantics.encoder or any(map(uses_names, paths))
    rules = [  # When these keys matter, the keys, and why they otherwise do not.
        (own or getattr(head, "prior", None) == "fixed", ["model.alpha"], f"the {name} head has no fixed α"),
        (own or hasattr(head, "temperature"), ["model.temperature"], f"the {name} head has no temperature"),
        (own or name == "am3", ["head.mixing_share"], "model.head is not am3"),
        (getattr(head, "sample_attention", own), ["head.attention_share"], "the head has no sample attention"),
        (own or name == "feat", ["feat."], "model.head is not feat"),
        (not head.takes_maps or "pretrain" in stages, ["model.pooling"], f"the {name} head takes whole maps"),
        (any_semantics, ["semantics.", "attributes."], f"the {name} head uses no semantics"),
        (any_attributes, ["attributes."], "model.attention uses none"),
        (
            head.needs_semantics or not config.attributes.path,
            ["semantics.path", "semantics.encoder", "semantics.names"],
            "attributes.path takes its place",
        ),
        (reads_names, ["semantics.names"], "the vectors are given"),
        (config.model.attention == "asl", ["asl."], "model.attention is not asl"),
        (config.asl.attributes, ["asl.predictor", "asl.zero_attributes"], "ASL runs without attributes"),
        (config.asl.attributes and config.asl.predictor, ["asl.loss_weight"], "ASL runs without its predictor"),
        (config.asl.spatial, ["asl.kernels"], "ASL runs without spatial attention"),
        (config.noise.kind != "none", ["noise.rate"], "noise.kind is none"),
        (config.model.init, ["model.init_"], "model.init is not set"),
        (augments, ["data.augmentation"], "no stage augments"),
        (augments and config.data.augmentation == "padded_crop", ["data.padding"], "no stage pads crops"),
        (any(takes_resized_crops(config, stage) for stage in stages), ["data.crop_source"], "no stage resizes crops"),
        (getattr(model.backbone, "dropout", 0), ["joint.continue_ramp"], "the backbone has no DropBlock"),
        ("joint" in stages and config.episode.per_step > 1, ["episode.shared_norm"], "no joint step has two episodes"),
        (not isinstance(head, FittedHead), ["head."], f"the {name} head is fitted in closed form"),
        (own or name == "bayes", ["bayes."], "model.head is not bayes"),
        (not model.attends_inside_backbone, ["model.flip_average"], "ASL attends inside the backbone"),
        (trains_on_episodes(config, model), ["episode.train_way", "episode.per_step"], "no stage trains on episodes"),
        (stages or not config.model.init, ["seed"], "nothing is trained"),
        (config.data.root.partition(":")[0] != "demo", ["data.split"], "the demo has a fixed split"),
    ]
    for stage in STAGES:
        rules.append((stage in stages, [f"{stage}."], f"the {stage} stage does not run"))
        rules.append(
            (config[stage].schedule == "steps", [f"{stage}.milestones", f"{stage}.decay"], "the schedule is cosine")
        )
    idle = {
        key: reason
        for applies, prefixes, reason in rules
        for key in flatten(config)
        if not applies and key.startswith(tuple(prefixes))
    }
    switched_off = {f"{stage}.epochs" for stage in STAGES if not config[stage].epochs}  # Which is an effect.
    return {key: reason for key, reason in idle.items() if key not in switched_off}


def training_settings(config: ConfigDict, model: FewShotModel) -> dict[str, Any]:
    """The settings that decide what a run learns."""
    idle = idle_settings(config, model)
    settings = {
        key: list(value) if isinstance(value, tuple) else value
        for key, value in flatten(config).items()
        if key not in idle and not key.startswith(_NOT_IDENTITY)
    }
    stages = stages_to_run(config, model)
    return settings | {f"{stage}.epochs": settings.get(f"{stage}.epochs", int(stage in stages)) for stage in STAGES}


def report_idle(overridden: Iterable[str], idle: dict[str, str]) -> None:
    for key in overridden:
        if key in idle:
            log.warning(f"Warning: {key} has no effect here, because {idle[key]}.")
