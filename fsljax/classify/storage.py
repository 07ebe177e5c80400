"""A classifier as one safetensors file, with the backbone, and without any absolute path."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from fsljax.base.errors import InputError, reading
from fsljax.classify.copies import no_sketches
from fsljax.classify.encoder import Encoder
from fsljax.classify.rule import Decisions, Rule
from fsljax.classify.support import Support
from fsljax.config.loading import from_record
from fsljax.formats.weights import read_weights, to_bytes
from fsljax.models.gaussian_process import Process
from fsljax.semantics.knowledge import Knowledge

SIGNATURE = b'"classifier":"{'


def encode(support: Support, stand_ins: np.ndarray, rule: Rule) -> bytes:
    arrays = {
        **rule.encoder.variables,
        "support": {
            **{key: getattr(support, key) for key in ("labels", "features", "sketches")},
            "stand_ins": stand_ins,
        },
        "known": {kind: values for kind, values in support.knowledge._asdict().items() if values is not None},
        "process": rule.process._asdict() if rule.process else {},
    }
    facts = {
        "classes": support.classes,
        "paths": list(map(_relative, support.paths)),
        "config": _without_folders(rule.encoder.config.to_dict()),
        "exact": rule.encoder.exact,
        **rule.decisions._asdict(),
    }
    return to_bytes(arrays, classifier=json.dumps(facts))


def read(path: Path) -> tuple[Support, np.ndarray, Rule]:
    """Format 1 had no process, was exact, and counted copies like any other image."""
    arrays, metadata = read_weights(path)
    if "classifier" not in metadata:
        raise InputError(f"{path} holds weights and not a classifier: make one with `fsljax fit`")
    with reading(path, "a classifier"):
        facts, images = json.loads(metadata["classifier"]), arrays.pop("support")
        known, process = Knowledge(**arrays.pop("known", {})), arrays.pop("process", None)
        encoder = Encoder(from_record(facts["config"]), arrays, exact=facts.get("exact", True))
        rows = images["labels"], images["features"], images.get("sketches", no_sketches(len(facts["paths"])))
        support = Support(facts["classes"], facts["paths"], *rows, known, encoder.views)
        stand_ins = images.get("stand_ins", np.arange(len(support.paths)))
        decisions = Decisions(**{key: facts[key] for key in Decisions._fields if key in facts})
        rule = Rule(encoder, support.take(np.unique(stand_ins)), process and Process(**process), decisions)
        return support, stand_ins, rule


def _relative(path: str) -> str:
    """A path that leaves the working directory keeps only its file and that file's folder."""
    parts = Path(path).parts
    leaves = Path(path).is_absolute() or ".." in parts
    return "/".join([part for part in parts[1:] if part != ".."][-2:]) if leaves else path


def _without_folders(setting: Any) -> Any:
    if isinstance(setting, dict):
        return {key: _without_folders(value) for key, value in setting.items()}
    if isinstance(setting, tuple | list):
        return [_without_folders(value) for value in setting]
    return Path(setting).name if isinstance(setting, str) and Path(setting).is_absolute() else setting
