"""Text vectors without PyTorch. Here are sentence-transformers' BERT and MPNet, and towers.py has the others."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fsljax.base.batching import even_share, in_groups
from fsljax.base.errors import InputError
from fsljax.base.files import cached, stamp
from fsljax.base.progress import log
from fsljax.formats.hub import MissingFile, download, pinned, read_json
from fsljax.formats.pretrained import TEXT_TOWERS, weights_file
from fsljax.formats.tokenizer import tokenize
from fsljax.formats.transformers import read_tensors, transformer_layers
from fsljax.models.transformer import TextEncoder
from fsljax.models.variables import nested
from fsljax.semantics.towers import as_caption, encode_with_tower

_BATCH = 32
_POOLING_FLAGS = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}


def pinned_encoder(model: str) -> str:
    """`model` is a name on the hub, where `sentence-transformers/` may be left out, or a folder."""
    is_short = "/" not in model and not Path(model).is_dir()
    return pinned(f"sentence-transformers/{model}" if is_short else model)


def encode(model: str, texts: Sequence[str], *, prompted: bool = True) -> np.ndarray:
    """One vector a text. If `prompted`, each is put in the form that the model expects."""
    model = pinned_encoder(model)
    config = read_json(model, "config.json")
    if config.get("model_type") in TEXT_TOWERS:
        texts = list(map(as_caption, texts)) if prompted else texts
        options, compute = None, functools.partial(encode_with_tower, model, config, texts)
    else:
        settings, prompt = read_json(model, "sentence_bert_config.json"), _default_prompt(model) if prompted else ""
        options = settings, prompt, *_read_modules(model, config)
        compute = functools.partial(_encode_sentences, model, config, texts, *options)

    def build(folder: Path) -> None:
        log.info(f"Encoding {len(texts)} class texts with {model.partition('@')[0]}")
        np.save(folder / "vectors.npy", compute())

    key = stamp([weights_file(model), download(model, "tokenizer.json")]), config, options, list(texts)
    return cached("sentences", key, build, lambda folder: np.load(folder / "vectors.npy"))


def _encode_sentences(
    model: str,
    config: dict[str, Any],
    texts: Sequence[str],
    settings: dict[str, Any],
    prompt: str,
    pooling: str,
    pools_prompt: bool,
    normalises: bool,
) -> np.ndarray:
    prompted = [prompt, *(prompt + text for text in texts)]
    cased = [text.lower() if settings.get("do_lower_case") else text for text in prompted]
    prompt_ids, *ids = tokenize(model, cased, settings.get("max_seq_length") or config["max_position_embeddings"] - 2)
    skipped = 0 if pools_prompt or not prompt else len(prompt_ids) - 1  # Its closing token is not in a text.
    vectors = _run(config, read_tensors(weights_file(model)), ids, pooling, skipped)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True) if normalises else vectors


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
            f"semantics.encoder={model} is not SigLIP, CLIP, or BERT or MPNet with mean or first-token pooling: "
            "choose one such as all-mpnet-base-v2, or give its vectors in semantics.path"
        )
    return modes[0], flags.get("include_prompt", True), "Normalize" in modules


def _run(
    config: dict[str, Any], tensors: dict[str, np.ndarray], ids: list[list[int]], pooling: str, skipped: int
) -> np.ndarray:
    weights = transformer_layers(tensors)
    positions, buckets = tensors["embeddings.position_embeddings.weight"], 0
    if config["model_type"] == "mpnet":  # Its positions count from past the padding token.
        weights["relative_bias"] = tensors["encoder.relative_attention_bias.weight"]
        positions, buckets = positions[2:], config["relative_attention_num_buckets"]
    else:
        positions = positions + tensors["embeddings.token_type_embeddings.weight"][0]
    sizes = (config[key] for key in ("num_hidden_layers", "num_attention_heads", "intermediate_size", "layer_norm_eps"))
    apply = jax.jit(TextEncoder(*sizes, relative_buckets=buckets).apply)  # type: ignore[misc]
    variables = jax.device_put({"params": nested(weights)})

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
