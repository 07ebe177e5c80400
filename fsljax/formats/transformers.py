"""The weights of the hub's transformer checkpoints, translated to ours."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from fsljax.errors import reading
from fsljax.formats.authors import Flat
from fsljax.formats.hub import download

DINOV2 = "facebook/dinov2-small"

_LAYER_PARTS = {
    "query": ("attention.attention.query", "attention.self.query", "attention.attn.q"),
    "key": ("attention.attention.key", "attention.self.key", "attention.attn.k"),
    "value": ("attention.attention.value", "attention.self.value", "attention.attn.v"),
    "attended": ("attention.output.dense", "attention.attn.o"),
    "norm1": ("norm1", "attention.output.LayerNorm", "attention.LayerNorm"),
    "hidden": ("mlp.fc1", "intermediate.dense"),
    "output": ("mlp.fc2", "output.dense"),
    "norm2": ("norm2", "output.LayerNorm"),
}


def read_json(model: str, filename: str) -> Any:
    path = download(model, filename)
    with reading(path, "JSON"):
        return json.loads(path.read_bytes())


def read_tensors(path: Path) -> Flat:
    with reading(path, "safetensors"):
        return {
            name: values.astype(np.float32, copy=False) for name, values in safetensors.numpy.load_file(path).items()
        }


def encoder_layers(tensors: Flat) -> Flat:
    """By names such as layer_0/query/kernel."""
    ours = {theirs: part for part, names in _LAYER_PARTS.items() for theirs in names}
    layers = {}
    for name, values in tensors.items():
        if (match := re.fullmatch(r"encoder\.layer\.(\d+)\.(.+)\.(weight|bias)", name)) and match[2] in ours:
            leaf = "bias" if match[3] == "bias" else "kernel" if values.ndim == 2 else "scale"
            layers[f"layer_{match[1]}/{ours[match[2]]}/{leaf}"] = np.ascontiguousarray(values.T)
    return layers


def dinov2_weights() -> Flat:
    tensors = read_tensors(download(DINOV2, "model.safetensors"))
    weights = encoder_layers(tensors)
    for name in weights:  # Each layer scale folds into the linear layer before it.
        if match := re.fullmatch(r"layer_(\d+)/(attended|output)/\w+", name):
            number = 1 if match[2] == "attended" else 2
            weights[name] = weights[name] * tensors[f"encoder.layer.{match[1]}.layer_scale{number}.lambda1"]
    positions, projection = tensors["embeddings.position_embeddings"][0], "embeddings.patch_embeddings.projection"
    width = positions.shape[-1]
    weights |= {
        "patches/kernel": tensors[f"{projection}.weight"].transpose(2, 3, 1, 0).reshape(-1, width),
        "patches/bias": tensors[f"{projection}.bias"],
        "positions": positions[1:].reshape(37, 37, width),
        "class_token": tensors["embeddings.cls_token"][0, 0] + positions[0],
        "norm/scale": tensors["layernorm.weight"],
        "norm/bias": tensors["layernorm.bias"],
    }
    return {f"params/backbone/block_0/{name}": values for name, values in weights.items()}
