"""The heads and backbones by name, each with its settings. Their files are imported only to build one."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import json
import math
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
        replaceable: a user's own head may take its name, since many have a baseline of their own.
    """

    build: Callable[[ConfigDict], Head]
    reads: tuple[str, ...] | None = ()
    settings: Mapping[str, Setting] = dataclasses.field(default_factory=dict)
    title: str = ""
    replaceable: bool = False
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
    is_transformer: bool = False
    settings: Mapping[str, Setting] = dataclasses.field(default_factory=dict)
    from_user: bool = False


def _semantic(title: str = "", **switches: Any) -> HeadEntry:
    def build(config: ConfigDict) -> Head:
        shares = {key: config.head[key] for key in ("attention_share", "mixing_share")}
        return _head_class("semantic.SemanticHead")(
            alpha=config.model.alpha, temperature=config.model.temperature, **shares, **switches
        )

    used = {
        "model.temperature": True,
        "model.alpha": switches.get("prior") == "fixed",
        "head.mixing_share": switches.get("prior") == "learned",
        "head.attention_share": switches.get("sample_attention"),
    }
    return HeadEntry(build, tuple(key for key, is_used in used.items() if is_used), title=title)


def _head_class(place: str) -> Any:
    file, name = place.split(".")
    return getattr(importlib.import_module(f"fsljax.models.heads.{file}"), name)


def _feat(config: ConfigDict) -> Head:
    return _head_class("feat.Feat")(temperature=config.model.temperature, **config.feat)


def _robust(kind: str) -> HeadEntry:
    return HeadEntry(
        lambda config: _head_class("robust.Robust")(kind, config.model.temperature), ("model.temperature",)
    )


def _plain(place: str, *, replaceable: bool = False, **settings: Setting) -> dict[str, HeadEntry]:
    """A head that is named after its file, and whose fields are its settings."""
    name = place.partition(".")[0]

    def build(config: ConfigDict) -> Head:
        return _head_class(place)(**config[name] if settings else {})

    return {name: HeadEntry(build, settings=settings, replaceable=replaceable)}


def _choice(*values: float, least: float = 0, most: float = math.inf) -> Setting:
    """Validation chooses among these. The first stands where there is no head stage."""
    return Setting(values, least=least, most=most, several=True)


def _gp(config: ConfigDict) -> Head:
    backbone = backbone_entry(config.model)
    has_vectors = bool(backbone.text_tower or config.semantics.path or config.semantics.encoder)
    return _head_class("gp.GaussianProcess")(backbone.views, config.gp.names, has_vectors)


_baseline = functools.partial(_plain, replaceable=True)
_OF_BAYES: dict[str, Any] = {
    "semantics": Setting(True),
    "neighbours": Setting(True),
    "covariances": Setting(True),
    "rounds": Setting(3, most=20),
}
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
    **_plain("matching.Matching"),
    **_plain("relation.Relation"),
    **_plain("cosine.Cosine"),
    "median": _robust("median"),
    "similarity": _robust("similarity"),
    PROCESS_HEAD: HeadEntry(_gp, settings={"names": Setting(True)}),
    **_plain("bayes.Bayes", **_OF_BAYES, cautious=Setting(True, in_format_1=False)),
    **_baseline("bayes_transductive.TransductiveBayes", **_OF_BAYES, cautious=Setting(True)),
    **_baseline("simpleshot.SimpleShot", cosine=Setting(False)),
    **_baseline("logistic.Logistic", c=_choice(1.0, 0.3, 3.0, 10.0, 30.0, least=1e-6), steps=Setting(40)),
    **_baseline(
        "finetune.Finetune", steps=Setting(200), learning_rate=_choice(1e-4, 1e-3), scale=_choice(1.0, 3.0, 10.0)
    ),
    **_baseline("ridge.Ridge", penalty=Setting(1.0, least=1e-6), scale=Setting(10.0, least=1e-6)),
    **_baseline("frn.Frn", scaled=Setting(True)),
    **_baseline("anil.Anil", steps=Setting(5), learning_rate=Setting(0.01)),
    **_baseline("bdcspn.Bdcspn", sharpness=_choice(1.0, 3.0, 10.0)),
    **_baseline(
        "laplacianshot.LaplacianShot",
        sharpness=_choice(1.0, 3.0, 10.0),
        neighbours=Setting(2, least=1, most=20),
        weight=_choice(0.7, 0.1, 0.3, 1.5),
        steps=Setting(20),
    ),
    **_baseline(
        "tim.Tim",
        steps=Setting(50),
        learning_rate=_choice(1e-4, 1e-3, 3e-3, 1e-2, 3e-2),
        scale=_choice(10.0, 5.0, 15.0),
        confidence=_choice(0.1, 0.5, 1.0),
        balance=_choice(1.0, 0.0, 0.3, 3.0, 10.0),
    ),
    **_baseline(
        "ptmap.PtMap",
        power=_choice(0.5, 1.0, least=1e-6),
        sharpness=_choice(10.0, 3.0, 5.0, 20.0),
        learning_rate=_choice(0.2, 0.05, 0.4, most=1),
        steps=Setting(10),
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
    tower = pretrained.at_revision(model, design) if design["family"] in pretrained.TEXT_TOWERS else ""
    size, resize, is_transformer = design["image_size"], design["resize"], "transformer" in design
    return BackboneEntry(build, "mean", size, resize, weights, text_tower=tower, is_transformer=is_transformer)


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
