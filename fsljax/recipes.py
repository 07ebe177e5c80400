"""The papers' recipes, from which the shipped experiments differ by a few lines."""

from ml_collections import ConfigDict

from fsljax.defaults import default_config


def paper1(benchmark: str, shot: int) -> ConfigDict:
    """Baran and Cinbis (2022). Their script has α 0.85 at 5-shot; at 1-shot 0.5 validates better."""
    config = default_config()
    config.episode.shot = shot
    config.model.alpha = 0.5 if shot == 1 else 0.85
    if benchmark == "tieredimagenet":
        config.data.augmentation = "padded_crop"
        config.model.temperature = 16.0
        config.head.epochs = 50
        config.head.milestones = (0.8,)
    return config


def use_feat(config: ConfigDict, benchmark: str) -> None:
    """Turns a paper 1 recipe into FEAT's for ResNet-12 (Ye et al., 2020), which has no head stage."""
    one_shot, tiered = config.episode.shot == 1, benchmark == "tieredimagenet"
    config.head.epochs = 0
    config.joint.backbone_learning_rate, config.joint.learning_rate = 2e-4, 2e-3
    config.feat.balance = 0.01 if one_shot and not tiered else 0.1
    config.model.temperature = 32.0 if tiered and not one_shot else 64.0
    config.feat.balance_temperature = 64.0 if tiered or one_shot else 32.0
    if tiered and one_shot:
        config.joint.milestones = tuple(tenth / 10 for tenth in range(1, 10))


def asl(shot: int, backbone: str = "conv4") -> ConfigDict:
    """Chen et al. (2022): 60,000 episodes from scratch. It augments, as their code does and their text does not."""
    config = default_config()
    config.episode.shot = shot
    config.data.resize = "squeeze"
    config.model.update(backbone=backbone, pooling="flatten", attention="asl", head="proto", temperature=1.0)
    config.pretrain.default_epochs = config.head.epochs = 0
    config.joint.update(epochs=60, steps_per_epoch=1000, milestones=(0.25, 0.5, 0.75), decay=0.1, augment=True)
    config.joint.update(optimizer="adam", learning_rate=1e-3, backbone_learning_rate=1e-3)
    config.eval.grad_cam = True
    return config


def use_agam(config: ConfigDict) -> None:
    """Turns ASL's recipe into AGAM's (Huang et al., 2021): four episodes a step, 50,000 or 40,000 in all."""
    config.episode.per_step = 4
    config.joint.update(epochs=50 if config.episode.shot == 1 else 40, steps_per_epoch=250)
    config.joint.milestones = tuple(done / config.joint.epochs for done in range(15, config.joint.epochs, 15))
