"""What a config has a run do, and so which settings bear on it: its identity, and the overrides that are idle."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from ml_collections import ConfigDict

from fsljax.base.progress import log
from fsljax.config.catalog import NO_BACKBONE, backbone_entry, head_entry
from fsljax.config.loading import flatten
from fsljax.config.setting import Bears, as_tuple
from fsljax.defaults import STAGES, declared
from fsljax.models.few_shot import FewShotModel
from fsljax.models.heads.base import FittedHead, Head
from fsljax.semantics.choice import Needs, Sources

_BACKBONE_CODE = "the backbone's code"
CODE_KEYS = (_BACKBONE_CODE, "the head's code")


@dataclasses.dataclass(frozen=True)
class Plan:
    """The conditions in defaults.py are asked of this."""

    config: ConfigDict  # Resolved.
    model: FewShotModel
    only_tests: bool = False

    @property
    def head(self) -> Head:
        return self.model.head

    @property
    def on_features(self) -> bool:
        return self.config.model.backbone == NO_BACKBONE

    @property
    def stages(self) -> list[str]:
        learns_on_features = self.head.has_weights or (self.model.attention and self.model.has_fixed_features)
        possible = {
            "pretrain": not self.on_features,
            "head": learns_on_features or isinstance(self.head, FittedHead),
            # Under a fitted head a backbone that went on learning would leave the fit behind.
            "joint": self.head.learns_by_steps and (learns_on_features or not self.on_features),
        }
        return [stage for stage in STAGES if self.config[stage].epochs and possible[stage]]

    @property
    def trains_on_episodes(self) -> bool:
        return self.head.learns_by_steps and bool({"head", "joint"} & set(self.stages))

    @property
    def augments(self) -> bool:
        return not self.only_tests and any(map(self.augments_in, self.stages))

    def augments_in(self, stage: str) -> bool:
        if self.on_features:
            return False
        if stage == "head":
            return self.config.head.copies > 0 and self.head.learns_by_steps and self.model.has_fixed_features
        return self.config[stage].augment

    def takes_resized_crops(self, stage: str) -> bool:
        return self.augments_in(stage) and self.config.data.augmentation == "resized_crop"

    @property
    def needs(self) -> Needs:
        return Needs(self.head.needs_semantics, any(module.needs_attributes for module in self.model.attention))

    @property
    def sources(self) -> Sources:
        named, tower = self.config.semantics, backbone_entry(self.config.model).text_tower
        encoders = named.encoder or (tower if self.head.needs_semantics and not named.path else "")
        return Sources(as_tuple(named.path), as_tuple(encoders), named.names, self.config.attributes.path)

    def head_reads(self, key: str) -> bool:
        reads = head_entry(self.config.model.head).reads
        return reads is None or key in reads

    def idle_settings(self) -> dict[str, str]:
        """The settings that have no effect on this run, each with the reason."""
        switched_off = [f"{stage}.epochs" for stage in STAGES if not self.config[stage].epochs]  # Which is an effect.
        idle = {}
        for key, setting in declared().items():
            failed = next((condition for condition in setting.only if not condition.holds(self)), None)
            if failed and key not in switched_off:
                idle[key] = failed.otherwise
        return idle

    def identity(self, bears: Bears = Bears.TRAINING) -> dict[str, Any]:
        """The settings that decide what a run learns, or with `PRETRAINING` what that stage does."""
        known, idle, model = declared(), self.idle_settings(), self.config.model
        settings = {
            key: list(value) if isinstance(value, tuple) else value
            for key, value in flatten(self.config).items()
            # A setting that the user has added to the config may bear on anything after pretraining.
            if key not in idle and bears & (known[key].bears if key in known else Bears.TRAINING)
        }
        settings.pop("model.backbone" if model.design else "model.design", None)  # A pretrained model may move.
        for key in [f"{stage}.epochs" for stage in STAGES if bears & known[f"{stage}.epochs"].bears]:
            settings.setdefault(key, int(key.removesuffix(".epochs") in self.stages))
        code = code_of(self.model)
        return settings | {key: code[key] for key in code if bears & Bears.TRAINING or key == _BACKBONE_CODE}


def code_of(model: FewShotModel) -> dict[str, str]:
    """The fingerprints of the parts that are the user's own."""
    return {key: code for key, code in zip(CODE_KEYS, (model.backbone_code, model.head_code), strict=True) if code}


def report_idle(overridden: Iterable[str], idle: dict[str, str]) -> None:
    for key in overridden:
        if key in idle:
            log.warning(f"Warning: {key} has no effect here, because {idle[key]}.")
