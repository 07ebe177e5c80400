"""A run's folder: claiming it, and reading a finished one."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import filelock
from ml_collections import ConfigDict

from fsljax.base import devices
from fsljax.base.errors import InputError, listed
from fsljax.base.files import FORMAT_VERSION, read_record, write_record
from fsljax.base.hosts import check_shared
from fsljax.base.progress import log
from fsljax.base.workdirs import MARKER_FILE, RUN_CONTENTS, RUN_FILE, WEIGHTS_FILE
from fsljax.config.bearing import CODE_KEYS, code_of
from fsljax.config.loading import flatten, from_record, with_overrides
from fsljax.config.migrations import settings_to_keep
from fsljax.formats.weights import read_weights
from fsljax.models.few_shot import FewShotModel
from fsljax.models.variables import Variables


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
    if record is None or first_format(record) > 1:
        return config
    kept = settings_to_keep(config, from_record(record["config"]), overridden)
    if kept:
        log.info(f"This run keeps the defaults that it began with: {listed((f'{k}={v}' for k, v in kept.items()), 99)}")
    return with_overrides(config, kept)


def first_format(record: dict[str, Any]) -> int:
    return record.get("first_format", 1)


def claim(folder: Path, record: dict[str, Any]) -> None:
    """Marks the folder as this run's, unless it holds another."""
    began_in = FORMAT_VERSION
    if (folder / RUN_FILE).exists():
        earlier = read_record(folder / RUN_FILE)
        began_in = first_format(earlier)
        _check_same(folder, earlier["identity"], record["identity"], began_in)
    elif foreign := [name for name in RUN_CONTENTS if (folder / name).exists()]:
        raise InputError(f"{folder} holds {listed(foreign)} but no {RUN_FILE}: use another --workdir")
    devices.wait_for_hosts()  # Every host has looked before one writes.
    if devices.is_writer():
        write_record(folder / RUN_FILE, {**record, "first_format": began_in})


def _check_same(folder: Path, stored: dict[str, Any], wanted: dict[str, Any], began_in: int) -> None:
    # A setting that is newer than the stored run counts as having had the value that describes it.
    defaults = {key: list(v) if isinstance(v, tuple) else v for key, v in flatten(from_record({})).items()}
    changed = [key for key in wanted if stored.get(key, defaults.get(key)) != wanted[key]]
    changed += [key for key in stored if key not in wanted and key not in defaults]
    if began_in == 1:  # It did not record its code, which counts from now on.
        changed = [key for key in changed if key in stored or key not in CODE_KEYS]
    if changed and set(changed) <= set(CODE_KEYS):
        raise InputError(f"{listed(changed)} has changed since the run in {folder} began: use another --workdir")
    if changed:
        causes = [f"{key} is {stored[key]} there" if key in defaults and key in stored else key for key in changed]
        raise InputError(f"{folder} holds a run with another config ({listed(causes, 3)}): use another --workdir")


def warn_if_edited(folder: Path, record: dict[str, Any], model: FewShotModel) -> None:
    """Finished weights may be tried under edited code, but not unawares."""
    for key, code in code_of(model).items():
        if record["identity"].get(key, code) != code:
            log.warning(f"Warning: {key} has changed since the weights in {folder} were trained.")
