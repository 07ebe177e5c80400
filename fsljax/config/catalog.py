"""The heads and backbones by name, each with its settings. Their files are imported only to build one."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from ml_collections import ConfigDict

from fsljax.base.errors import InputError, listed
from fsljax.config.setting import Bears, Only, Setting
from fsljax.formats import pretrained

if TYPE_CHECKING:
    from fsljax.models.backbones import Backbone
    from fsljax.models.heads.base import Head


@dataclasses.dataclass(frozen=True)
class HeadEntry:
    """
    Attributes:
        reads: the shared settings that it uses. None, for a user's head, is any.
        settings: its own, which get a section under its name.
    """

    build: Callable[[ConfigDict], Head]
    reads: tuple[str, ...] | None = ()
    settings: Mapping[str, Setting] = dataclasses.field(default_factory=dict)
    title: str = ""
    from_user: bool = False


@dataclasses.dataclass(frozen=True)
class BackboneEntry:
    """
    Attributes:
        resize: how an image becomes its input, as `data.resize` names it or as `images.Method`'s fields.
        weights: gives its pretrained variables by flat name.
        has_widths: `model.widths` may replace its own.
        views: the widths of the models whose features it joins, if it joins any.
        text_tower: the model whose text vectors lie in the space of its features, or of their last view.
    """

    build: Callable[[ConfigDict], Backbone]
    pooling: str = "mean"
    image_size: int = 84
    resize: str | Mapping[str, Any] = "crop"
    weights: Callable[[], dict[str, Any]] | None = None
    has_widths: bool = False
    views: tuple[int, ...] = ()
    text_tower: str = ""
    settings: Mapping[str, Setting] = dataclasses.field(default_factory=dict)
    from_user: bool = False


def _semantic(title: str = "", **switches: Any) -> HeadEntry:
    def build(config: ConfigDict) -> Head:
        from fsljax.models.heads.semantic import SemanticHead

        shares = {key: config.head[key] for key in ("attention_share", "mixing_share")}
        return SemanticHead(alpha=config.model.alpha, temperature=config.model.temperature, **shares, **switches)

    used = {
        "model.temperature": True,
        "model.alpha": switches.get("prior") == "fixed",
        "head.mixing_share": switches.get("prior") == "learned",
        "head.attention_share": switches.get("sample_attention"),
    }
    return HeadEntry(build, tuple(key for key, is_used in used.items() if is_used), title=title)


def _feat(config: ConfigDict) -> Head:
    from fsljax.models.heads.feat import Feat

    return Feat(temperature=config.model.temperature, **config.feat)


def _matching(config: ConfigDict) -> Head:
    from fsljax.models.heads.matching import Matching

    return Matching()


def _cosine(config: ConfigDict) -> Head:
    from fsljax.models.heads.cosine import Cosine

    return Cosine()


def _robust(kind: Any, config: ConfigDict) -> Head:
    from fsljax.models.heads.robust import Robust

    return Robust(kind, config.model.temperature)


def _bayes(config: ConfigDict) -> Head:
    from fsljax.models.heads.bayes import Bayes

    return Bayes(**config.bayes)


def _gp(config: ConfigDict) -> Head:
    from fsljax.models.heads.gp import GaussianProcess

    backbone = backbone_entry(config.model)
    has_vectors = bool(backbone.text_tower or config.semantics.path or config.semantics.encoder)
    return GaussianProcess(backbone.views, config.gp.names, has_vectors)


def _relation(config: ConfigDict) -> Head:
    from fsljax.models.heads.relation import Relation

    return Relation()


PROCESS_HEAD = "gp"  # What a classifier has, unless it comes from a run with another.
HEADS = {
    "proto": _semantic("PN"),
    "am3": _semantic(prior="learned"),
    "sample": _semantic(sample_attention=True, prior="fixed"),
    "feature": _semantic(feature_attention=True, prior="fixed"),
    "combined": _semantic("Combined", sample_attention=True, feature_attention=True, prior="fixed"),
    "sample_only": _semantic(sample_attention=True),
    "feat": HeadEntry(
        _feat, ("model.temperature",), {"balance": Setting(0.1), "balance_temperature": Setting(32.0, least=1e-6)}
    ),
    "matching": HeadEntry(_matching),
    "relation": HeadEntry(_relation),
    "cosine": HeadEntry(_cosine),
    "median": HeadEntry(functools.partial(_robust, "median"), ("model.temperature",)),
    "similarity": HeadEntry(functools.partial(_robust, "similarity"), ("model.temperature",)),
    PROCESS_HEAD: HeadEntry(_gp, settings={"names": Setting(True)}),
    "bayes": HeadEntry(
        _bayes,
        settings={
            "semantics": Setting(True),
            "neighbours": Setting(True),
            "covariances": Setting(True),
            "rounds": Setting(3, most=20),
            "cautious": Setting(True, in_format_1=False),
        },
    ),
}


def _conv4(config: ConfigDict) -> Backbone:
    from fsljax.models.backbones import Conv4

    return Conv4()


def _resnet12(config: ConfigDict, **options: Any) -> Backbone:
    from fsljax.models.backbones import ResNet12

    return ResNet12(**options)


def _no_backbone(config: ConfigDict) -> Backbone:
    from fsljax.models.backbones import GivenFeatures

    return GivenFeatures()


def _pretrained(model: str, design: Mapping[str, Any]) -> BackboneEntry:
    def build(config: ConfigDict) -> Backbone:
        from fsljax.models.pretrained import from_design

        return from_design(design)

    weights = functools.partial(pretrained.read_backbone, model, design)
    tower = pretrained.at_revision(model, design) if design["family"] in pretrained.READ_TEXT else ""
    return BackboneEntry(build, "mean", design["image_size"], design["resize"], weights, text_tower=tower)


def _side_by_side(designs: Mapping[str, Mapping[str, Any]]) -> BackboneEntry:
    """The last model gives the preprocessing and the text tower."""
    entries = [_pretrained(model, design) for model, design in designs.items()]

    def build(config: ConfigDict) -> Backbone:
        from fsljax.models.pretrained import SideBySide

        return SideBySide(parts=tuple(entry.build(config) for entry in entries))

    def weights() -> dict[str, Any]:
        return {
            name.replace("/backbone/", f"/backbone/part_{index}/"): values
            for index, (model, design) in enumerate(designs.items())
            for name, values in pretrained.read_backbone(model, design).items()
        }

    views = tuple(design["transformer"]["width"] for design in designs.values())
    return dataclasses.replace(entries[-1], build=build, weights=weights, views=views)


NO_BACKBONE = "none"  # Where the data are features.
BACKBONES = {
    "conv4": BackboneEntry(_conv4, "max", has_widths=True),
    "resnet12": BackboneEntry(_resnet12, has_widths=True),
    "resnet12-512": BackboneEntry(
        functools.partial(_resnet12, widths=(64, 128, 256, 512), dropout=0.0), "flatten", has_widths=True
    ),
    "dinov2": _pretrained(pretrained.DINOV2_SMALL, pretrained.DINOV2_SMALL_DESIGN),
    "dinov2+siglip": _side_by_side(
        {pretrained.DINOV2_SMALL: pretrained.DINOV2_SMALL_DESIGN, pretrained.SIGLIP_BASE: pretrained.SIGLIP_BASE_DESIGN}
    ),
    NO_BACKBONE: BackboneEntry(_no_backbone),
}

_FROM_ELSEWHERE = "If it is your own, pass the --config that registers it"


def head_entry(name: str, key: str = "model.head") -> HeadEntry:
    if name not in HEADS:
        raise InputError(f"{key}={name} is unknown: choose one of {listed(HEADS, 99)}. {_FROM_ELSEWHERE}")
    return HEADS[name]


def backbone_entry(model: ConfigDict) -> BackboneEntry:
    """For a config's `model` section, once `design_of` has filled in its design."""
    return _pretrained(model.backbone, json.loads(model.design)) if model.design else BACKBONES[model.backbone]


def design_of(backbone: str) -> str:
    """What `model.design` holds: nothing for a backbone of the catalog."""
    if backbone in BACKBONES:
        return ""
    if not pretrained.could_name_a_model(backbone):
        raise InputError(
            f"model.backbone={backbone} is unknown: choose one of {listed(BACKBONES, 99)}, or a pretrained model such "
            f"as google/vit-base-patch16-224. {_FROM_ELSEWHERE}"
        )
    return json.dumps(pretrained.read_design(backbone), sort_keys=True)


def own_settings() -> dict[str, dict[str, Setting]]:
    """A section for each head and backbone that has settings. They bear on a run only if it is chosen."""
    sections = {}
    for key, bears, entries in (("head", Bears.TRAINING, HEADS), ("backbone", Bears.PRETRAINING, BACKBONES)):
        for name, entry in entries.items():
            chosen = Only(lambda run, key=key, name=name: run.config.model[key] == name, f"model.{key} is not {name}")  # type: ignore[misc]
            declare = functools.partial(dataclasses.replace, bears=bears | Bears.TRAINING | Bears.COST, only=(chosen,))
            if entry.settings:
                sections[name] = {leaf: declare(setting) for leaf, setting in entry.settings.items()}
    return sections


def method_name(head: str, attention: str) -> str:
    """What results are printed under."""
    name = HEADS[head].title or head if head in HEADS else head
    if attention == "none":
        return name
    return attention.upper() if name == HEADS["proto"].title else f"{name} + {attention.upper()}"
