"""Loading, overriding and checking configs. Nothing here imports JAX."""

import ast
import copy
import difflib
import math
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fsljax.catalog import BACKBONES, HEADS, as_tuple
from fsljax.defaults import default_config
from fsljax.errors import InputError, listed
from fsljax.migrations import IN_FORMAT_1

STAGES = ("pretrain", "head", "joint")
PATH_KEYS = (
    "data.root",
    "data.split",
    "semantics.path",
    "semantics.encoder",
    "semantics.names",
    "attributes.path",
    "model.init",
)

_CHOICES = {
    "data.resize": ("crop", "squeeze", "whole", "dinov2"),
    "data.augmentation": ("resized_crop", "padded_crop"),
    "data.feed": ("auto", "device", "tfdata"),
    "model.backbone": BACKBONES,
    "model.pooling": ("auto", "max", "mean", "flatten"),
    "model.attention": ("none", "asl", "agam"),
    "model.head": HEADS,
    "model.precision": ("auto", "float32", "bfloat16"),
    "model.init_parts": ("all", "backbone"),
    "model.init_channels": ("auto", "rgb", "bgr"),
    "noise.kind": ("none", "paper", "permuted", "symmetric", "paired", "outlier"),
    **{f"{stage}.optimizer": ("sgd", "adam") for stage in STAGES},
    **{f"{stage}.schedule": ("steps", "cosine") for stage in STAGES},
}
# Numbers that are not listed here must be at least 0.
_RANGES = {
    **dict.fromkeys(("seed", "eval.seed"), (0, 2**31 - 1)),
    **dict.fromkeys(("model.alpha", "noise.rate", "pretrain.label_smoothing"), (0, 1)),
    **dict.fromkeys([f"{stage}.milestones" for stage in STAGES], (0, 1)),
    **dict.fromkeys(("episode.query", "episode.per_step", "eval.episodes", "validation.episodes"), (1, math.inf)),
    **dict.fromkeys(("head.steps_per_epoch", "joint.steps_per_epoch", "pretrain.validation_episodes"), (1, math.inf)),
    **dict.fromkeys(("episode.way", "pretrain.batch_size"), (2, math.inf)),
    **dict.fromkeys(("model.temperature", "feat.balance_temperature"), (1e-6, math.inf)),
    "bayes.rounds": (0, 20),
    "asl.kernels": (1, 99),
    "model.widths": (4, 8192),
    "data.image_size": (16, 1024),
    "data.crop_source": (1, 8),
}


def find_experiment(name: str | Path) -> Path:
    """A config file, or a shipped experiment by name."""
    package = Path(__file__).parent
    shipped = package / "experiments" if (package / "experiments").is_dir() else package.parent / "experiments"
    path = Path(name).expanduser()
    if path.is_file():
        return path
    if path.parent in (Path(), Path("experiments")) and (shipped / f"{path.stem}.py").is_file():
        return shipped / f"{path.stem}.py"
    names = sorted(file.stem for file in shipped.glob("[a-z]*.py"))
    raise InputError(f"there is no config '{name}': give a Python file, or one of {listed(names, 99)}")


def call_in_file(name: str | Path, function: str, otherwise: str) -> Any:
    path = find_experiment(name)
    defined = runpy.run_path(str(path), run_name="fsljax_config") if path.suffix == ".py" else {}
    if function not in defined:
        raise InputError(f"{path} is not a Python file that defines {function}(): {otherwise}")
    return defined[function]()


def load_config(name: str | Path, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """The config of a file or a shipped experiment, with settings such as `{"episode.shot": 1}` replaced."""
    return with_overrides(call_in_file(name, "get_config", "a table runs with `fsljax reproduce`"), overrides or {})


def flatten(config: ConfigDict | Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        is_section = isinstance(value, ConfigDict | Mapping)
        flat |= flatten(value, f"{prefix}{key}.") if is_section else {f"{prefix}{key}": value}
    return flat


def with_overrides(config: ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    """A copy with these dotted keys replaced. Text is parsed where the setting is not text."""
    config, known = copy.deepcopy(config), flatten(config)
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


def resolve(config: ConfigDict) -> ConfigDict:
    """A checked copy in which nothing is left to be derived."""
    config = config.copy_and_resolve_references()
    settings = flatten(config)
    for key, choices in _CHOICES.items():
        if settings[key] not in choices:
            own = ". For a head of your own, pass the --config that registers it" if key == "model.head" else ""
            raise InputError(f"{key}={settings[key]} is unknown: choose one of {listed(choices, 99)}{own}")
    pretrained = BACKBONES[config.model.backbone].pretrained
    if pretrained and (config.model.widths or config.model.attention != "none"):
        raise InputError(f"{config.model.backbone} is a fixed design: leave model.widths and model.attention unset")
    if config.pretrain.epochs is None:
        config.pretrain.epochs = 0 if config.model.init or pretrained else config.pretrain.default_epochs
    if config.eval.baseline not in ("", *HEADS):
        raise InputError(f"eval.baseline={config.eval.baseline} is unknown: choose one of {listed(HEADS, 99)}")
    for key, default in flatten(default_config()).items():
        if not isinstance(default, str | bool):
            _check_numbers(key, config[key])
    if not config.episode.shot and not (config.model.head == "bayes" and config.bayes.semantics):
        raise InputError("episode.shot=0 classifies by name alone, which needs model.head=bayes with semantics")
    if config.model.head == "bayes" and config.model.attention != "none":
        raise InputError("the bayes head is fitted on fixed features: set model.attention=none")
    if config.episode.shared_norm and config.model.attention == "asl" and config.asl.every_block:
        raise InputError("asl.every_block runs the backbone for each episode: set episode.shared_norm=False")
    if not config.asl.kernels or any(size % 2 != 1 for size in config.asl.kernels):
        raise InputError(f"asl.kernels={config.asl.kernels} must be odd sizes, such as (3,5)")
    if not as_tuple(config.model.alpha) or config.episode.train_way == 1:
        raise InputError("model.alpha needs a value, and episode.train_way at least 2 classes (or 0 for episode.way)")
    return config


def _check_numbers(key: str, value: Any) -> None:
    least, most = _RANGES.get(key, (0, math.inf))
    kinds = int if key in ("asl.kernels", "model.widths") else int | float
    if not all(isinstance(item, kinds) and least <= item <= most and item < math.inf for item in as_tuple(value)):
        allowed = f"at least {least}" if most == math.inf else f"from {least} to {most}"
        raise InputError(f"{key}={value} is out of range: it must be {allowed}")


def to_record(config: ConfigDict) -> dict[str, Any]:
    """The config as plain values, with paths that hold from any working directory."""

    def absolute(name: str) -> str:
        path = Path(name).expanduser()
        return str(path.resolve()) if name and name not in ("demo", "auto", "test", "glove") and path.exists() else name

    paths = {key: config[key] for key in PATH_KEYS}
    paths = {key: tuple(map(absolute, v)) if isinstance(v, tuple) else absolute(v) for key, v in paths.items()}
    return with_overrides(config, paths).to_dict()


def from_record(record: Mapping[str, Any]) -> ConfigDict:
    """A stored config. Settings that were added since take the values that the run had in effect."""
    config = with_overrides(default_config(), IN_FORMAT_1)
    known, stored = flatten(config), flatten(record)
    with config.unlocked():  # Settings of the user's own.
        config.update(ConfigDict({key: value for key, value in record.items() if key not in config}))
        for key in stored.keys() - known.keys():
            section, _, leaf = key.rpartition(".")
            (config[section] if section else config)[leaf] = stored[key]
    return with_overrides(config, {key: value for key, value in stored.items() if key in known})
