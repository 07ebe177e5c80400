"""Weights on disk, and starting a model from earlier ones."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from flax import traverse_util

from fsljax.catalog import BACKBONES
from fsljax.errors import InputError, listed, reading
from fsljax.files import FORMAT_VERSION, check_format, write_atomically
from fsljax.formats import authors
from fsljax.formats.authors import Flat
from fsljax.formats.pth import load_pth
from fsljax.models.backbones import Backbone
from fsljax.models.few_shot import FewShotModel, Variables
from fsljax.workdirs import WEIGHTS_FILE

ALPHA = "constants/head/alpha"

_TIERED_TRAINING_CLASSES = 351


def flat(variables: Variables) -> dict[str, Any]:
    return traverse_util.flatten_dict(variables, sep="/")


def nested(weights: Mapping[str, Any]) -> Variables:
    return traverse_util.unflatten_dict(dict(weights), sep="/")


def part_of(name: str) -> str:
    """`backbone`, `head` or an attention module."""
    return name.split("/")[1] if "/" in name else name


def backbone_of(variables: Variables) -> Variables:
    return {kind: {"backbone": parts["backbone"]} for kind, parts in variables.items() if "backbone" in parts}


def without_backbone(variables: Variables) -> Variables:
    return nested({name: value for name, value in flat(variables).items() if part_of(name) != "backbone"})


def for_classifying(model: FewShotModel, variables: Variables) -> Variables:
    return variables if model.attends_inside_backbone else without_backbone(variables)


def is_large(variables: Variables) -> bool:
    """Whether the backbone is of ResNet-12's kind, and not of Conv-4's."""
    return sum(values.size for values in flat(variables["params"]["backbone"]).values()) > 1_000_000


def merged(variables: Variables, newer: Variables) -> Variables:
    return nested(flat(variables) | flat(newer))


def save_weights(path: Path, variables: Variables, **metadata: str) -> None:
    write_atomically(path, to_bytes(variables, **metadata))


def to_bytes(variables: Variables, **metadata: str) -> bytes:
    arrays = {name: np.asarray(value, order="C") for name, value in flat(variables).items()}
    return safetensors.numpy.save(arrays, {"fsljax_format": str(FORMAT_VERSION), **metadata})


def read_weights(path: Path) -> tuple[Variables, dict[str, str]]:
    """A file's variables, with half precision widened, and its metadata."""
    with reading(path, "weights of fsljax"), safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata() or {}
        if "fsljax_format" not in metadata:
            raise ValueError("another program wrote it")
        check_format(path, int(metadata["fsljax_format"]))
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    widened = {name: array.astype(np.float32) if array.dtype == np.float16 else array for name, array in arrays.items()}
    return nested(widened), metadata


def weight_files(path: Path) -> list[Path]:
    """Our own files of weights at this path."""
    return sorted(path.glob("weights*.safetensors")) if path.is_dir() else [path] * (path.suffix == ".safetensors")


def read_initial(path: Path, backbone: Backbone, channels: str = "auto", benchmark: str | None = None) -> Flat:
    """The weights of a run's folder, a folder of shards, a file of ours or a PyTorch checkpoint."""
    if not path.exists():
        raise InputError(f"model.init={path} does not exist: name a finished run, a .safetensors or a .pth file")
    if path.is_file() and path.suffix != ".safetensors":
        return _from_pytorch(load_pth(path), backbone, channels, benchmark)
    files = weight_files(path)
    if not files:
        raise InputError(f"model.init={path} holds no {WEIGHTS_FILE}: finish that run, or name one of its stages")
    return {name: value for file in files for name, value in flat(read_weights(file)[0]).items()}


def read_pretrained(name: str, backbone: Backbone) -> Flat:
    """The weights that a backbone comes with, if any."""
    download = BACKBONES[name].pretrained
    return download() | _pixel_statistics(backbone) if download else {}


def _pixel_statistics(backbone: Backbone) -> Flat:
    statistics = {"mean": backbone.pixel_mean, "std": backbone.pixel_std}
    return {f"constants/backbone/pixels/{name}": np.array(values, np.float32) for name, values in statistics.items()}


def _from_pytorch(tensors: Flat, backbone: Backbone, channels: str, benchmark: str | None) -> Flat:
    weights = authors.translate(tensors) | _pixel_statistics(backbone)
    if channels == "auto":  # FEAT, and paper 1 after it, fed tieredImageNet to the network as BGR.
        classes = authors.pretraining_classes(tensors)
        tiered = classes == _TIERED_TRAINING_CLASSES or (classes not in (64, 80) and benchmark == "tieredimagenet")
        channels = "bgr" if tiered else "rgb"
    if channels == "bgr":  # Reverse the colours in the weights, so that the model takes RGB as every other does.
        for name, values in weights.items():
            if "/pixels/" in name:
                weights[name] = values[::-1]
            elif "/block_0/" in name and values.ndim == 4 and values.shape[2] == 3:
                weights[name] = values[:, :, ::-1]
    return weights


def check_fit(weights: Flat, shapes: Variables, origin: object, *, whole: bool = False) -> None:
    """Every weight must have its place. Unless `whole`, a part after the backbone may be absent as a whole."""
    expected, parts = flat(shapes), {"backbone", *map(part_of, weights)}
    needed = [name for name in expected if whole or (part_of(name) in parts and name != ALPHA)]
    faults = {
        "missing": [name for name in needed if name not in weights],
        "not in the model": [name for name in weights if name not in expected and not name.startswith("fitted/")],
        "of another shape": [
            f"{name} {values.shape} for {expected[name].shape}"
            for name, values in weights.items()
            if name in expected and values.shape != expected[name].shape
        ],
        "not finite": [name for name, values in weights.items() if not np.isfinite(values).all()],
    }
    if any(faults.values()):
        found = "; ".join(f"{fault}: {listed(names, 3)}" for fault, names in faults.items() if names)
        mend = "Use the model and the kind of semantics that they were trained with"
        if not whole:
            mend = "Set model.backbone and model.head to match, or pass --config.model.init_parts=backbone"
        raise InputError(f"the weights in {origin} do not fit the model ({found}). {mend}")
