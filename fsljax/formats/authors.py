"""The names and layouts in the papers' authors' PyTorch checkpoints, translated to ours."""

import re

import numpy as np

Flat = dict[str, np.ndarray]  # By names such as params/backbone/block_0/conv/kernel.

_IGNORED = re.compile(r"(fc|FC|classifier)\.(weight|bias)|.*num_batches_tracked")  # The pretraining classifier.
_LEAVES = {"weight": "params/{}/kernel", "bias": "params/{}/bias"}
NORM_LEAVES = {
    "weight": "params/{}/scale",
    "bias": "params/{}/offset",
    "running_mean": "batch_stats/{}/mean",
    "running_var": "batch_stats/{}/variance",
}
_DENSE_LAYERS = {
    "encode_vis.0": "head/visual_key/hidden",
    "encode_vis.3": "head/visual_key/output",
    "encode_sem.0": "head/semantic_key/hidden",
    "encode_sem.3": "head/semantic_key/output",
    "pred_hadamard.0": "head/feature_hidden",
    "pred_hadamard.2": "head/feature_output",
    "g_linear1": "head/prior/hidden",
    "g_linear2": "head/prior/output",
    "slf_attn.w_qs": "head/adapt/query",
    "slf_attn.w_ks": "head/adapt/key",
    "slf_attn.w_vs": "head/adapt/value",
    "slf_attn.fc": "head/adapt/output",
    "VAG": "attention_0/predictor",
    **{
        f"{theirs}.fc.{index}": f"attention_0/{ours}/{layer}"
        for theirs, ours in {
            "CAA": "channel_gate",
            "sca_block": "channel_gate",
            "ca_block": "plain_channel_gate",
        }.items()
        for index, layer in {0: "hidden", 2: "output"}.items()
    },
}
_RENAMED = {
    "slf_attn.layer_norm.weight": "params/head/adapt/norm/scale",
    "slf_attn.layer_norm.bias": "params/head/adapt/norm/bias",
}
_SPATIAL_GATES = {"MSAA": "spatial_gate", "ssa_block": "spatial_gate", "sa_block": "plain_spatial_gate"}


def translate(tensors: Flat) -> Flat:
    """A tensor that is not known keeps its name, so that loading can refuse it by that name."""
    ours = {}
    for name, tensor in tensors.items():
        short = re.sub(r"^(module\.|encoder\.)+", "", name)
        if not _IGNORED.fullmatch(short):
            values = np.array(tensor, np.float32)
            target, values = _translate(short, values.transpose(2, 3, 1, 0) if values.ndim == 4 else values.T)
            ours[target if target and target not in ours else name] = values
    return ours


def _translate(name: str, values: np.ndarray) -> tuple[str | None, np.ndarray]:
    layer, _, leaf = name.rpartition(".")
    if layer in _DENSE_LAYERS and leaf in _LEAVES:  # ASL and AGAM store these as 1×1 convolutions.
        return _LEAVES[leaf].format(_DENSE_LAYERS[layer]), values[0, 0] if values.ndim == 4 else values
    if (gate := _SPATIAL_GATES.get(layer.split(".")[0])) and values.ndim == 4:
        return f"params/attention_0/{gate}/kernel{len(values)}", values
    if match := re.fullmatch(r"(\d)\.([01])", layer):
        block, unit, is_norm = int(match[1]), "conv", match[2] == "1"
    elif match := re.fullmatch(r"layer(\d)\.0\.(conv|bn)(\d)", layer):
        block, unit, is_norm = int(match[1]) - 1, f"conv{match[3]}", match[2] == "bn"
    elif match := re.fullmatch(r"layer(\d)\.0\.downsample\.([01])", layer):
        block, unit, is_norm = int(match[1]) - 1, "shortcut", match[2] == "1"
    else:
        return _RENAMED.get(name), values
    template = (NORM_LEAVES if is_norm else _LEAVES).get(leaf)
    return template and template.format(f"backbone/block_{block}/{unit}"), values


def pretraining_classes(tensors: Flat) -> int | None:
    return next((len(tensor) for name, tensor in tensors.items() if name.lower().endswith("fc.bias")), None)
