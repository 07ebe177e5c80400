"""Writing files so that a kill or a full disk never leaves half of one, and the cache."""

import atexit
import contextlib
import functools
import hashlib
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import platformdirs

from fsljax.base.errors import InputError, reading
from fsljax.base.progress import log

FORMAT_VERSION = 2  # Of runs, checkpoints, weights and classifiers.
CACHE_VERSION = 2  # Raise it when the same inputs start to give other pixels or features.

temporary_folders = contextlib.ExitStack()
atexit.register(temporary_folders.close)


def local_path(name: str | Path) -> Path:
    """Refuses a URL, which would otherwise become a folder called `gs:`."""
    if re.match(r"[a-z][a-z0-9]+:[/\\]", str(name)):
        raise InputError(f"{name} is a URL, and fsljax uses local files only: mount the bucket, and name its folder")
    return Path(name).expanduser()


def write_atomically(path: Path, content: bytes | str) -> None:
    """A file that is replaced keeps its mode and, as far as we may set it, its owner."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            if path.is_file():
                _copy_permissions(path, partial)
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _copy_permissions(source: Path, target: Path) -> None:
    with contextlib.suppress(PermissionError, AttributeError):  # Only root may, and Windows has no chown.
        os.chown(target, source.stat().st_uid, source.stat().st_gid)
    with contextlib.suppress(PermissionError):  # Some mounted file systems have no modes.
        shutil.copymode(source, target)


def write_record(path: Path, record: dict[str, Any]) -> None:
    write_atomically(path, json.dumps({"format": FORMAT_VERSION, **record}, indent=1) + "\n")


def read_record(path: Path) -> dict[str, Any]:
    with reading(path, "a record of fsljax"):
        record = json.loads(path.read_bytes())
        check_format(path, record.pop("format"))
        return record


def check_format(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format {version}, and this fsljax reads up to {FORMAT_VERSION}: upgrade it")


def digest(*parts: Any) -> str:
    """A short hash of JSON-like values, which may hold arrays."""

    def describe(value: Any) -> Any:
        array = np.asarray(value)
        if array.dtype.hasobject:
            raise TypeError(f"cannot hash a {type(value).__name__}")
        return [str(array.dtype), array.shape, hashlib.sha256(array.tobytes()).hexdigest()]

    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=describe).encode()).hexdigest()[:24]


def stamp(paths: Iterable[Path | str]) -> str:
    """Changes whenever one of these files does. The change time catches a restored modification time."""
    states = ((os.fspath(path), os.stat(path)) for path in paths)  # noqa: PTH116 (a Path each is slow)
    return digest([(path, state.st_size, state.st_mtime_ns, state.st_ctime_ns) for path, state in states])


def cache_folder() -> Path:
    return _writable(local_path(os.environ.get("FSLJAX_CACHE") or platformdirs.user_cache_dir("fsljax")).absolute())


@functools.cache
def _writable(cache: Path) -> Path:
    """A cache only saves time, so one that cannot be written gives way to a temporary one."""
    try:
        cache.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache).close()
    except OSError as error:
        log.warning(f"Warning: cannot write to the cache {cache} ({error.strerror}). Set FSLJAX_CACHE to keep one.")
        return Path(temporary_folders.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
    return cache


def cached[T](kind: str, key: Any, build: Callable[[Path], None], load: Callable[[Path], T]) -> T:
    """Loads the cache entry for `key`, after `build` has filled its folder if it is missing or damaged."""
    folder = cache_folder() / kind / digest(CACHE_VERSION, key)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.with_suffix(".lock")):
        try:
            return load(folder)
        except (OSError, ValueError, EOFError, InputError):
            shutil.rmtree(folder, ignore_errors=True)
        partial = folder.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        try:
            build(partial)
            for path in filter(Path.is_file, partial.iterdir()):  # After a power cut they could hold zeros.
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
            partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        return load(folder)


def write_rows(path: Path, count: int, batches: Iterable[np.ndarray]) -> None:
    """Streams `count` rows into a .npy file. A memory map would crash on a full disk, where this raises."""
    with path.open("wb") as file:
        for batch in batches:
            if file.tell() == 0:
                header = np.lib.format.header_data_from_array_1_0(np.ascontiguousarray(batch))
                np.lib.format.write_array_header_1_0(file, {**header, "shape": (count, *batch.shape[1:])})
            file.write(np.ascontiguousarray(batch).data)
