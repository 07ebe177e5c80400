"""What the weights in `model.init` bring along: the classes that they have seen, and their vectors' conventions."""

import json
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fsljax.base.files import read_record
from fsljax.base.workdirs import RUN_FILE, WEIGHTS_FILE
from fsljax.defaults import STAGES
from fsljax.formats.weights import read_weights, weight_files
from fsljax.runs.folder import first_format
from fsljax.semantics.conventions import Conventions


def _record_of(init: Path) -> dict[str, Any] | None:
    """The record of the run that these weights lie in."""
    folder = init.resolve() if init.is_dir() else init.resolve().parent
    folder = folder.parent if folder.name in STAGES and not (folder / RUN_FILE).exists() else folder
    is_its_own = init.is_dir() or init.resolve().name == WEIGHTS_FILE
    return read_record(folder / RUN_FILE) if is_its_own and (folder / RUN_FILE).is_file() else None


def classes_seen_by(init: str) -> set[str]:
    """The classes that the weights in `model.init` were trained on, as far as they say."""
    path = Path(init).expanduser()
    if not (init and path.exists()):
        return set()
    listings = [read_weights(file)[1].get("train_classes") for file in weight_files(path)]
    if any(listings):
        return {class_id for listing in listings if listing for class_id in json.loads(listing)}
    record = _record_of(path)
    return classes_seen_in(record) if record else set()


def classes_seen_in(record: dict[str, Any]) -> set[str]:
    """Format 1 recorded only a run's own training classes, and not those of its initial weights."""
    earlier = classes_seen_by(record["config"]["model"]["init"]) if first_format(record) == 1 else set()
    return earlier | set(record["train_classes"])


def inherited_conventions(config: ConfigDict) -> Conventions | None:
    """Weights that were trained on vectors must get theirs in the same units."""
    path = Path(config.model.init).expanduser()
    if not config.model.init or config.model.init_parts == "backbone" or "pretrain" in path.parts[-2:]:
        return None
    record = _record_of(path)
    return Conventions.from_record(record) if record and (record["from_vectors"] or record["columns"]) else None
