"""Measuring and clearing the cache. Only what fsljax put there is touched, since the folder may be shared."""

import contextlib
import re
import shutil
import sqlite3
from pathlib import Path

import filelock

from fsljax.base.files import cache_folder

KINDS = {
    "stores": "decoded data sets",
    "embeddings": "their features",
    "images": "features of your own images",
    "words": "word vectors",
    "sentences": "sentence vectors",
    "compiled": "compiled programs",
}
_OURS = re.compile(r"[0-9a-f]{24}(\.partial|\.sqlite)?|.+-[0-9a-f]{64}-(cache|atime)")


def _entries(kind: str) -> list[Path]:
    return [path for path in (cache_folder() / kind).glob("*") if _OURS.fullmatch(path.name)]


def _size(entry: Path) -> int:
    with contextlib.suppress(FileNotFoundError):  # A running job has just moved it.
        return sum(path.stat().st_size for path in (entry, *entry.rglob("*")) if path.is_file())
    return 0


def sizes() -> dict[str, int]:
    """Bytes by kind."""
    return {kind: sum(map(_size, _entries(kind))) for kind in KINDS}


def clear() -> int:
    """Returns how many entries were in use, and so were kept. A job keeps the files that it has mapped."""
    busy = 0
    for entry in [entry for kind in KINDS for entry in _entries(kind)]:
        try:
            _remove(entry)
        except (filelock.Timeout, PermissionError, sqlite3.OperationalError):
            busy += 1
    return busy


def _remove(entry: Path) -> None:
    if entry.suffix == ".sqlite":  # Emptied and not deleted, which would fail the jobs that have it open.
        with contextlib.closing(sqlite3.connect(entry, timeout=5, isolation_level=None)) as database:
            database.executescript("DELETE FROM features; VACUUM")
    elif entry.is_dir():
        with filelock.FileLock(entry.with_suffix(".lock"), timeout=0), contextlib.suppress(FileNotFoundError):
            shutil.rmtree(entry)
    else:
        entry.unlink(missing_ok=True)
