"""The variables that a run starts from: fresh ones, a backbone's own, and those of `model.init`."""

import functools
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fsljax.base.errors import InputError, listed
from fsljax.base.workdirs import WEIGHTS_FILE
from fsljax.config.catalog import BackboneEntry, backbone_entry
from fsljax.data.episodes import Episodes, EpisodeShape
from fsljax.formats import authors
from fsljax.formats.authors import Flat
from fsljax.formats.pth import load_pth
from fsljax.formats.weights import read_weights, weight_files
from fsljax.models.backbones import Backbone
from fsljax.models.few_shot import FewShotModel
from fsljax.models.variables import Variables, flat, nested, part_of
from fsljax.runs.inputs import Inputs
from fsljax.semantics.knowledge import Knowledge, make_task

_TIERED_TRAINING_CLASSES = 351


def fresh_variables(inputs: Inputs, but: Collection[str] = ()) -> Variables:
    """Leaving out those that are given, by flat name, saves compiling them."""
    return jax.device_get(_initialiser(inputs, frozenset(but))(inputs.config.seed))


def variable_shapes(inputs: Inputs) -> Variables:
    return jax.eval_shape(_initialiser(inputs), 0)


def _initialiser(inputs: Inputs, but: frozenset[str] = frozenset()) -> Any:
    split = inputs.dataset.splits[0]
    knowledge = jax.tree.map(lambda rows: rows[:1], inputs.knowledge[split.name])
    return functools.partial(_initialise, inputs.model, but, np.array(split.pixels[:1]), knowledge)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _initialise(
    model: FewShotModel, but: frozenset[str], item: jax.Array, knowledge: Knowledge, seed: jax.Array
) -> Variables:
    shape, episode = EpisodeShape(way=1, shot=1, query=1), Episodes(np.zeros(1, int), np.zeros(2, int))
    task = make_task(shape, episode, knowledge, lambda _: item, train=False)
    variables = flat(dict(model.init(jax.random.key(seed), task, train=False)))
    return nested({name: values for name, values in variables.items() if name not in but})


def as_constants(candidate: Mapping[str, float]) -> Flat:
    """One of a head's `candidates`, as variables."""
    return {f"constants/head/{name}": np.asarray(value, np.float32) for name, value in candidate.items()}


def starting_weights(inputs: Inputs) -> Flat:
    """All that does not start fresh."""
    settings, model = inputs.config.model, inputs.model
    shapes, from_config = variable_shapes(inputs), as_constants(model.head.candidates[0])
    if not settings.init:
        own = read_pretrained(backbone_entry(settings), model.backbone)
        if own:
            check_fit(own, shapes, settings.backbone, "Give the weights that belong to it")
        return own
    path = Path(settings.init).expanduser()
    initial = read_initial(path, model.backbone, settings.init_channels, inputs.dataset.benchmark)

    def is_wanted(name: str) -> bool:
        if part_of(name) == "backbone":
            return not inputs.plan.on_features
        return settings.init_parts == "all" and name not in from_config

    initial = {name: values for name, values in initial.items() if is_wanted(name)}
    mend = "Set model.backbone and model.head to match, or pass --config.model.init_parts=backbone"
    check_fit(initial, shapes, path, mend, optional=from_config)
    return initial


def read_pretrained(entry: BackboneEntry, backbone: Backbone) -> Flat:
    """The weights that a backbone comes with, if any."""
    return entry.weights() | _pixel_statistics(backbone) if entry.weights else {}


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


def _pixel_statistics(backbone: Backbone) -> Flat:
    statistics = {"mean": backbone.pixel_mean, "std": backbone.pixel_std}
    return {f"constants/backbone/pixels/{name}": np.array(values, np.float32) for name, values in statistics.items()}


def _from_pytorch(tensors: Flat, backbone: Backbone, channels: str, benchmark: str | None) -> Flat:
    weights = authors.translate(tensors) | _pixel_statistics(backbone)
    if channels == "auto":  # FEAT, and Baran and Cinbis after it, fed tieredImageNet to the network as BGR.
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


def check_fit(
    weights: Flat, shapes: Variables, origin: object, mend: str, *, whole: bool = False, optional: Collection[str] = ()
) -> None:
    """Every weight must have its place. Unless `whole`, a part after the backbone may be absent as a whole."""
    expected, parts = flat(shapes), {"backbone", *map(part_of, weights)}
    needed = [name for name in expected if whole or (part_of(name) in parts and name not in optional)]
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
        raise InputError(f"the weights in {origin} do not fit the model ({found}). {mend}")
