"""The features of a user's images, kept by the images' content."""

import contextlib
import hashlib
import io
import sqlite3
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fsljax.base.files import digest
from fsljax.data.images import Encoded


class Entry(NamedTuple):
    features: np.ndarray
    sketch: np.ndarray


def content_key(image: Encoded) -> bytes:
    if isinstance(image, str):
        with Path(image).open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    return hashlib.sha256(image).digest() if isinstance(image, bytes) else digest(image).encode()


class FeatureCache:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, value BLOB, sketch BLOB)")

    def get(self, key: bytes) -> Entry | None:
        row = self._database.execute("SELECT value, sketch FROM features WHERE key = ?", [key]).fetchone()
        return row and Entry(np.load(io.BytesIO(row[0])), np.frombuffer(row[1], np.uint8))

    def put(self, entries: Mapping[bytes, Entry]) -> None:
        with self._database:
            for key, entry in entries.items():
                np.save(content := io.BytesIO(), entry.features)
                row = key, content.getvalue(), entry.sketch.tobytes()
                self._database.execute("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", row)


@contextlib.contextmanager
def open_cache(path: Path) -> Iterator[FeatureCache]:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=60)) as database:
            yield FeatureCache(database)
    except sqlite3.Error as error:
        raise OSError(f"cannot use the cache {path} ({error}): free some space, or delete that file") from error
