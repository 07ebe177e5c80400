"""Sentence vectors from sentence-transformers models of the BERT and MPNet families, without PyTorch."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from fsljax.batching import even_share, in_groups
from fsljax.errors import InputError, missing_extra, reading
from fsljax.files import cached, stamp
from fsljax.formats.hub import MissingFile, download, pinned
from fsljax.formats.transformers import encoder_layers, read_json, read_tensors
from fsljax.models.transformer import TextEncoder
from fsljax.progress import log

_BATCH = 32
_POOLING_FLAGS = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}


def pinned_encoder(model: str) -> str:
    """`model` is a name on the hub, where `sentence-transformers/` may be left out, or a folder."""
    is_short = "/" not in model and not Path(model).is_dir()
    return pinned(f"sentence-transformers/{model}" if is_short else model)


def encode(model: str, texts: Sequence[str], *, prompted: bool = True) -> np.ndarray:
    """One vector a text. If `prompted`, the model's default prompt goes before each."""
    try:
        import tokenizers
    except ImportError as error:
        raise missing_extra("semantics.encoder", "text") from error
    model = pinned_encoder(model)
    config, settings = read_json(model, "config.json"), read_json(model, "sentence_bert_config.json")
    pooling, pools_prompt, normalises = _read_modules(model, config)
    prompt = _default_prompt(model) if prompted else ""
    weights_path, tokenizer_path = download(model, "model.safetensors"), download(model, "tokenizer.json")

    def build(folder: Path) -> None:
        log.info(f"Encoding {len(texts)} class texts with {model}")
        longest = settings.get("max_seq_length") or config["max_position_embeddings"] - 2
        cut = {"max_length": longest, "strategy": "LongestFirst", "direction": "Right", "stride": 0}
        with reading(tokenizer_path, "a tokenizer"):
            described = {**read_json(model, "tokenizer.json"), "padding": None, "truncation": cut}
            tokenizer: Any = tokenizers.Tokenizer.from_str(json.dumps(described))
        # Version 1 of tokenizers needs this step, and transformers still holds its users to version 0.
        tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        cased = [
            text.lower() if settings.get("do_lower_case") else text
            for text in [prompt, *(prompt + text for text in texts)]
        ]
        prompt_ids, *ids = (list(tokenizer.encode(text.strip()).ids) for text in cased)
        skipped = 0 if pools_prompt or not prompt else len(prompt_ids) - 1  # Its closing token is not in a text.
        vectors = _run(config, read_tensors(weights_path), ids, pooling, skipped)
        np.save(
            folder / "vectors.npy", vectors / np.linalg.norm(vectors, axis=1, keepdims=True) if normalises else vectors
        )

    key = (
        stamp([weights_path, tokenizer_path]),
        config,
        settings,
        pooling,
        pools_prompt,
        normalises,
        prompt,
        list(texts),
    )
    return cached("sentences", key, build, lambda folder: np.load(folder / "vectors.npy"))


def _default_prompt(model: str) -> str:
    name = "config_sentence_transformers.json"
    try:
        settings = read_json(model, name) if download(model, name).exists() else {}
    except MissingFile:
        return ""
    return (settings.get("prompts") or {}).get(settings.get("default_prompt_name"), "")


def _read_modules(model: str, config: dict[str, Any]) -> tuple[str, bool, bool]:
    """How token vectors are pooled, whether a prompt's are among them, and whether the result is normalised."""
    modules = {module["type"].rpartition(".")[2]: module["path"] for module in read_json(model, "modules.json")}
    flags = read_json(model, f"{modules['Pooling']}/config.json") if "Pooling" in modules else {}
    modes = [_POOLING_FLAGS.get(key, value) for key, value in flags.items() if key.startswith("pooling_mode") and value]
    known_layers = config.get("model_type") in ("bert", "mpnet") and config.get("hidden_act") == "gelu"
    if not known_layers or modes not in (["mean"], ["cls"]) or modules.keys() - {"Transformer", "Pooling", "Normalize"}:
        raise InputError(
            f"semantics.encoder={model} is not a BERT or MPNet model with mean or first-token pooling: "
            "choose one such as all-mpnet-base-v2, or give its vectors in semantics.path"
        )
    return modes[0], flags.get("include_prompt", True), "Normalize" in modules


def _run(
    config: dict[str, Any], tensors: dict[str, np.ndarray], ids: list[list[int]], pooling: str, skipped: int
) -> np.ndarray:
    weights = encoder_layers(tensors)
    weights |= {"norm/scale": tensors["embeddings.LayerNorm.weight"], "norm/bias": tensors["embeddings.LayerNorm.bias"]}
    positions, buckets = tensors["embeddings.position_embeddings.weight"], 0
    if config["model_type"] == "mpnet":  # Its positions count from past the padding token.
        weights["relative_bias"] = tensors["encoder.relative_attention_bias.weight"]
        positions, buckets = positions[2:], config["relative_attention_num_buckets"]
    else:
        positions = positions + tensors["embeddings.token_type_embeddings.weight"][0]
    sizes = (config[key] for key in ("num_hidden_layers", "num_attention_heads", "intermediate_size", "layer_norm_eps"))
    apply = jax.jit(TextEncoder(*sizes, relative_buckets=buckets).apply)  # type: ignore[misc]
    variables = jax.device_put({"params": traverse_util.unflatten_dict(weights, sep="/")})

    lengths = np.array([len(row) for row in ids])
    padded = np.array([row + [0] * (lengths.max() - len(row)) for row in ids])
    vectors = []
    for rows in in_groups(np.arange(len(ids)), even_share(len(ids), _BATCH)):
        mask = np.arange(lengths.max()) < lengths[rows, None]
        looked_up = tensors["embeddings.word_embeddings.weight"][padded[rows]] + positions[: lengths.max()]
        tokens = np.asarray(apply(variables, looked_up, mask))
        pooled = mask & (np.arange(lengths.max()) >= skipped)
        vectors.append(tokens[:, 0] if pooling == "cls" else tokens.mean(1, where=pooled[..., None]))
    return np.concatenate(vectors)[: len(ids)]
