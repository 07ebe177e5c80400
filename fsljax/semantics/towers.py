"""Text vectors from the text towers of SigLIP and CLIP, in the space of their image features."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from fsljax.base.batching import even_share, in_groups
from fsljax.formats.pretrained import TEXT_TOWERS, tower, weights_file
from fsljax.formats.tokenizer import tokenize
from fsljax.formats.transformers import read_tensors, transformer_layers
from fsljax.models.transformer import TextTower
from fsljax.models.variables import nested

_BATCH = 32


def as_caption(name: str) -> str:
    """These models learned from captions, and not from names such as `SeaLake` or `rolled-in_scale`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_-]+", " ", name).lower().strip(" .")
    return f"a photo of {words}."


def encode_with_tower(model: str, config: Mapping[str, Any], texts: Sequence[str]) -> np.ndarray:
    """One vector a text, as transformers' `get_text_features` gives it."""
    family, given = TEXT_TOWERS[config["model_type"]], config.get("text_config", {})
    tensors = read_tensors(weights_file(model), but=("vision_model.", "visual_projection."))
    words, positions = (tensors[f"embeddings.{kind}_embedding.weight"] for kind in ("token", "position"))
    layers, sizes = transformer_layers(tensors), tower(given, **family)
    del sizes["width"]
    network = TextTower(**sizes, projection=len(layers["projection/bias"]), causal=family["causal"])
    apply = functools.partial(jax.jit(network.apply), jax.device_put({"params": nested(layers)}))

    ids = tokenize(model, texts, len(positions))
    length = max(map(len, ids)) if network.causal else len(positions)
    padded = np.array([row + row[-1:] * (length - len(row)) for row in ids])  # The closing token is the padding too.
    read_at = np.array([len(row) if network.causal else length for row in ids]) - 1
    batches = in_groups(np.arange(len(ids)), even_share(len(ids), _BATCH))
    return np.concatenate([apply(words[padded[rows]] + positions[:length], read_at[rows]) for rows in batches])[
        : len(ids)
    ]
