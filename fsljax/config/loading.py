"""Loading, overriding and checking configs. Nothing here imports JAX."""

import ast
import copy
import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fsljax.base.errors import InputError
from fsljax.config.catalog import BACKBONES, HEADS, NO_BACKBONE, backbone_entry, design_of, head_entry
from fsljax.config.files import call_in_file
from fsljax.config.migrations import in_format_1
from fsljax.config.setting import as_tuple
from fsljax.defaults import add_missing, declared, default_config, path_keys

_SMALLEST_IMAGE = 16


def load_config(name: str | Path, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """The config of a file or a shipped experiment, with settings such as `{"episode.shot": 1}` replaced.

    >>> fsljax.load_config("mini_5shot", {"episode.way": 10}).episode.way
    10
    """
    return with_overrides(call_in_file(name, "get_config", "a table runs with `fsljax reproduce`"), overrides or {})


def flatten(config: ConfigDict | Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        is_section = isinstance(value, ConfigDict | Mapping)
        flat |= flatten(value, f"{prefix}{key}.") if is_section else {f"{prefix}{key}": value}
    return flat


def with_overrides(config: ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    """A copy with these dotted keys replaced. Text is parsed where the setting is not text."""
    config = add_missing(copy.deepcopy(config))
    known = flatten(config)
    if (
        "model.design" not in overrides
        and str(overrides.get("model.backbone", config.model.backbone)) != config.model.backbone
    ):
        config.model.design = ""  # It described the other one.
    for key, value in overrides.items():
        if key not in known:
            close = difflib.get_close_matches(key, known, n=1)
            hint = f"did you mean {close[0]}?" if close else "fsljax/defaults.py lists them all"
            raise InputError(f"there is no setting {key}: {hint}")
        *sections, leaf = key.split(".")
        section = config[".".join(sections)] if sections else config
        try:
            section[leaf] = _parsed(value, as_tuple(section.get_type(leaf)))
        except (TypeError, ValueError, SyntaxError) as error:
            example = 1 if known[key] is None else known[key]
            raise InputError(f"{key}={value} has the wrong type: give a value such as {example!r}") from error
    return config


def _parsed(value: Any, types: tuple[type, ...]) -> Any:
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, str) and not (str in types and not (tuple in types and value.startswith("("))):
        text = value.replace("\\", "\\\\")  # A backslash in a Windows path starts no escape.
        value = ast.literal_eval(text.capitalize() if text.lower() in ("true", "false") else text)
    if isinstance(value, list | tuple):
        return tuple(str(item) if isinstance(item, Path) else item for item in value)
    if value is None or (isinstance(value, bool) and bool not in types):
        raise TypeError(value)
    if types == (tuple,):
        return (value,)
    return float(value) if float in types and isinstance(value, int) else value


def resolve(config: ConfigDict, *, on_features: bool = False) -> ConfigDict:
    """A checked copy in which nothing is left to be derived."""
    config = add_missing(config.copy_and_resolve_references())
    for key, setting in declared().items():
        setting.check(key, config[key])
    model = config.model
    head_entry(model.head)
    if config.eval.baseline:
        head_entry(config.eval.baseline, "eval.baseline")
    if on_features:
        model.update(backbone=NO_BACKBONE, design="", flip_average=False)
        config.eval.grad_cam = False
        config.joint.epochs = 0 if config.head.epochs else config.joint.epochs  # Without a backbone they are one stage.
    model.design = model.design or design_of(model.backbone)
    backbone = backbone_entry(model)
    if model.widths and backbone.weights and not on_features:
        raise InputError(f"{model.backbone} is a fixed design: set model.widths=()")
    config.data.image_size = config.data.image_size or backbone.image_size
    if config.data.resize == "auto" and isinstance(backbone.resize, str):
        config.data.resize = backbone.resize
    if config.pretrain.epochs is None:
        config.pretrain.epochs = 0 if model.init or backbone.weights or on_features else config.pretrain.default_epochs
    if config.data.image_size < _SMALLEST_IMAGE:
        raise InputError(
            f"data.image_size={config.data.image_size} is out of range: it must be at least {_SMALLEST_IMAGE}"
        )
    if not config.asl.kernels or any(size % 2 != 1 for size in config.asl.kernels):
        raise InputError(f"asl.kernels={config.asl.kernels} must be odd sizes, such as (3,5)")
    _check_episodes(config.episode, config.noise.kind)
    return config


def _check_episodes(episode: ConfigDict, noise: str) -> None:
    if episode.train_way == 1:
        raise InputError("episode.train_way needs at least 2 classes, or 0 for episode.way")
    for key in ("way", "shot"):
        if 0 < (most := episode[f"most_{key}"]) < episode[key]:
            raise InputError(f"episode.most_{key}={most} is under episode.{key}={episode[key]}, which is the least")
        if most > episode[key] and noise != "none":
            raise InputError(f"label noise needs episodes of one size: set episode.most_{key}=0 or noise.kind=none")


def paths_in(config: ConfigDict) -> list[str]:
    """The values of all its settings that may name a file or a folder."""
    return [name for key in path_keys() for name in as_tuple(config[key])]


def to_record(config: ConfigDict) -> dict[str, Any]:
    """The config as plain values, with paths that hold from any working directory."""
    keywords = ("demo", "auto", "test", "glove", *BACKBONES)

    def absolute(name: str) -> str:
        path = Path(name).expanduser()
        return str(path.resolve()) if name and name not in keywords and path.exists() else name

    paths = {key: config[key] for key in path_keys()}
    paths = {key: tuple(map(absolute, v)) if isinstance(v, tuple) else absolute(v) for key, v in paths.items()}
    return with_overrides(config, paths).to_dict()


def from_record(record: Mapping[str, Any]) -> ConfigDict:
    """A stored config. Settings that were added since take the values that the run had in effect."""
    config = with_overrides(default_config(), in_format_1())
    known, stored = flatten(config), flatten(record)
    head = stored.get("model.head", "")
    if head in HEADS and HEADS[head].replaceable and HEADS[head].settings.keys() != record.get(head, {}).keys():
        raise InputError(f"this {head} head is not the built-in one: pass the --config that registers it")
    with config.unlocked():  # Settings of the user's own.
        config.update(ConfigDict({key: value for key, value in record.items() if key not in config}))
        for key in stored.keys() - known.keys():
            section, _, leaf = key.rpartition(".")
            (config[section] if section else config)[leaf] = stored[key]
    return with_overrides(config, {key: value for key, value in stored.items() if key in known})
