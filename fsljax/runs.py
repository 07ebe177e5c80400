"""A run's folder: claiming it, and reading a finished one."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import filelock
from ml_collections import ConfigDict

from fsljax import devices
from fsljax.config import STAGES, flatten, from_record, with_overrides
from fsljax.defaults import default_config
from fsljax.errors import InputError, listed
from fsljax.files import FORMAT_VERSION, read_record, write_record
from fsljax.hosts import check_shared
from fsljax.migrations import settings_to_keep
from fsljax.models.few_shot import Variables
from fsljax.progress import log
from fsljax.semantics.conventions import Conventions
from fsljax.weights import read_weights, weight_files
from fsljax.workdirs import MARKER_FILE, RUN_CONTENTS, RUN_FILE, WEIGHTS_FILE


class FinishedRun(NamedTuple):
    config: ConfigDict
    variables: Variables
    record: dict[str, Any]


def load_record(folder: Path) -> dict[str, Any]:
    if not (folder / RUN_FILE).is_file():
        raise InputError(f"{folder} is not a run, since it has no {RUN_FILE}: name a workdir of `fsljax train`")
    return read_record(folder / RUN_FILE)


def load_run(folder: Path) -> FinishedRun:
    record = load_record(folder)
    if not (folder / WEIGHTS_FILE).is_file():
        raise InputError(f"the run in {folder} has not finished: repeat its training command to resume it")
    return FinishedRun(from_record(record["config"]), read_weights(folder / WEIGHTS_FILE)[0], record)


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
    earlier = classes_seen_by(record["config"]["model"]["init"]) if _first_format(record) == 1 else set()
    return earlier | set(record["train_classes"])


def inherited_conventions(config: ConfigDict) -> Conventions | None:
    """Weights that were trained on vectors must get theirs in the same units."""
    path = Path(config.model.init).expanduser()
    if not config.model.init or config.model.init_parts == "backbone" or "pretrain" in path.parts[-2:]:
        return None
    record = _record_of(path)
    return Conventions.from_record(record) if record and (record["from_vectors"] or record["columns"]) else None


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps other processes out of a folder. The lock goes with the process, however that ends."""
    check_shared(folder)
    if not devices.is_writer():
        yield
        return
    folder.mkdir(parents=True, exist_ok=True)
    if not any(folder.iterdir()):
        (folder / MARKER_FILE).touch()
    lock = filelock.FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout as error:
        raise InputError(f"another process is working in {folder}: wait for it, or use another --workdir") from error
    try:
        yield
    finally:
        lock.release()


def as_started(config: ConfigDict, folder: Path, overridden: Iterable[str]) -> ConfigDict:
    """The config with the defaults that held when the run in this folder began, so that its command resumes it."""
    record = read_record(folder / RUN_FILE) if (folder / RUN_FILE).exists() else None
    if record is None or _first_format(record) > 1:
        return config
    kept = settings_to_keep(config, default_config(), from_record(record["config"]), overridden)
    if kept:
        log.info(f"This run keeps the defaults that it began with: {listed((f'{k}={v}' for k, v in kept.items()), 99)}")
    return with_overrides(config, kept)


def _first_format(record: dict[str, Any]) -> int:
    return record.get("first_format", 1)


def claim(folder: Path, record: dict[str, Any]) -> None:
    """Marks the folder as this run's, unless it holds another."""
    first_format = FORMAT_VERSION
    if (folder / RUN_FILE).exists():
        # A setting that is newer than the stored run counts as having had the value that describes it.
        defaults = {key: list(v) if isinstance(v, tuple) else v for key, v in flatten(from_record({})).items()}
        earlier = read_record(folder / RUN_FILE)
        stored, wanted, first_format = earlier["identity"], record["identity"], _first_format(earlier)
        changed = [key for key in wanted if stored.get(key, defaults.get(key)) != wanted[key]]
        changed += [key for key in stored if key not in wanted and key not in defaults]
        if changed:
            causes = [f"{key} is {stored[key]} there" if key in defaults and key in stored else key for key in changed]
            raise InputError(f"{folder} holds a run with another config ({listed(causes, 3)}): use another --workdir")
    elif foreign := [name for name in RUN_CONTENTS if (folder / name).exists()]:
        raise InputError(f"{folder} holds {listed(foreign)} but no {RUN_FILE}: use another --workdir")
    devices.wait_for_hosts()  # Every host has looked before one writes.
    if devices.is_writer():
        write_record(folder / RUN_FILE, {**record, "first_format": first_format})
