"""Adding a user's own head or backbone to the catalog."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from ml_collections import ConfigDict

from fsljax.base.errors import InputError
from fsljax.config.catalog import BACKBONES, HEADS, BackboneEntry, HeadEntry
from fsljax.config.setting import Setting
from fsljax.defaults import declared

if TYPE_CHECKING:
    from fsljax.models.backbones import Backbone
    from fsljax.models.heads.base import Head

_NOT_SETTINGS = ("name", "parent", "dtype")  # Flax's fields, and the one that model.precision sets.
_BASELINE_SETTINGS = {name: set(entry.settings) for name, entry in HEADS.items() if entry.replaceable}


def register_head(
    name: str, build: type[Head] | Callable[[ConfigDict], Head], settings: Mapping[str, Any] | None = None
) -> None:
    """Makes `model.head=name` mean this head. Call it in your config file.

    Args:
        build: a subclass of `Head`, whose fields become the settings `name.FIELD`; or a function from the config.
        settings: defaults or `Setting`s, in addition to those fields or in their place.

    >>> class Nearest(fsljax.Head):
    ...     scale: float = 10.0
    ...
    ...     def __call__(self, task, *, train):
    ...         return fsljax.Scores(self.scale * (task.query @ task.support.mT).max(-1).T)
    >>> fsljax.register_head("nearest", Nearest)
    >>> fsljax.load_config("demo", {"model.head": "nearest", "nearest.scale": 2}).nearest.scale
    2.0
    """
    builder, own = _prepare(name, build, settings, HEADS)
    HEADS[name] = HeadEntry(builder, () if isinstance(build, type) else None, own, from_user=True)


def register_backbone(
    name: str,
    build: type[Backbone] | Callable[[ConfigDict], Backbone],
    settings: Mapping[str, Any] | None = None,
    *,
    pooling: str = "mean",
    image_size: int = 84,
    resize: str = "crop",
    weights: Callable[[], Mapping[str, Any]] | None = None,
) -> None:
    """Makes `model.backbone=name` mean this backbone. `build` and `settings` are as for `register_head`.

    Args:
        pooling: what `model.pooling=auto` means for it. So too `image_size` and `resize`, for `data`.
        weights: gives its pretrained Flax variables, such as `{"params": ...}`. Then pretraining is skipped.

    >>> import flax.linen as nn
    >>> class Patches(fsljax.Backbone):
    ...     width: int = 32
    ...
    ...     @nn.compact
    ...     def __call__(self, images, *, train):
    ...         return nn.relu(nn.Conv(self.width, (4, 4), strides=4, name="patches")(images))
    >>> fsljax.register_backbone("patches", Patches)
    """
    builder, own = _prepare(name, build, settings, BACKBONES)

    def flat_weights() -> dict[str, Any]:
        from fsljax.models.variables import flat

        assert weights is not None
        return flat({kind: {"backbone": values} for kind, values in weights().items()})

    pretrained = flat_weights if weights else None
    BACKBONES[name] = BackboneEntry(builder, pooling, image_size, resize, pretrained, settings=own, from_user=True)


def _prepare(
    name: str, build: Any, settings: Mapping[str, Any] | None, entries: Mapping[str, HeadEntry | BackboneEntry]
) -> tuple[Callable[[ConfigDict], Any], dict[str, Setting]]:
    """The function that builds the module, and its settings."""
    if name in entries and not (entries[name].from_user or getattr(entries[name], "replaceable", False)):
        raise ValueError(f"'{name}' is built in: choose another name")
    is_class = isinstance(build, type)
    fields = {field.name: field.default for field in dataclasses.fields(build)} if is_class else {}
    defaults = {key: value for key, value in fields.items() if key not in _NOT_SETTINGS and _is_plain(value)}
    own = {
        key: value if isinstance(value, Setting) else Setting(value, least=-math.inf)
        for key, value in {**defaults, **(settings or {})}.items()
    }
    is_again = name in entries and entries[name].settings
    if own and not is_again and ("." in name or any(key.partition(".")[0] == name for key in declared())):
        raise ValueError(f"the settings of '{name}' cannot have a section of that name: choose another")
    if not is_class:
        return build, own

    def build_from(config: ConfigDict) -> Any:
        theirs = _BASELINE_SETTINGS.get(name, set()) - own.keys()
        if theirs and own and theirs <= set(config[name]):
            raise InputError(f"this config has the settings of the built-in {name}: register yours before you make it")
        return build(**{key: config[name][key] for key in own if key in fields})

    return build_from, own


def _is_plain(value: Any) -> bool:
    is_numbers = isinstance(value, tuple) and all(isinstance(item, int | float) for item in value)
    return is_numbers or isinstance(value, bool | int | float | str)
