"""The weights of the hub's checkpoints, in the forms of transformers and timm, translated to ours."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (it teaches NumPy bfloat16, which some checkpoints hold)
import numpy as np
import safetensors

from fsljax.base.errors import reading
from fsljax.formats.authors import NORM_LEAVES, Flat
from fsljax.formats.pth import load_pth

_LAYER_PARTS = {
    "query": ("attention.attention.query", "attention.self.query", "attention.attn.q", "self_attn.q_proj"),
    "key": ("attention.attention.key", "attention.self.key", "attention.attn.k", "self_attn.k_proj"),
    "value": ("attention.attention.value", "attention.self.value", "attention.attn.v", "self_attn.v_proj"),
    "attended": ("attention.output.dense", "attention.attn.o", "self_attn.out_proj"),
    "norm1": ("norm1", "attention.output.LayerNorm", "attention.LayerNorm", "layernorm_before", "layer_norm1"),
    "hidden": ("mlp.fc1", "intermediate.dense", "mlp.weights_in"),
    "output": ("mlp.fc2", "output.dense", "mlp.weights_out"),
    "norm2": ("norm2", "output.LayerNorm", "layernorm_after", "layer_norm2"),
}
_OUTER_PARTS = {
    "input_norm": ("pre_layrnorm", "embeddings.LayerNorm"),  # The first is CLIP's own spelling.
    "norm": ("layernorm", "post_layernorm", "final_layer_norm"),
    "projection": ("visual_projection", "text_projection", "head"),
    "pool/attended": ("head.attention.out_proj",),
    "pool/norm2": ("head.layernorm",),
    "pool/hidden": ("head.mlp.fc1",),
    "pool/output": ("head.mlp.fc2",),
}
_WRAPPERS = re.compile(r"^(vit|dinov2|resnet|vision_model|text_model)\.")


def read_tensors(path: Path, but: str | tuple[str, ...] = ()) -> Flat:
    """As float32, by their names within the model. Those whose names start with `but` are not read."""
    if path.suffix == ".safetensors":
        with reading(path, "safetensors"), safetensors.safe_open(path, "numpy") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys() if not name.startswith(but)}  # noqa: SIM118
    else:
        tensors = {name: values for name, values in load_pth(path).items() if not name.startswith(but)}
    return {_WRAPPERS.sub("", name): values.astype(np.float32, copy=False) for name, values in tensors.items()}


def transformer_layers(tensors: Flat) -> Flat:
    """Every linear layer and layer norm, by names such as layer_0/query/kernel."""
    inner, outer = (
        {theirs: ours for ours, names in parts.items() for theirs in names} for parts in (_LAYER_PARTS, _OUTER_PARTS)
    )
    layers = {}
    for name, values in tensors.items():
        theirs, _, kind = name.rpartition(".")
        match = re.fullmatch(r"encoder\.layers?\.(\d+)\.(.+)", theirs)
        ours = f"layer_{match[1]}/{inner[match[2]]}" if match and match[2] in inner else outer.get(theirs)
        if ours and kind in ("weight", "bias"):
            leaf = "bias" if kind == "bias" else "kernel" if values.ndim == 2 else "scale"
            layers[f"{ours}/{leaf}"] = values.T  # A view. Moving it to the device copies it anyway.
            if leaf == "kernel" and f"{theirs}.bias" not in tensors:
                layers[f"{ours}/bias"] = np.zeros(len(values), np.float32)
    return layers


def vision_weights(tensors: Flat, sizes: Mapping[str, Any]) -> Flat:
    weights = transformer_layers({name: values for name, values in tensors.items() if "text_projection" not in name})
    for name in weights:  # DINOv2's layer scales fold into the linear layer before them.
        if match := re.fullmatch(r"layer_(\d+)/(attended|output)/\w+", name):
            number = 1 if match[2] == "attended" else 2
            if (scale := tensors.get(f"encoder.layer.{match[1]}.layer_scale{number}.lambda1")) is not None:
                weights[name] = weights[name] * scale

    def embedding(*names: str, otherwise: Any = None) -> np.ndarray:
        found = [tensors[f"embeddings.{name}"] for name in names if f"embeddings.{name}" in tensors]
        if not found and otherwise is None:
            raise KeyError(names[0])
        return found[0] if found else otherwise

    width, grid = sizes["width"], sizes["grid"]
    kernel = embedding("patch_embeddings.projection.weight", "patch_embedding.weight")
    positions = embedding("position_embeddings", "position_embedding.weight").reshape(-1, width)
    weights |= {
        "patches/kernel": kernel.transpose(2, 3, 1, 0).reshape(-1, width),
        "patches/bias": embedding(
            "patch_embeddings.projection.bias", "patch_embedding.bias", otherwise=0 * positions[0]
        ),
        "positions": positions[-(grid**2) :].reshape(grid, grid, width),
    }
    if sizes.get("pools_by_attention"):
        weights["pool/probe"] = tensors["head.probe"].reshape(width)
        for leaf, theirs in {"kernel": "weight", "bias": "bias"}.items():
            parts = np.split(tensors[f"head.attention.in_proj_{theirs}"], 3)
            weights |= {
                f"pool/{name}/{leaf}": part.T for name, part in zip(("query", "key", "value"), parts, strict=True)
            }
    else:
        weights["class_token"] = embedding("cls_token", "class_embedding").reshape(width) + positions[0]
    return {f"params/backbone/block_0/{name}": values for name, values in weights.items()}


def resnet_weights(tensors: Flat) -> Flat:
    """The stem is block 0, and each stage a block of its own."""
    weights = {}
    for name, values in tensors.items():
        layer, _, leaf = _as_in_timm(name).rpartition(".")
        match = re.fullmatch(r"(?:layer(\d)\.(\d+)\.)?(?:(?:conv|bn)(\d)|downsample\.[01])", layer)
        if match and leaf in NORM_LEAVES:
            stage, unit, number = match.groups()
            block = f"block_{stage}/unit_{unit}" if stage else "block_0"
            ours = f"backbone/{block}/{f'conv{number}' if number else 'shortcut'}"
            if values.ndim == 4:
                weights[f"params/{ours}/kernel"] = np.ascontiguousarray(values.transpose(2, 3, 1, 0))
            else:
                weights[NORM_LEAVES[leaf].format(ours)] = values
    return weights


def _as_in_timm(name: str) -> str:
    """The name that timm has for a tensor of a ResNet of transformers."""
    pattern = r"(?:encoder\.stages\.(\d)\.layers\.(\d+)\.(?:layer\.(\d)|shortcut)|embedder\.embedder)\.(\w+)\.(\w+)"
    if not (match := re.fullmatch(pattern, name)):
        return name
    stage, unit, number, kind, leaf = match.groups()
    prefix = "conv" if kind == "convolution" else "bn"
    if stage is None:
        return f"{prefix}1.{leaf}"
    layer = f"downsample.{int(prefix == 'bn')}" if number is None else f"{prefix}{int(number) + 1}"
    return f"layer{int(stage) + 1}.{unit}.{layer}.{leaf}"
