"""Pretrained backbones on the hub or in a folder: their design, from their config.json, and their weights."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fsljax.base.errors import InputError, listed
from fsljax.formats.hub import MissingFile, download, pinned, read_json

Design = dict[str, Any]  # The family, its network's sizes, and how its images are prepared. It holds no path.

_IMAGENET = {"pixel_mean": [0.485, 0.456, 0.406], "pixel_std": [0.229, 0.224, 0.225]}
_BILINEAR, _BICUBIC = 2, 3  # As Pillow numbers them.
# The families that read text, and what their config.json leaves out. SigLIP pads each text to its full length and
# reads the last position. CLIP's tokens see only earlier ones, and it reads the closing token.
TEXT_TOWERS: dict[str, dict[str, Any]] = {
    "siglip": {"layer_norm_eps": 1e-6, "hidden_act": "gelu_pytorch_tanh", "causal": False},
    "clip": {
        "hidden_size": 512,
        "intermediate_size": 2048,
        "num_attention_heads": 8,
        "layer_norm_eps": 1e-5,
        "hidden_act": "quick_gelu",
        "causal": True,
    },
}

DINOV2_SMALL = "facebook/dinov2-small"
DINOV2_SMALL_DESIGN: Design = {  # Stated here, because classifiers of format 1 hold only its name.
    "family": "dinov2",
    "transformer": {"width": 384, "depth": 12, "heads": 6, "hidden": 1536, "patch": 14, "grid": 37},
    "image_size": 224,
    "resize": "dinov2",
    **_IMAGENET,
}

SIGLIP_BASE = "google/siglip-base-patch16-224"
SIGLIP_BASE_DESIGN: Design = {
    "family": "siglip",
    "transformer": {"width": 768, "depth": 12, "heads": 12, "hidden": 3072, "patch": 16, "grid": 14}
    | {"activation": "gelu_pytorch_tanh", "pools_by_attention": True},
    "image_size": 224,
    "resize": {"margin": 1, "squeezes": True, "resample": _BICUBIC},
    "pixel_mean": [0.5] * 3,
    "pixel_std": [0.5] * 3,
}

_TIMM_RESNETS = {  # Whether its blocks are bottlenecks, and how many each stage has.
    "resnet18": (False, [2, 2, 2, 2]),
    "resnet34": (False, [3, 4, 6, 3]),
    "resnet26": (True, [2, 2, 2, 2]),
    "resnet50": (True, [3, 4, 6, 3]),
    "resnet101": (True, [3, 4, 23, 3]),
    "resnet152": (True, [3, 8, 36, 3]),
}


def could_name_a_model(name: str) -> bool:
    return "/" in name or (Path(name).expanduser() / "config.json").is_file()


def tower(config: Mapping[str, Any], **defaults: Any) -> dict[str, Any]:
    """A transformer's sizes. A config.json leaves out those that are its family's `defaults`."""
    base = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072}
    given = {**base, **defaults, **config}
    if given["hidden_act"] not in ("gelu", "gelu_pytorch_tanh", "quick_gelu"):
        raise InputError(f"the activation {given['hidden_act']} is not one that fsljax builds")
    names = {"width": "hidden_size", "depth": "num_hidden_layers", "heads": "num_attention_heads"}
    names |= {"hidden": "intermediate_size", "epsilon": "layer_norm_eps", "activation": "hidden_act"}
    return {ours: given[theirs] for ours, theirs in names.items()}


def _vision_tower(config: Mapping[str, Any], patch: int, **defaults: Any) -> dict[str, Any]:
    patch = config.get("patch_size", patch)
    return {**tower(config, **defaults), "patch": patch, "grid": config.get("image_size", 224) // patch}


def _dinov2(config: Mapping[str, Any]) -> Design:
    sizes = _vision_tower(config, 14, layer_norm_eps=1e-6, hidden_act="gelu")
    sizes["hidden"] = int(sizes["width"] * config.get("mlp_ratio", 4))
    if config.get("use_swiglu_ffn"):
        sizes |= {"activation": "swiglu", "hidden": (int(sizes["hidden"] * 2 / 3) + 7) // 8 * 8}
    return {"transformer": sizes}


def _vit(config: Mapping[str, Any]) -> Design:
    return {"transformer": _vision_tower(config, 16, layer_norm_eps=1e-12, hidden_act="gelu")}


def _siglip(config: Mapping[str, Any]) -> Design:
    sizes = _vision_tower(config.get("vision_config", {}), 16, layer_norm_eps=1e-6, hidden_act="gelu_pytorch_tanh")
    return {"transformer": {**sizes, "pools_by_attention": True}}


def _clip(config: Mapping[str, Any]) -> Design:
    sizes = _vision_tower(config.get("vision_config", {}), 32, layer_norm_eps=1e-5, hidden_act="quick_gelu")
    return {"transformer": {**sizes, "normalises_input": True, "projection": config.get("projection_dim", 512)}}


def _resnet(config: Mapping[str, Any]) -> Design:
    network = {
        "stem": config["embedding_size"],
        "widths": config["hidden_sizes"],
        "depths": config["depths"],
        "bottleneck": config["layer_type"] == "bottleneck",
        "first_stride": 2 if config.get("downsample_in_first_stage") else 1,
        "strides_early": config.get("downsample_in_bottleneck", False),
    }
    if config.get("hidden_act", "relu") != "relu":
        raise InputError(f"the activation {config['hidden_act']} is not one that fsljax builds")
    return {"resnet": network}


_FAMILIES: dict[str, Callable[[Mapping[str, Any]], Design]] = {
    "dinov2": _dinov2,
    "vit": _vit,
    "siglip": _siglip,
    "clip": _clip,
    "resnet": _resnet,
}


def read_design(name: str) -> Design:
    model = pinned(name)
    config = read_json(model, "config.json")
    family = config.get("model_type") or config.get("architecture")
    try:
        if family in _TIMM_RESNETS and not config.get("model_args"):
            design = _from_timm(config)
        elif family in _FAMILIES:
            design = {**_FAMILIES[family](config), **_preprocessing(read_json(model, "preprocessor_config.json"))}
        else:
            raise InputError(
                f"{name} is of the family '{family}', and fsljax builds only {listed([*_FAMILIES, *_TIMM_RESNETS], 99)}"
                ": compute its features elsewhere, and pass them as data.root=FEATURES.npz or to Classifier.fit"
            )
    except KeyError as error:
        raise InputError(f"the configuration of {name} lacks {error}") from error
    return {"family": family, "revision": model.partition("@")[2] if model != name or "@" in name else "", **design}


def _from_timm(config: Mapping[str, Any]) -> Design:
    (bottleneck, depths), given = _TIMM_RESNETS[config["architecture"]], config["pretrained_cfg"]
    widths, size = [width * (4 if bottleneck else 1) for width in (64, 128, 256, 512)], given["input_size"][-1]
    resample = _BICUBIC if given["interpolation"] == "bicubic" else _BILINEAR
    return {
        "resnet": {"stem": 64, "widths": widths, "depths": depths, "bottleneck": bottleneck},
        "image_size": size,
        "resize": {"margin": int(size / given["crop_pct"]) / size, "resample": resample, "keeps_exact": False},
        "pixel_mean": given["mean"],
        "pixel_std": given["std"],
    }


def _preprocessing(given: Mapping[str, Any]) -> Design:
    """From the preprocessor_config.json of transformers, whose older form has bare numbers for sizes."""

    def side(size: Any) -> int:
        return size if isinstance(size, int) else size.get("shortest_edge") or size["height"]

    size = resized = side(given["size"])
    squeezes = not (isinstance(given["size"], dict) and "shortest_edge" in given["size"])
    if "crop_pct" in given:  # ConvNeXt's way, which ResNet shares. From 384 pixels it squeezes.
        squeezes = size >= 384
        resized = size if squeezes else int(size / given["crop_pct"])
    elif given.get("do_center_crop"):
        size, squeezes = side(given["crop_size"]), squeezes and isinstance(given["size"], dict)
    normalises = given.get("do_normalize", True)
    resize = {"margin": resized / size, "squeezes": squeezes, "resample": given.get("resample", _BILINEAR)}
    return {
        "image_size": size,
        "resize": {**resize, "rounds_down": True, "keeps_exact": False},
        "pixel_mean": given["image_mean"] if normalises else [0, 0, 0],
        "pixel_std": given["image_std"] if normalises else [1, 1, 1],
    }


def weights_file(model: str) -> Path:
    """Older models have only PyTorch's format."""
    try:
        if (path := download(model, "model.safetensors")).exists():
            return path
    except MissingFile:
        pass
    return download(model, "pytorch_model.bin", "It has no model.safetensors either: check the name and the network")


def at_revision(name: str, design: Mapping[str, Any]) -> str:
    return f"{name.partition('@')[0]}@{design['revision']}" if design.get("revision") else name


def read_backbone(name: str, design: Mapping[str, Any]) -> dict[str, Any]:
    """The backbone's variables by flat name."""
    from fsljax.formats import transformers

    path = weights_file(at_revision(name, design))
    tensors = transformers.read_tensors(path, but="text_model.")
    try:
        if "resnet" in design:
            weights = transformers.resnet_weights(tensors)
        else:
            weights = transformers.vision_weights(tensors, design["transformer"])
    except (KeyError, ValueError) as error:
        raise InputError(f"the weights in {path} are not those that its config.json describes ({error})") from error
    colours = {kind: (255 * np.array(design[f"pixel_{kind}"])).astype(np.float32) for kind in ("mean", "std")}
    return weights | {f"constants/backbone/pixels/{kind}": values for kind, values in colours.items()}
