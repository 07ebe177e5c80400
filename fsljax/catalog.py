"""From names in a config to modules. Imports wait until needed, so that a mistyped name fails fast."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from ml_collections import ConfigDict

if TYPE_CHECKING:
    from fsljax.models.backbones import Backbone
    from fsljax.models.few_shot import FewShotModel
    from fsljax.models.heads.base import Head


def as_tuple(value: Any) -> tuple[Any, ...]:
    """A setting that takes one value or several."""
    return () if value == "" else value if isinstance(value, tuple) else (value,)


def _semantic(**switches: Any) -> Callable[[ConfigDict], Head]:
    def build(config: ConfigDict) -> Head:
        from fsljax.models.heads.semantic import SemanticHead

        return SemanticHead(alpha=as_tuple(config.model.alpha)[0], temperature=config.model.temperature, **switches)

    return build


def _feat(config: ConfigDict) -> Head:
    from fsljax.models.heads.feat import Feat

    return Feat(temperature=config.model.temperature, **config.feat)


def _matching(config: ConfigDict) -> Head:
    from fsljax.models.heads.matching import Matching

    return Matching()


def _cosine(config: ConfigDict) -> Head:
    from fsljax.models.heads.cosine import Cosine

    return Cosine()


def _robust(kind: Any) -> Callable[[ConfigDict], Head]:
    def build(config: ConfigDict) -> Head:
        from fsljax.models.heads.robust import Robust

        return Robust(kind, config.model.temperature)

    return build


def _bayes(config: ConfigDict) -> Head:
    from fsljax.models.heads.bayes import Bayes

    return Bayes(**config.bayes)


def _relation(config: ConfigDict) -> Head:
    from fsljax.models.heads.relation import Relation

    return Relation()


HEADS: dict[str, Callable[[ConfigDict], Head]] = {
    "proto": _semantic(),
    "am3": _semantic(prior="learned"),
    "sample": _semantic(sample_attention=True, prior="fixed"),
    "feature": _semantic(feature_attention=True, prior="fixed"),
    "combined": _semantic(sample_attention=True, feature_attention=True, prior="fixed"),
    "sample_only": _semantic(sample_attention=True),
    "feat": _feat,
    "matching": _matching,
    "relation": _relation,
    "cosine": _cosine,
    "median": _robust("median"),
    "similarity": _robust("similarity"),
    "bayes": _bayes,
}
BUILT_IN_HEADS = frozenset(HEADS)


def register_head(name: str, build: Callable[[ConfigDict], Head]) -> None:
    """Makes `model.head=name` mean `build(config)`. Call it in your config file."""
    if name in BUILT_IN_HEADS:
        raise ValueError(f"'{name}' is a built-in head: choose another name")
    HEADS[name] = build


def method_name(head: str, attention: str) -> str:
    """What results are printed under."""
    name = {"proto": "PN", "combined": "Combined"}.get(head, head)
    if attention == "none":
        return name
    return attention.upper() if head == "proto" else f"{name} + {attention.upper()}"


def _conv4(**options: Any) -> Backbone:
    from fsljax.models.backbones import Conv4

    return Conv4(**options)


def _resnet12(**options: Any) -> Backbone:
    from fsljax.models.backbones import ResNet12

    return ResNet12(**options)


def _dinov2(**options: Any) -> Backbone:
    from fsljax.models.transformer import DinoV2

    return DinoV2(**options)


def _dinov2_weights() -> dict[str, Any]:
    from fsljax.formats.transformers import dinov2_weights

    return dinov2_weights()


class BackboneEntry(NamedTuple):
    build: Callable[..., Backbone]
    pooling: str
    options: dict[str, Any]
    pretrained: Callable[[], dict[str, Any]] | None = None


BACKBONES = {
    "conv4": BackboneEntry(_conv4, "max", {}),
    "resnet12": BackboneEntry(_resnet12, "mean", {}),
    "resnet12-512": BackboneEntry(_resnet12, "flatten", {"widths": (64, 128, 256, 512), "dropout": 0.0}),
    "dinov2": BackboneEntry(_dinov2, "mean", {}, _dinov2_weights),
}


def build_model(config: ConfigDict) -> FewShotModel:
    from fsljax import devices
    from fsljax.models.attention import Agam, Asl
    from fsljax.models.few_shot import FewShotModel

    settings, entry = config.model, BACKBONES[config.model.backbone]
    automatic = "bfloat16" if devices.has_bfloat16() else "float32"
    options = {**entry.options, "dtype": automatic if settings.precision == "auto" else settings.precision}
    backbone = entry.build(**options | ({"widths": settings.widths} if settings.widths else {}))

    attention: tuple[Any, ...] = (Agam(),) if settings.attention == "agam" else ()
    if settings.attention == "asl":
        switches = config.asl.to_dict()
        count = len(backbone.make_blocks()) if switches.pop("every_block") else 1
        attention = tuple(Asl(**switches) for _ in range(count))
    pooling = entry.pooling if settings.pooling == "auto" else settings.pooling
    return FewShotModel(backbone, HEADS[settings.head](config), pooling, attention, settings.flip_average)
