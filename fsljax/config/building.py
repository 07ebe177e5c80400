"""From a config to its model, and to the way that its images are prepared."""

from typing import Any

from ml_collections import ConfigDict

from fsljax.base import devices
from fsljax.base.errors import InputError
from fsljax.config.catalog import backbone_entry, head_entry
from fsljax.config.fingerprints import fingerprint
from fsljax.data.images import METHODS, Method, Resize
from fsljax.models.attention import Agam, Asl
from fsljax.models.backbones import Backbone
from fsljax.models.few_shot import FewShotModel, InterleavedModel
from fsljax.models.heads.base import Head


def build_model(config: ConfigDict) -> FewShotModel:
    settings = config.model
    for_backbone, for_head = backbone_entry(settings), head_entry(settings.head)
    backbone, head = for_backbone.build(config), for_head.build(config)
    for key, module, kind in (("backbone", backbone, Backbone), ("head", head, Head)):
        if not isinstance(module, kind):
            raise InputError(
                f"model.{key}={settings[key]} gives a {type(module).__name__}: subclass fsljax.{kind.__name__}"
            )
    options: dict[str, Any] = {
        "pooling": for_backbone.pooling if settings.pooling == "auto" else settings.pooling,
        "flip_average": settings.flip_average,
        "backbone_code": fingerprint(backbone) if for_backbone.from_user else "",
        "head_code": fingerprint(head) if for_head.from_user else "",
    }
    automatic = "bfloat16" if devices.has_bfloat16() else "float32"
    widths = {"widths": settings.widths} if settings.widths and for_backbone.has_widths else {}
    backbone = backbone.clone(dtype=automatic if settings.precision == "auto" else settings.precision, **widths)

    if settings.attention != "asl":
        return FewShotModel(backbone, head, attention=(Agam(),) if settings.attention == "agam" else (), **options)
    switches = config.asl.to_dict()
    count = len(backbone.make_blocks()) if switches.pop("every_block") else 1
    if not count:
        raise InputError(f"the backbone {settings.backbone} has no blocks to attend after: set asl.every_block=False")
    model: Any = InterleavedModel if count > 1 else FewShotModel
    return model(backbone, head, attention=tuple(Asl(**switches) for _ in range(count)), **options)


def build_resize(config: ConfigDict) -> Resize:
    own = backbone_entry(config.model)
    method = own.resize if config.data.resize == "auto" else config.data.resize
    return Resize(
        config.data.image_size or own.image_size, METHODS[method] if isinstance(method, str) else Method(**method)
    )
