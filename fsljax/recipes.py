"""The papers' recipes, from which the shipped experiments differ by a few lines."""

import functools
import math

from ml_collections import ConfigDict

from fsljax.config.setting import as_tuple
from fsljax.data.benchmarks import TITLES
from fsljax.defaults import default_config
from fsljax.tables import Column

ASL_NOTE = (
    "Published figures are from Chen et al. (2022) and Huang et al. (2021). Their code tests on class combinations "
    "in order, with each class's first images, and not on random episodes with the best weights on validation, so "
    "those figures may not be comparable with these."
)
_TENTHS = tuple(tenth / 10 for tenth in range(1, 10))


def alphas(shot: int) -> tuple[float, ...]:
    """The first stands where there is no head stage to choose: the authors' 0.85, or at 1-shot 0.5."""
    return (0.5, 0.3, 0.7, 0.85, 0.95) if shot == 1 else (0.85, 0.3, 0.5, 0.7, 0.95)


def paper1(benchmark: str, shot: int) -> ConfigDict:
    """Baran and Cinbis (2022), with α chosen on validation."""
    config = default_config()
    config.episode.shot = shot
    config.model.alpha = alphas(shot)
    if benchmark == "tieredimagenet":
        config.data.augmentation = "padded_crop"
        config.model.temperature = 16.0
        config.head.epochs = 50
        config.head.milestones = (0.8,)
    return config


def choose_alpha(config: ConfigDict, _benchmark: str) -> None:
    """Lets validation choose α, as Baran and Cinbis do. That needs the head stage."""
    if config.head.epochs:
        config.model.alpha = alphas(config.episode.shot)


def use_one_rate(config: ConfigDict, _benchmark: str) -> None:
    """The head stage as Baran and Cinbis's text has it: every layer at the full rate."""
    config.head.update(attention_share=1.0, mixing_share=1.0)


def from_scratch(config: ConfigDict, _benchmark: str) -> None:
    """Baran and Cinbis's Table 2: as many joint epochs as the head and joint stages have together."""
    config.joint.epochs += config.head.epochs
    config.joint.milestones = _TENTHS
    config.head.epochs = 0
    config.model.alpha = as_tuple(config.model.alpha)[0]


def use_feat(config: ConfigDict, benchmark: str) -> None:
    """FEAT's own recipe (Ye et al., 2020). It has no head stage, unless that is the only one left."""
    one_shot, tiered, conv4 = config.episode.shot == 1, benchmark == "tieredimagenet", config.model.backbone == "conv4"
    if conv4:
        balance, temperatures = (1.0, (64.0, 16.0)) if one_shot else (0.1, (32.0, 64.0))
    elif one_shot:
        balance, temperatures = 0.1 if tiered else 0.01, (64.0, 64.0)
    else:
        balance, temperatures = 0.1, (32.0, 64.0) if tiered else (64.0, 32.0)
    config.feat.balance, (config.model.temperature, config.feat.balance_temperature) = balance, temperatures
    for stage in (config.head, config.joint):
        stage.update(optimizer="adam" if conv4 else "sgd", learning_rate=1e-3 if conv4 else 2e-3)
        stage.weight_decay = 0.0 if conv4 else 5e-4
        if conv4 or (tiered and one_shot):
            stage.milestones = _TENTHS
    config.joint.backbone_learning_rate = config.joint.learning_rate / 10
    if config.joint.epochs:
        config.head.epochs = 0


def asl(shot: int, backbone: str = "conv4") -> ConfigDict:
    """Chen et al. (2022): 60,000 episodes from scratch. It augments, as their code does and their text does not."""
    config = default_config()
    config.episode.shot = shot
    config.data.resize = "squeeze"
    config.model.update(backbone=backbone, pooling="flatten", attention="asl", head="proto", temperature=1.0)
    config.pretrain.default_epochs = config.head.epochs = 0
    config.joint.update(epochs=60, steps_per_epoch=1000, milestones=(0.25, 0.5, 0.75), decay=0.1, augment=True)
    config.joint.update(optimizer="adam", learning_rate=1e-3, backbone_learning_rate=1e-3, clip_norm=0.0)
    config.eval.grad_cam = True
    return config


def four_episodes_a_step(config: ConfigDict, _benchmark: str) -> None:
    """As many episodes as before, in AGAM's batches: four under one batch norm."""
    config.episode.update(per_step=4, shared_norm=True)
    config.joint.steps_per_epoch = max(1, config.joint.steps_per_epoch // 4)


def use_agam(config: ConfigDict, benchmark: str) -> None:
    """AGAM's recipe (Huang et al., 2021): four episodes a step, and 50,000 or 40,000 where ASL has 60,000."""
    share = 5 / 6 if config.episode.shot == 1 else 4 / 6
    four_episodes_a_step(config, benchmark)
    config.joint.epochs = math.ceil(share * config.joint.epochs)
    config.joint.milestones = tuple(done / share for done in config.joint.milestones if done < share)


def paper1_columns(*benchmarks: str, way: int = 5, splits: tuple[str, ...] = ("test",)) -> list[Column]:
    return [
        Column(
            f"{TITLES[benchmark]} {shot}-shot" + (f" {split}" if len(splits) > 1 else ""),
            benchmark,
            paper1(benchmark, shot),
            {"episode.way": way, "episode.shot": shot},
            split,
        )
        for benchmark in benchmarks
        for shot in (1, 5)
        for split in splits
    ]


def asl_columns(benchmark: str = "cub", backbone: str = "", *, usual: str = "resnet12-512") -> list[Column]:
    """With the `usual` backbone, unless one is named. That is part of the column, and no override changes it."""
    fixed = {"model.backbone": backbone} if backbone else {}
    name = " ".join(filter(None, [TITLES[benchmark], backbone]))
    recipe = functools.partial(asl, backbone=backbone or usual)
    return [Column(f"{name} {shot}-shot", benchmark, recipe(shot), {"episode.shot": shot, **fixed}) for shot in (1, 5)]
